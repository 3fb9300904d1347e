"""An import that is killed or fills the disk leaves no process running, and a retry succeeds."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.importing import DIGIT_WORDS, METADATA_FILES, create_importer, write_audio_files  # noqa: F401
from triveni.jobs.importing import output
from triveni.storage.filesystems import LocalDiskAdapter

# Both workers block in a task, and the parent prints a line once they have started.
BLOCKED_IMPORT = """
import pathlib, sys, time
from triveni.jobs.importing.output import stage_output
from triveni.jobs.importing.shards import _start_pool
with stage_output(pathlib.Path(sys.argv[1])) as staging, _start_pool(2) as pool:
    (staging / "partial").touch()
    list(pool.map(time.sleep, [0, 0]))
    results = pool.map(time.sleep, [600, 600])
    print("started", flush=True)
    list(results)
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_terminates_workers_and_retry_succeeds(importer, signal_number):
    command = [sys.executable, "-c", BLOCKED_IMPORT, importer.output_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"started\n"
        children = psutil.Process(process.pid).children()
        try:
            assert "Another import is writing" in importer.run_import(
                METADATA_FILES, expected_exit_code=2
            )
            process.send_signal(signal_number)
            # The workers inherit both pipes, which close only when all of them have exited.
            _, errors = process.communicate(timeout=60)
        except BaseException:
            for child in (process, *children):
                child.kill()
            raise
    if signal_number == signal.SIGTERM:
        assert b"RunInterruptedError" in errors and not importer.output_directory.exists()
    importer.run_import(METADATA_FILES)
    assert importer.read_verified_texts() == sorted(DIGIT_WORDS)
    assert sorted(os.listdir(importer.output_directory)) == ["dropped.csv", "en", "recipe.yaml"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("patched_class", "method"), [(LocalDiskAdapter, "_flush_file"), (Path, "write_text")]
)
def test_full_disk_is_reported_and_retry_succeeds(importer, monkeypatch, patched_class, method):
    def raise_no_space(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(patched_class, method, raise_no_space)
        assert "No space left on device. Free some space" in importer.run_import(
            METADATA_FILES, expected_exit_code=1
        )
    assert not importer.output_directory.exists()
    importer.run_import(METADATA_FILES)
    assert importer.read_verified_texts() == sorted(DIGIT_WORDS)


def test_partial_commit_is_rolled_back_and_other_files_are_kept(importer):
    work_directory = importer.output_directory / output.WORK_DIRECTORY_NAME
    for directory in (work_directory, importer.output_directory / "hi"):
        directory.mkdir(parents=True)
    (work_directory / "published.json").write_text('["hi", "recipe.yaml"]')
    (importer.output_directory / "notes.txt").touch()
    assert "is not empty" in importer.run_import(METADATA_FILES, expected_exit_code=2)
    assert [path.name for path in importer.output_directory.iterdir()] == ["notes.txt"]
