"""Runs one fuzz target under atheris."""

import argparse
import logging
import sys
import time
from pathlib import Path

import atheris

from tests import fuzz

MAX_CPU_SECONDS = 1
TIMEOUT_SECONDS = 30

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=fuzz.__doc__)
parser.add_argument("target", choices=fuzz.TARGET_NAMES)
parser.add_argument("--seconds", type=int, default=600)
parser.add_argument("--directory", type=Path, default="build/fuzz", help="for inputs and crashes")
parser.add_argument("--replay", type=Path, help="run only this input file")
options = parser.parse_args()
logging.disable()

target_directory = options.directory.resolve() / options.target
for name in ("corpus", "scratch"):
    (target_directory / name).mkdir(parents=True, exist_ok=True)
with atheris.instrument_imports(include=["triveni"]):
    target = fuzz.FuzzTarget(options.target, target_directory / "scratch")
for index, seed in enumerate(target.seeds):
    target.run_input(seed)  # Triggers lazy imports before any input is timed.
    (target_directory / f"corpus/seed-{index}").write_bytes(seed)


@atheris.instrument_func
def fuzz_one_input(data):
    start = time.process_time()
    target.run_input(data)
    if (seconds := time.process_time() - start) > MAX_CPU_SECONDS:
        raise TimeoutError(
            f"The input took {seconds:.1f} s of CPU time (limit {MAX_CPU_SECONDS} s)."
        )


flags = [f"-max_total_time={options.seconds}", f"-timeout={TIMEOUT_SECONDS}", "-max_len=16384"]
flags += ["-len_control=0", f"-artifact_prefix={target_directory}/"]
inputs = options.replay or target_directory / "corpus"
atheris.Setup([sys.argv[0], *flags, str(inputs)], fuzz_one_input)
atheris.Fuzz()
