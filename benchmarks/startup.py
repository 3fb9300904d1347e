"""Latency from command start to a short file's transcript, with and without a bundled tower.

With a warm tower cache, the target is at most 0.5 s more than `import torch`. The offline package
runs with HF_HUB_OFFLINE=1 and an empty Hub cache. It should be under 200 MB, and its first
invocation should take under 10 s on 2 cores. Files are in the OS page cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clips import add_clip_options, write_clip_files
from benchmarks.harness import TRIVENI_EXECUTABLE, BenchmarkResult, make_parser, print_result

IMPORT_COMMAND = [sys.executable, "-c", "import torch; print(torch.__version__, flush=True)"]


def measure_startup(command: list[str], env: dict[str, str]) -> BenchmarkResult:
    """Return the wall time to the first line of output, and the CPU time and peak memory."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | env) as process:
        line = next(iter(process.stdout or ()), b"")
        seconds = time.perf_counter() - start
        _, status, usage = os.wait4(process.pid, 0)
    if status or not line:
        sys.exit(f"{' '.join(command)} printed nothing or failed (wait status {status}).")
    return {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6),
    }


def measure_package(
    package: Path, file: Path, env: dict[str, str], repeat_count: int
) -> BenchmarkResult:
    """Time one invocation with an empty tower cache, then `repeat_count` against `import torch`."""
    command = [TRIVENI_EXECUTABLE, "transcribe", "--device=cpu", f"--model={package}", str(file)]
    env = env | {"TRIVENI_TOWER_CACHE": f"{package}-cache"}
    first_seconds, runs = measure_startup(command, env)["seconds"], []
    for _ in range(repeat_count):
        import_seconds = measure_startup(IMPORT_COMMAND, env)["seconds"]
        run = measure_startup(command, env)
        runs.append(run | {"seconds_over_import_torch": run["seconds"] - import_seconds})
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    return {"first_seconds": first_seconds} | medians


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default="runs/demo", help="`make demo` trains the default")
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the median of")
    add_clip_options(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        [file] = write_clip_files(Path(directory), 1, arguments.codec, arguments.seconds)
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": f"{directory}/empty"}
        for kind, flags, variables in [("plain", [], {}), ("offline", ["--with-encoder"], offline)]:
            package = Path(directory, kind)
            command = [TRIVENI_EXECUTABLE, "export", arguments.model, f"--out={package}", *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            size_bytes = sum(path.stat().st_size for path in package.rglob("*") if path.is_file())
            result = measure_package(package, file, variables, arguments.repeats)
            print_result(arguments, {"package": kind, "megabytes": size_bytes / 1e6} | result)


if __name__ == "__main__":
    main()
