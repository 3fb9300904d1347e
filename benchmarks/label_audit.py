"""The fraction of swapped transcripts that the label audit ranks among its worst clips.

    python -m benchmarks.label_audit --model RUN --files 'train-*.parquet' --language en

Of the rows, 5% exchange their transcripts. The 6% with the highest CER should hold 95% of those.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import make_parser, print_result
from benchmarks.real_speech import Row, read_rows, run_triveni, write_rows
from triveni.seeding import derive_rng


def swap_transcripts(rows: list[Row], fraction: float, seed: int) -> set[str]:
    """Rotate the transcripts of a sample of `rows`, all different, and return the sample's ids."""
    shuffled = (rows[index] for index in derive_rng(seed, "swap").permutation(len(rows)))
    distinct = list({row["text"]: row for row in shuffled}.values())
    swapped = distinct[: max(round(fraction * len(rows)), 2)]
    texts = [row["text"] for row in swapped]
    for row, text in zip(swapped, [*texts[1:], texts[0]], strict=True):
        row["text"] = text
    return {row["id"] for row in swapped}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, help="a model or a baseline")
    parser.add_argument("--files", required=True, help="a Parquet glob with audio and text")
    parser.add_argument("--language", required=True)
    parser.add_argument("--swapped", type=float, default=0.05, help="the fraction to swap")
    parser.add_argument("--worst", type=float, default=0.06, help="the fraction to inspect")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rows = [row | {"id": str(index)} for index, row in enumerate(read_rows(arguments.files))]
    swapped_ids = swap_transcripts(rows, arguments.swapped, arguments.seed)
    with tempfile.TemporaryDirectory() as directory:
        source, output = write_rows(Path(directory, "swapped.parquet"), rows), f"{directory}/audit"
        options = "--model", arguments.model, "--language", arguments.language
        [summary] = run_triveni("label", source, *options, "--out", output)
        audited = read_rows(output, ["id", "cer"])
    # A tie counts against the audit.
    audited.sort(key=lambda row: (-(row["cer"] or 0), row["id"] in swapped_ids))
    worst = audited[: round(arguments.worst * len(audited))]
    found_count = sum(row["id"] in swapped_ids for row in worst)
    result = {"clips": len(audited), "cer": summary["cer"], "swapped": len(swapped_ids)}
    result |= {"inspected": len(worst), "found": found_count, "lowest_cer": worst[-1]["cer"]}
    print_result(arguments, result | {"recall": found_count / len(swapped_ids)})


if __name__ == "__main__":
    main()
