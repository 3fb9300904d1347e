"""The spin limit is set before torch loads its OpenMP runtime, and never overrides the user's."""

import os
import subprocess
import sys

import pytest

from triveni.openmp import SPIN_LIMITS, limit_spin_wait


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("OMP_WAIT_POLICY", *SPIN_LIMITS):
        monkeypatch.setenv(name, "")  # Registers the variable for restoration.
        monkeypatch.delenv(name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
@pytest.mark.parametrize("module", ["jobs.training.rendezvous", "model.frames"])
def test_the_runtime_reads_the_limit(module):
    command = [sys.executable, "-c", f"import triveni.{module}"]
    environment = os.environ | {"OMP_DISPLAY_ENV": "VERBOSE"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    reported = {line.strip() for line in result.stderr.splitlines() if "GOMP_SPINCOUNT" in line}
    assert reported == {f"GOMP_SPINCOUNT = '{SPIN_LIMITS['GOMP_SPINCOUNT']}'"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("GOMP_SPINCOUNT", "7", "7"), ("OMP_WAIT_POLICY", "ACTIVE", None)],
)
def test_the_environment_takes_precedence(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    limit_spin_wait()
    assert os.environ.get("GOMP_SPINCOUNT") == expected
