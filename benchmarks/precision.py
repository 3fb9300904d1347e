"""A finished run's CER at each precision, with the same weights, over all its evaluation sets."""

import time

from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.training.validation import aggregate_by_language, score_dev_clips
from triveni.model.inference.recogniser import Recogniser
from triveni.model.scoring.score import Score
from triveni.model.settings import Compute
from triveni.pipeline.prep.directory import Summary


def measure_cer(run_directory: str, device: str | None, precision: str) -> BenchmarkResult:
    """Return the overall and per-language CER, and the time to transcribe and score."""
    prep = RunDirectory.from_location(run_directory).prep
    clip_sets = prep.load_record(Summary).eval.values()
    files = [file for clip_set in clip_sets for file in prep.get_clip_files(clip_set)]
    compute = Compute(device=device, precision=precision)
    recogniser, start = Recogniser.load(run_directory, compute=compute), time.perf_counter()
    clip_scores = score_dev_clips(recogniser, files)
    rates_by_language = aggregate_by_language(clip_scores)
    return {
        "precision": precision,
        "cer": sum((clip.score for clip in clip_scores), Score()).compute_rates()["cer"],
        **{f"cer_{language}": rates["cer"] for language, rates in rates_by_language.items()},
        "seconds": time.perf_counter() - start,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("run")
    parser.add_argument("--device")
    parser.add_argument("--precision", nargs="+", default=["bfloat16", "int8", "float8"])
    arguments = parser.parse_args()
    baseline = run_in_subprocess(measure_cer, arguments.run, arguments.device, "float32")
    print_result(arguments, baseline)
    for precision in arguments.precision:
        result = run_in_subprocess(measure_cer, arguments.run, arguments.device, precision)
        print_result(arguments, result | {"points_from_float32": result["cer"] - baseline["cer"]})


if __name__ == "__main__":
    main()
