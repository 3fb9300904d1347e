"""`pytest --unit` runs the tests that start no Ray and no second Python, and are not marked slow.

A test is skipped when it first starts such a process, so a new test needs no marker.
"""

import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--unit", action="store_true", help="skip slow and multi-process tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--unit"):
        is_slow = {item: bool(item.get_closest_marker("slow")) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if is_slow[item]])
        items[:] = [item for item in items if not is_slow[item]]
        sys.addaudithook(skip_on_process_start)


def skip_on_process_start(event, arguments):
    """An audit hook. Python, `triveni` and Ray's executables are all under `sys.prefix`."""
    if event == "subprocess.Popen" and os.fsdecode(arguments[0]).startswith(sys.prefix + os.sep):
        pytest.skip("starts Ray or another Python process")
