"""The CER that pseudo-labels recover, of the gap between a little labelled data and all of it.

    python -m benchmarks.pseudo_labelling --files 'train-*' --test 'test-*' --work DIR

A seed model trains on `--minutes` of whole speakers. Each teacher labels the other rows, and a new
model trains on both parts for `--steps`, as does one with the true transcripts. Every model takes
its dev set from the labelled part. The same command resumes in `--work`.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import make_parser, print_result
from benchmarks.real_speech import Row, read_rows, run_triveni, write_rows
from triveni.seeding import derive_seed
from triveni.storage.store import Store

SEED_MODEL = "self"


def split_by_speaker(rows: list[Row], minutes: float) -> tuple[list[Row], list[Row]]:
    """Return about `minutes` of whole speakers, in a seeded order, and the other rows."""
    by_speaker = defaultdict(list)
    for row in rows:
        by_speaker[str(row["speaker_id"])].append(row)
    labelled, others, remaining_s = list[Row](), list[Row](), 60 * minutes
    for speaker in sorted(by_speaker, key=derive_seed):
        if (duration_s := sum(row["duration"] for row in by_speaker[speaker])) <= remaining_s:
            labelled += by_speaker[speaker]
            remaining_s -= duration_s
        else:
            others += by_speaker[speaker]
    return labelled, others


def train_model(arguments: argparse.Namespace, name: str, **second_stream: Any) -> dict[str, float]:
    """Train on the labelled part and on `second_stream`, if any, and return the test scores."""
    work, language = arguments.work, arguments.language
    streams = [{"name": "labelled", "language": language, "files": "labelled.parquet"}]
    streams += [{"name": "others", "language": language, **second_stream}] if second_stream else []
    recipe = {
        "extends": arguments.recipe,
        "streams": streams,
        "eval": [{"name": "test", "language": language, "files": str(arguments.test.absolute())}],
        "train": {"steps": arguments.steps if second_stream else arguments.seed_steps},
    }
    (recipe_file := work / f"{name}.yaml").write_text(yaml.safe_dump(recipe))
    run_triveni("train", recipe_file, "--run", work / name, *arguments.overrides)
    scores = Store(str(work / name / "eval/test.json")).read_json()
    return {"cer": scores["cer"], "wer": scores["wer"]}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--files", required=True, help="Parquet with text, speaker_id and duration")
    parser.add_argument("--test", type=Path, required=True, help="Parquet of other speakers")
    parser.add_argument("--work", type=Path, required=True, help="receives the data and the runs")
    parser.add_argument("--language", default="en")
    parser.add_argument("--minutes", type=float, default=20, help="the size of the labelled part")
    parser.add_argument("--teachers", nargs="+", default=[SEED_MODEL, "openai/whisper-small"])
    parser.add_argument("--min-confidence", type=float)
    parser.add_argument("--recipe", default="small")
    parser.add_argument("--seed-steps", type=int, default=300, help="the seed model's steps")
    parser.add_argument("--steps", type=int, default=600, help="the steps of each other model")
    parser.add_argument("--overrides", nargs="+", default=[], help="recipe overrides")
    arguments = parser.parse_args()
    work = arguments.work = arguments.work.absolute()
    labelled, others = split_by_speaker(read_rows(arguments.files), arguments.minutes)
    write_rows(work / "labelled.parquet", labelled)
    others_file = write_rows(work / "others.parquet", others)

    seed = train_model(arguments, "seed")
    print_result(arguments, {"labels": "none", **seed})
    # The mark keeps these rows out of the dev set, which is then the same for every model.
    reference = train_model(arguments, "reference", files=others_file, model_labelled=True)
    print_result(arguments, {"labels": "true", **reference})
    for teacher in arguments.teachers:
        name, model = Path(teacher).name, work / "seed" if teacher == SEED_MODEL else teacher
        output = str(work / f"{name}-labels")
        options = "--model", model, "--language", arguments.language
        [audit] = run_triveni("label", others_file, *options, "--out", output)
        stream = {"columns": {"text": "hypothesis"}, "min_confidence": arguments.min_confidence}
        scores = train_model(arguments, f"{name}-student", files=output, **stream)
        gap = seed["cer"] - reference["cer"]
        recovered = (seed["cer"] - scores["cer"]) / gap if gap else None
        result = {"labels": teacher, "label_cer": audit["cer"], **scores, "recovered": recovered}
        print_result(arguments, result)


if __name__ == "__main__":
    main()
