"""Shared benchmark code: argument parsing, result output and subprocess isolation."""

import argparse
import json
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

BenchmarkResult = dict[str, Any]

TRIVENI_EXECUTABLE = str(Path(sys.executable).with_name("triveni"))


def make_parser(docstring: str | None) -> argparse.ArgumentParser:
    """Create a parser with the `--json` option, described by the module's `docstring`."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=docstring, formatter_class=formatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    return parser


def print_result(arguments: argparse.Namespace, result: BenchmarkResult) -> None:
    """Print `result` on one line, with floats rounded to four significant digits."""
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in result.items()}
    plain = "  ".join(f"{key}={value}" for key, value in rounded.items())
    print(json.dumps(rounded) if arguments.json else plain, flush=True)


def run_in_subprocess(function: Callable[..., BenchmarkResult], *arguments: Any) -> BenchmarkResult:
    """Call `function` in a new process, and add that process's `peak_gb` to its result.

    This isolates each implementation's memory and global settings from the others.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, function, *arguments).result()


def _run_with_peak_memory(
    function: Callable[..., BenchmarkResult], *arguments: Any
) -> BenchmarkResult:
    result = function(*arguments)
    result.setdefault("peak_gb", _get_peak_rss_bytes() / 1e9)
    return result


def _get_peak_rss_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss is inherited from the parent process.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
