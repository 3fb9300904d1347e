"""Lazily created command inputs of a given size, and the time and memory of a command."""

import contextlib
import itertools
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.corpus import DISTINCT_CLIP_COUNT, make_clips
from benchmarks.harness import TRIVENI_EXECUTABLE, BenchmarkResult

ROWS_PER_SPEAKER = 10
RECIPE_OVERRIDES = [
    "model.tower.name=random:tiny",
    "data={pack_frames: 512, shuffle_seconds: 300}",
    "dev={fraction: 0.05, min_hours: 0}",
    "host={device: cpu, precision: float32, compile: false, cache_dir: cache}",
]


@dataclass(frozen=True)
class Workspace:
    """A working directory with a corpus, a run and the other inputs that commands read."""

    directory: Path
    row_count: int
    """Number of clips in the corpus, of about 5 s each. All other sizes are derived from it."""

    @property
    def step_count(self) -> int:
        return max(self.row_count // 25, 1)

    def generate_texts(self, count: int, seed: int = 0) -> list[str]:
        """Return `count` mostly distinct texts. Text n has as many words as clip n."""
        transcripts, rng = [clip["text"].split() for clip in make_clips()], random.Random(seed)
        words = sorted({*itertools.chain(*transcripts)})
        lengths = itertools.islice(itertools.cycle(map(len, transcripts)), count)
        return [" ".join(rng.choices(words, k=length)) for length in lengths]

    def write_lines(self, name: str, lines: list[str]) -> str:
        """Write `lines` to the relative path `name`, and return `name`."""
        (self.directory / name).write_text("\n".join(lines) + "\n", "utf-8")
        return name

    def write_clips(self, count: int) -> list[str]:
        """Write `count` FLAC files, and return their paths."""
        (clip_directory := self.directory / "calls").mkdir(exist_ok=True)
        files = [clip_directory / f"{index}.flac" for index in range(count)]
        for index, file in enumerate(files):
            file.write_bytes(make_clips()[index % DISTINCT_CLIP_COUNT]["audio"]["bytes"])
        return [*map(str, files)]

    def prepare_import_command(self) -> list[str]:
        """Write the clips and their manifest, and return the arguments that import them."""
        files, texts = self.write_clips(self.row_count), self.generate_texts(self.row_count)
        rows = enumerate(zip(files, texts, strict=True))
        speaker_count = max(self.row_count // ROWS_PER_SPEAKER, 10)
        lines = [f"{Path(file).name},{text},s{n % speaker_count}" for n, (file, text) in rows]
        self.write_lines("calls/metadata.csv", ["file_name,text,speaker", *lines])
        return ["import", "calls", "--out", "data", "--language", "hi"]

    def prepare_recipe_arguments(self, steps: int) -> list[str]:
        """Return the recipe path and its overrides, after importing the corpus if necessary."""
        if not (self.directory / "data").exists():
            self.measure_command(self.prepare_import_command())
        return ["data/recipe.yaml", *RECIPE_OVERRIDES, f"train.steps={steps}"]

    def prepare_train_command(self) -> list[str]:
        """Return the arguments that train the shared run."""
        return ["train", *self.prepare_recipe_arguments(self.step_count), "--run", "run"]

    def ensure_finished_run(self) -> str:
        """Return the finished run that read-only commands share, training it on first use."""
        if not (run := self.directory / "run").exists():
            self.measure_command(self.prepare_train_command())
        return str(run)

    def copy_run(self, name: str) -> Path:
        """Copy the finished run to `name`, for a command that modifies it."""
        return shutil.copytree(self.ensure_finished_run(), self.directory / name)

    def create_unfinished_run(self) -> str:
        """Return a copy of the run that has no package."""
        shutil.rmtree((run := self.copy_run("unfinished")) / "package")
        return str(run)

    def create_long_run(self, name: str) -> str:
        """Copy the run and repeat its step log 100 times, since training that long is too slow."""
        steps = [*map(json.loads, (self.copy_run(name) / "steps.jsonl").read_text().splitlines())]
        lines = [json.dumps(line | {"step": n}) for n, line in enumerate(100 * steps, 1)]
        self.write_lines(f"{name}/steps.jsonl", lines)
        return name

    def measure_command(self, arguments: list[str]) -> BenchmarkResult:
        """Run `triveni` with `arguments`, and return its wall time and peak memory."""
        memory_samples, finished = [0], threading.Event()

        def sample_memory(pid: int) -> None:
            """Sample until the command exits, sleeping 20 times the CPU time of each sample."""
            interval_s = 0.0
            while not finished.wait(max(interval_s, 0.02)):
                cpu_start_s = time.thread_time()
                with contextlib.suppress(psutil.Error):
                    memory_samples.append(measure_process_tree_bytes(psutil.Process(pid)))
                interval_s = 20 * (time.thread_time() - cpu_start_s)

        start = time.perf_counter()
        with subprocess.Popen(
            [TRIVENI_EXECUTABLE, *arguments],
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            threading.Thread(target=sample_memory, args=[process.pid], daemon=True).start()
            _, stderr = process.communicate()
            finished.set()
        if process.returncode:
            sys.exit(f"{stderr}\ntriveni {arguments[0]} exited with code {process.returncode}.")
        return {"seconds": time.perf_counter() - start, "peak_gb": max(memory_samples) / 1e9}


def measure_process_tree_bytes(root: psutil.Process) -> int:
    """Return the memory of `root` and its descendants, counting shared pages once.

    This is the sum of PSS, or of USS (private pages only) on macOS.
    """
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total
