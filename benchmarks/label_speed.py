"""Speed and memory of `triveni label` on one node, versus `triveni transcribe` on the same clips.

    python -m benchmarks.label_speed --model RUN --files 'train-*.parquet'

Both commands are timed from start to exit, so `label` pays for starting Ray and for its report.
`speed_ratio` should be at least 0.9 on the larger input. `times_first_peak` should stay near 1.
`label` compiles the model from 1,000 clips, which changes its memory, so keep `--clips` that high.
"""

import itertools
import tempfile
from pathlib import Path

from benchmarks.harness import make_parser, print_result
from benchmarks.real_speech import read_rows, write_rows
from benchmarks.workspace import Workspace
from triveni.jobs.evaluation.systems import resolve_local_directory


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default="runs/demo", help="`make demo` trains the default")
    parser.add_argument("--files", required=True, help="a Parquet glob, whose rows are repeated")
    parser.add_argument("--clips", type=int, default=1000, help="the size of the smaller input")
    parser.add_argument("--factor", type=int, default=10, help="the size ratio of the two inputs")
    arguments = parser.parse_args()
    clips = [row["audio"]["bytes"] for row in read_rows(arguments.files)]
    options, peaks = ["--model", resolve_local_directory(arguments.model)], []
    for count in (arguments.clips, arguments.clips * arguments.factor):
        with tempfile.TemporaryDirectory() as name:
            workspace = Workspace(directory := Path(name), count)
            encoded = list(itertools.islice(itertools.cycle(clips), count))
            (directory / "clips").mkdir()
            for index, data in enumerate(encoded):  # The decoder ignores the suffix.
                (directory / f"clips/{index:07}.wav").write_bytes(data)
            write_rows(directory / "clips.parquet", [{"audio": data} for data in encoded])
            transcribe = workspace.measure_command(["transcribe", "clips", *options])
            label = workspace.measure_command(
                ["label", "clips.parquet", "--out", "labels", "--cache-dir", "cache", *options]
            )
        peaks.append(label["peak_gb"])
        result = {"clips": count, "transcribe_seconds": transcribe["seconds"], **label}
        result["speed_ratio"] = transcribe["seconds"] / label["seconds"]
        print_result(arguments, result | {"times_first_peak": peaks[-1] / peaks[0]})


if __name__ == "__main__":
    main()
