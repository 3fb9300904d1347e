"""The number of live streams that one core transcribes in real time. The target is 4.

The model has the tower and tokenizers of `--model`, and an untrained live reader of full size.
Streams are interleaved in blocks of 200 ms, as in the server, and decoded greedily.
"""

import dataclasses
import statistics
import tempfile
import time

import numpy as np
import safetensors.torch

from benchmarks.clips import make_speech_samples
from benchmarks.harness import BenchmarkResult, make_parser, print_result
from triveni.model.heads.heads import Heads
from triveni.model.inference.recogniser import STREAMING_CHUNK_FRAMES, Recogniser
from triveni.model.package.loading import load_tower
from triveni.model.package.package import Package
from triveni.model.settings import Compute, ModelSettings
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.text.vocabulary import Vocabulary
from triveni.storage.store import Store

BLOCK_SECONDS = STREAMING_CHUNK_FRAMES / FRAME_RATE
WARM_UP_SECONDS = 7
"""Longer than the reader's left context, which a stream's first blocks do not have."""


def load_live_recogniser(model: str, compute: Compute) -> Recogniser:
    """Load `model` with untrained `reader+live` heads of the default size."""
    package = Package.from_directory(Store(model))
    settings = ModelSettings(tower=package.settings.tower, variant="reader+live")
    piece_counts = Vocabulary(package.tokenizers).piece_counts
    heads = Heads(settings, load_tower(package, None), piece_counts, len(package.languages))
    weights = safetensors.torch.save(heads.state_dict())
    package = dataclasses.replace(package, settings=settings, weights=weights, extra_files={})
    with tempfile.TemporaryDirectory() as directory:
        package.save_to_directory(Store(directory))
        return Recogniser.load(directory, compute=compute)


def measure_streams(recogniser: Recogniser, stream_count: int, seconds: float) -> BenchmarkResult:
    """Time each block of `stream_count` streams, for `seconds` after their warm-up."""
    total_seconds, durations_s = WARM_UP_SECONDS + seconds, []
    block_count = round(total_seconds / BLOCK_SECONDS)
    clips = (make_speech_samples(index, total_seconds) for index in range(stream_count))
    transcribers = [recogniser.create_transcriber(streaming=True) for _ in range(stream_count)]
    for blocks in zip(*(np.array_split(clip, block_count) for clip in clips), strict=True):
        for transcriber, block in zip(transcribers, blocks, strict=True):
            start = time.perf_counter()
            transcriber.append_samples(block)
            durations_s.append(time.perf_counter() - start)
    durations_s = durations_s[stream_count * round(WARM_UP_SECONDS / BLOCK_SECONDS) :]
    return {
        "precision": recogniser.network.backend.precision,
        "median_block_ms": 1e3 * statistics.median(durations_s),
        "max_block_ms": 1e3 * max(durations_s),
        "streams_per_core": BLOCK_SECONDS / statistics.mean(durations_s),
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default="runs/demo", help="`make demo` trains the default")
    parser.add_argument("--precision")
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=10, help="of each stream")
    arguments = parser.parse_args()
    compute = Compute(device="cpu", precision=arguments.precision, threads=1)
    recogniser = load_live_recogniser(arguments.model, compute)
    print_result(arguments, measure_streams(recogniser, arguments.streams, arguments.seconds))


if __name__ == "__main__":
    main()
