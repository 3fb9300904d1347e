"""Log messages and progress reach both standard error and an attached log handler, once each."""

import builtins
import runpy
import subprocess
import sys

from rich.console import Console

from triveni.backoff import Backoff
from triveni.jobs.cli import console
from triveni.jobs.runtime.log_handler import attach_log_handler
from triveni.jobs.runtime.progress import track_progress
from triveni.jobs.runtime.retry_log import forward_retries


def test_progress_is_printed_as_a_line_without_a_terminal(capsys):
    messages = []
    with attach_log_handler(messages.append):
        assert list(track_progress("Indexing", "ab")) == ["a", "b"]
    assert messages == capsys.readouterr().err.splitlines() == ["Indexing 2/2"]


def test_progress_is_printed_only_as_a_bar_in_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(console, "_console", Console(stderr=True, force_terminal=True))
    messages = []
    with attach_log_handler(messages.append):
        list(track_progress("Indexing", "ab"))
    assert messages == ["Indexing 2/2"]
    output = capsys.readouterr().err
    assert "2/2" in output and "Indexing 2/2" not in output


def test_driver_retry_is_printed_and_logged(capsys):
    messages = []
    with forward_retries(messages.append):
        Backoff().record_failure("archive", "HTTP 503", min_wait_s=5)
    expected = ["archive: HTTP 503; trying again in 5 s"]
    assert messages == capsys.readouterr().err.splitlines() == expected


def test_cli_import_defers_heavy_modules():
    script = "import sys, triveni.jobs.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "pydantic", "ray", "rich.progress", "torch"}.isdisjoint(modules)


def test_notebook_output_has_no_terminal_control_codes(monkeypatch, capsys):
    shell = type("ZMQInteractiveShell", (), {})()
    monkeypatch.setattr(builtins, "get_ipython", lambda: shell, raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")  # As ipykernel does.
    module = runpy.run_path(console.__file__)
    with module["ConsoleDisplay"]().open_bar("Training", 2, 0) as advance_bar:
        advance_bar("loss 1.0")
    module["_console"].print("Exported")
    assert capsys.readouterr().err.strip() == "Exported"
