"""Peak memory of transcribing one long file, relative to the first duration in `--minutes`.

By default, the model is compiled for 20 minutes or more. With `--no-compile`, every duration runs
the same code.
"""

import itertools
import os
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import soundfile

from benchmarks.corpus import make_clips
from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.jobs.cli.transcription_runner import transcribe_files
from triveni.model.inference.recogniser import Recogniser
from triveni.model.settings import Compute
from triveni.pipeline import audio
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE


def write_speech(path: Path, minutes: float) -> None:
    """Write `minutes` of concatenated synthetic clips to `path`."""
    clips = itertools.cycle(audio.decode_audio(clip["audio"]["bytes"]) for clip in make_clips())
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16") as file:
        while remaining_samples := round(minutes * 60 * SAMPLE_RATE) - file.frames:
            file.write(next(clips)[:remaining_samples])


def measure_transcription(
    model: str, compute: Compute, path: Path, minutes: float
) -> BenchmarkResult:
    """Time transcribing `path`, which has `minutes` of audio, including loading the model."""
    load, start = partial(Recogniser.load, model, compute=compute), time.perf_counter()
    with Path(os.devnull).open("w") as devnull, redirect_stdout(devnull):
        transcribe_files(load, [str(path)], ["json"], None, overwrite=False)
    seconds = time.perf_counter() - start
    return {"minutes": minutes, "frames_per_second": minutes * 60 * FRAME_RATE / seconds}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default="runs/demo", help="`make demo` trains the default")
    parser.add_argument("--minutes", type=float, nargs="+", default=[10, 180])
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    compute = Compute(device="cpu", compile=False if arguments.no_compile else None)
    peaks = []
    with tempfile.TemporaryDirectory() as directory:
        for minutes in arguments.minutes:
            write_speech(path := Path(directory, "long.flac"), minutes)
            result = run_in_subprocess(
                measure_transcription, arguments.model, compute, path, minutes
            )
            peaks.append(result["peak_gb"])
            print_result(arguments, result | {"times_first_peak": peaks[-1] / peaks[0]})


if __name__ == "__main__":
    main()
