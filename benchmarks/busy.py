"""A `smoke` training step and a transcription beside one busy process, versus on idle cores.

The target is at most 2.5 times as long. Each of `--spin-counts` is a value of GOMP_SPINCOUNT: by
default Triveni's and GNU OpenMP's, whose idle times should be equal. It needs Linux.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.clips import write_clip_files
from benchmarks.harness import TRIVENI_EXECUTABLE, make_parser, print_result
from triveni.openmp import SPIN_LIMITS
from triveni.storage.store import Store

GNU_DEFAULT_SPIN_COUNT = "300000"


@contextlib.contextmanager
def run_busy_process() -> Iterator[None]:
    """Occupy one core for the duration of the block."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure_workloads(spin_count: str, model: str | None) -> dict[str, float]:
    """Return the median seconds of a training step, and the seconds to transcribe five files."""

    def run_triveni(*arguments: str | Path) -> bytes:
        env = os.environ | {"GOMP_SPINCOUNT": spin_count}
        return subprocess.check_output([TRIVENI_EXECUTABLE, *arguments, "--device=cpu"], env=env)

    with tempfile.TemporaryDirectory() as directory:
        run_triveni("train", "smoke", "--run", run := f"{directory}/run")
        steps = (Store(run) / "steps.jsonl").read_jsonl()
        files = write_clip_files(Path(directory), 5, "flac", None)
        lines = run_triveni("transcribe", "--json", "--model", model or run, *files).splitlines()
    return {
        "train step": statistics.median(step["seconds"] for step in steps),
        "transcribe": sum(result["rtf"] * result["duration"] for result in map(json.loads, lines)),
    }


def main() -> None:
    parser = make_parser(__doc__)
    default_spin_counts = [SPIN_LIMITS["GOMP_SPINCOUNT"], GNU_DEFAULT_SPIN_COUNT]
    parser.add_argument("--spin-counts", nargs="+", default=default_spin_counts)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--model", help="to transcribe with (default: the `smoke` run)")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    for spin_count in arguments.spin_counts:
        idle = measure_workloads(spin_count, arguments.model)
        with run_busy_process():
            busy = measure_workloads(spin_count, arguments.model)
        for name in idle:
            result = {"workload": name, "spin_count": spin_count, "idle_seconds": idle[name]}
            ratio = busy[name] / idle[name]
            print_result(arguments, result | {"busy_seconds": busy[name], "times_idle": ratio})


if __name__ == "__main__":
    main()
