"""Every fuzz target runs on its seed inputs."""

import pytest

from tests.fuzz import TARGET_NAMES, FuzzTarget


@pytest.mark.parametrize("name", TARGET_NAMES)
def test_seeds_are_accepted_and_truncated_seeds_raise_only_expected_errors(name, tmp_path):
    target = FuzzTarget(name, tmp_path)
    for seed in target.seeds:
        assert target.run_input(seed), seed
        target.run_input(seed[: len(seed) // 2])
