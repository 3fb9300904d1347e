"""Packs are nearly full and never over capacity, and no row is lost or starved."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triveni.pipeline.loader.packing import RESERVE_PACKS, pack_rows


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 50), max_size=200), st.integers(50, 200))
def test_every_row_is_packed_once_or_left_over(lengths, capacity):
    packs, leftover = pack_rows(lengths, capacity)
    assert sorted(sum(packs, leftover)) == list(range(len(lengths)))
    assert all(sum(lengths[row] for row in rows) <= capacity for rows in packs)
    assert sum(lengths[row] for row in leftover) <= RESERVE_PACKS * capacity
    assert all(rows[0] < row for rows in packs for row in leftover)


@pytest.mark.parametrize("capacity", [1024, 2048])
@pytest.mark.parametrize("mean_seconds", [2, 7, 13])
def test_packs_are_97_percent_full(capacity, mean_seconds):
    seconds = np.random.default_rng(0).gamma(2, mean_seconds / 2, 2000)
    lengths = (25 * seconds[(seconds > 0.5) & (seconds < 20)]).astype(int).tolist()
    packs, _ = pack_rows(lengths, capacity)
    assert np.mean([sum(lengths[row] for row in rows) for rows in packs]) > 0.97 * capacity
