"""Time and memory of every command and documented Python call, at two input sizes 10x apart.

The tower is the tiny random one, so the results are Triveni's overhead. No ratio should exceed
10. A command's time includes startup, and its memory is sampled over its process tree. A call's
time excludes loading the model. The larger input is 2,000 clips of about 5 s to import and prepare,
80 steps, 200 clips to transcribe, 8,000 logged steps, and 20,000 lines of text.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import typer

from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from benchmarks.workspace import Workspace
from triveni.jobs.cli import app
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.text.transcript import clean

BASE_ROW_COUNT = 200
SCALE_FACTOR = 10
CLIP_SAMPLES = 5 * SAMPLE_RATE
LIVE_BLOCK_SAMPLES = SAMPLE_RATE // 5
CPU_OPTIONS = ["--device=cpu", "--precision=float32"]


def _prepare_score_command(workspace: Workspace) -> list[str]:
    def write_manifest(seed: int) -> str:
        texts = workspace.generate_texts(10 * workspace.row_count, seed)
        lines = (f"{index},{text}" for index, text in enumerate(texts))
        return workspace.write_lines(f"manifest-{seed}.csv", ["id,text", *lines])

    return ["score", write_manifest(0), write_manifest(1), write_manifest(2)]


def _prepare_lm_command(workspace: Workspace) -> list[str]:
    texts = workspace.generate_texts(10 * workspace.row_count, seed=3)
    text_file = workspace.write_lines("more.txt", texts)
    return ["lm", str(workspace.copy_run("with-lm")), "--text", text_file, *CPU_OPTIONS]


COMMANDS: dict[str, Callable[[Workspace], list[str]]] = {
    "--help": lambda w: ["--help"],
    "import": Workspace.prepare_import_command,
    "plan": lambda w: [
        "plan",
        *w.prepare_recipe_arguments(w.step_count),
        "--run=planned",
        "--load-seconds=0",
    ],
    "train": Workspace.prepare_train_command,
    "status": lambda w: ["status", w.create_long_run("watched")],
    "steer": lambda w: ["steer", w.create_unfinished_run(), "hi=2"],
    "transcribe": lambda w: [
        "transcribe",
        f"--model={w.ensure_finished_run()}",
        *w.write_clips(w.row_count // 10),
        *CPU_OPTIONS,
    ],
    "score": _prepare_score_command,
    "evaluate": lambda w: ["evaluate", w.ensure_finished_run(), "--out=evaluated", *CPU_OPTIONS],
    "report": lambda w: ["report", w.create_long_run("reported")],
    "ablate": lambda w: [
        "ablate",
        *w.prepare_recipe_arguments(max(w.step_count // 4, 2)),
        "--variant=v1,v2",
    ],
    "probe": lambda w: [
        "probe",
        *w.prepare_recipe_arguments(1),
        "--epochs=1",
        f"--hours={w.row_count / 7200}",
    ],
    "lm": _prepare_lm_command,
    "export": lambda w: ["export", w.ensure_finished_run(), "--out", "exported"],
    "verify": lambda w: ["verify", w.ensure_finished_run()],
    "copy": lambda w: ["copy", w.ensure_finished_run(), "copied"],
}


def _time_call(call: Callable[[], object]) -> BenchmarkResult:
    start = time.perf_counter()
    call()
    return {"seconds": time.perf_counter() - start}


def _load_recogniser(run: str) -> Any:
    from triveni import Compute, Recogniser

    return Recogniser.load(run, compute=Compute(device="cpu", precision="float32", compile=False))


def _time_recogniser_method(method: str, run: str, files: list[str]) -> BenchmarkResult:
    """Time `method`. `transcribe_each` gets the files, and the others their concatenation."""
    if method == "load":
        return _time_call(lambda: _load_recogniser(run))
    call = getattr(_load_recogniser(run), method)
    if method == "transcribe_each":
        return _time_call(lambda: [*call(files)])
    samples = np.concatenate([audio.decode_audio(Path(file).read_bytes()) for file in files])
    samples = np.resize(samples, len(files) * CLIP_SAMPLES)  # Makes the size ratio exact.
    if method == "follow":
        starts = range(0, len(samples), LIVE_BLOCK_SAMPLES)
        return _time_call(lambda: [*call(samples[start:][:LIVE_BLOCK_SAMPLES] for start in starts)])
    return _time_call(lambda: call(samples))


def _time_clean(texts: list[str]) -> BenchmarkResult:
    return _time_call(
        lambda: [clean(f"<cough> {text}", "hi", markup="indicvoices") for text in texts]
    )


def _make_method_benchmark(
    name: str, rows_per_clip: int = 10
) -> Callable[[Workspace], BenchmarkResult]:
    return lambda w: run_in_subprocess(
        _time_recogniser_method,
        name,
        w.ensure_finished_run(),
        w.write_clips(max(w.row_count // rows_per_clip, 1)),
    )


API_CALLS: dict[str, Callable[[Workspace], BenchmarkResult]] = {
    **{
        f"Recogniser.{n}": _make_method_benchmark(n)
        for n in ("load", "transcribe", "transcribe_each", "log_probs")
    },
    "Recogniser.follow": _make_method_benchmark("follow", rows_per_clip=100),
    "clean": lambda w: run_in_subprocess(_time_clean, w.generate_texts(10 * w.row_count)),
}


def compare_input_sizes(name: str, workspaces: list[Workspace]) -> BenchmarkResult:
    """Measure the command or call `name` in the small and the large workspace."""
    small, large = (
        API_CALLS[name](w) if name in API_CALLS else w.measure_command(COMMANDS[name](w))
        for w in workspaces
    )
    result: BenchmarkResult = {"name": name}
    for key in ("seconds", "peak_gb"):
        ratio = large[key] / small[key]
        result |= {key: small[key], f"{key}_10x": large[key], f"{key}_ratio": ratio}
    return result


def main() -> None:
    parser, names = make_parser(__doc__), [*COMMANDS, *API_CALLS]
    only_help = "a command or call to measure, such as --only=train or --only=--help"
    parser.add_argument("--only", action="append", choices=names, metavar="NAME", help=only_help)
    parser.add_argument("--scale", type=float, default=1, help="multiplier of both input sizes")
    arguments = parser.parse_args()
    cli_commands = getattr(typer.main.get_command(app), "commands", {})
    if not arguments.only and (missing := cli_commands.keys() - COMMANDS.keys()):
        sys.exit(f"Add {', '.join(sorted(missing))} to COMMANDS.")
    row_count = max(round(BASE_ROW_COUNT * arguments.scale), 20)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        workspaces = [
            Workspace(Path(small), row_count),
            Workspace(Path(large), SCALE_FACTOR * row_count),
        ]
        if not arguments.json:
            print("| | Seconds | At 10x | Ratio | Peak GB | At 10x | Ratio |")
            print("|---" + "|--:" * 6 + "|")
        # `import` and `train` run first, because later commands read their output.
        for name in sorted({*(arguments.only or names)}, key=names.index):
            result = compare_input_sizes(name, workspaces)
            if arguments.json:
                print_result(arguments, result)
            else:
                cells = (f"{value:.2f}" for value in [*result.values()][1:])
                print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
