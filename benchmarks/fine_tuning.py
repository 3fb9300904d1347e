"""Fine-tuning a package on a new language, against training from scratch for the same steps.

    python -m benchmarks.fine_tuning english.yaml malayalam.yaml --out runs/fine-tuning --steps 240

The first recipe trains the parent, which is exported as a standalone package. The second is then
trained from scratch and from that package, each with and without the first one's streams. Every run
is scored on the evaluation sets of both recipes. Finished runs in `--out` are reused.
"""

from collections.abc import Iterator
from pathlib import Path

import triveni
from benchmarks.harness import BenchmarkResult, make_parser, print_result
from triveni.jobs.config.recipe import REPLAY_PREFIX, WarmStartSettings
from triveni.jobs.packages.export import export_package
from triveni.storage.store import Store

RUN_NAMES = ("scratch", "fine-tuned", "fine-tuned-replay", "scratch-replay")


def summarize_scores(
    result: triveni.TrainingResult, set_prefix: str = ""
) -> Iterator[BenchmarkResult]:
    """Yield the run's length and its greedy error rates, for each evaluation set."""
    for name, score in result.scores.items():
        yield {
            "run": Path(result.run).name,
            "steps": len(result.steps),
            "exported_step": result.exported_step,
            "set": set_prefix + name,
            **{rate: score[rate] for rate in ("cer", "wer", "lid_accuracy")},
        }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("original", help="recipe of the parent")
    parser.add_argument("new", help="recipe of the new language")
    parser.add_argument("overrides", nargs="*", help="key=value overrides of every run")
    parser.add_argument("--out", type=Path, required=True, help="directory of the runs")
    parser.add_argument("--steps", type=int, default=240, help="length of each compared run")
    parser.add_argument("--parent", help="a package or Hub id to use instead of training a parent")
    parser.add_argument("--replay-share", type=float, default=WarmStartSettings.replay_share)
    parser.add_argument("--runs", nargs="+", choices=RUN_NAMES, default=RUN_NAMES)
    arguments = parser.parse_args()
    overrides = ["language_model=false", *arguments.overrides]

    if not (package := arguments.parent):
        parent = triveni.train(
            arguments.original, run=arguments.out / "parent", overrides=overrides
        )
        for result in summarize_scores(parent, REPLAY_PREFIX):
            print_result(arguments, result)
        package = str(arguments.out / "package")
        export_package(parent.run, Store(package), with_encoder=False, tower=None)

    overrides += [f"train.steps={arguments.steps}", f"warm_start.replay={arguments.original}"]
    for name in arguments.runs:
        share = arguments.replay_share if name.endswith("-replay") else 0
        child = triveni.train(
            arguments.new,
            run=arguments.out / name,
            overrides=[*overrides, f"warm_start.replay_share={share}"],
            init_from=package if name.startswith("fine-tuned") else None,
        )
        for result in summarize_scores(child):
            print_result(arguments, result)


if __name__ == "__main__":
    main()
