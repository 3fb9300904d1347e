"""A full disk ends any command with its cause and exit status 1."""

import errno
import os
import sys
from pathlib import Path

import pytest

from tests.support.released import extract_format_1_run
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.cli.error_handling import exit_on_failure
from triveni.storage.store import Store

FULL_DEVICE = Path("/dev/full")
NO_SPACE = os.strerror(errno.ENOSPC)


@pytest.mark.skipif(not FULL_DEVICE.exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["status"], ["status", "--json"], ["verify"]])
def test_full_disk_on_stdout_exits_with_status_1(tmp_path, capsys, monkeypatch, arguments):
    run_path = extract_format_1_run(tmp_path / "run")
    # Closing the file flushes it, as Python does at exit, and must not fail again.
    with FULL_DEVICE.open("w") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, str(run_path)])
    assert exit_info.value.code == 1
    assert capsys.readouterr().err.startswith(f"Cannot write the output: {NO_SPACE}. Free some")


def test_full_disk_is_not_reported_as_input_error(tmp_path, capsys, monkeypatch):
    def fail_with_no_space(descriptor):
        raise OSError(errno.ENOSPC, NO_SPACE)

    monkeypatch.setattr(os, "fsync", fail_with_no_space)
    with pytest.raises(SystemExit) as exit_info, exit_on_failure():
        try:
            Store(str(tmp_path / "shard")).write_bytes(b"data")
        except OSError as error:
            assert NO_SPACE in error.strerror
            raise InputError("Check the path.") from None
    assert exit_info.value.code == 1
    assert capsys.readouterr().err.startswith(f"Cannot write {tmp_path}/shard: {NO_SPACE}. Free")


def test_unexpected_error_propagates():
    with pytest.raises(ZeroDivisionError), exit_on_failure():
        divmod(1, 0)
