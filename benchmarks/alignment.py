"""Accuracy and speed of `triveni align`, on joined clips with a corrupted transcript.

One clip in 20 loses its transcript, and after one in 20 a sentence that is not spoken is added.
The clips are repeated, in a new order, until they last `--minutes`.

The clips have no word times. So a segment is correct only if its text is that of whole clips, it
contains all of their speech, and it contains no other clip's. One that starts or ends inside a
clip cannot be verified: it counts as wrong, and also under `splits_a_clip`. Speech is located by
its level, independently of the model.

Both commands are timed from start to exit, with their default options.
"""

import itertools
import json
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import TRIVENI_EXECUTABLE, BenchmarkResult, make_parser, print_result
from triveni.model.alignment.timing import compute_levels
from triveni.pipeline import audio
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE, Samples
from triveni.pipeline.text.normalization import normalize_text

CORRUPTION_INTERVAL = 20
SPEECH_RANGE_DB = 20
MIN_SPEECH_FRAMES = 4
"""Speech stays within `SPEECH_RANGE_DB` of its clip's peak for this long, and a click does not."""


class Clip(NamedTuple):
    """A clip's normalized text, and the times of its speech in the joined recording."""

    text: str
    start_s: float
    end_s: float


def locate_speech(text: str, samples: Samples, offset_s: float) -> Clip:
    """Return the `Clip` of `samples`, which start at `offset_s`."""
    levels = sliding_window_view(compute_levels(samples), MIN_SPEECH_FRAMES).min(1)
    frames = np.flatnonzero(levels > levels.max() - SPEECH_RANGE_DB)
    times = offset_s + np.array([frames[0], frames[-1] + MIN_SPEECH_FRAMES]) / FRAME_RATE
    return Clip(normalize_text(text), *times.tolist())


def corrupt_transcript(texts: Sequence[str], unspoken: Sequence[str], seed: int) -> Iterator[str]:
    """Yield `texts` with random ones removed, and as many sentences of `unspoken` added."""
    rng, count = random.Random(seed), len(texts) // CORRUPTION_INTERVAL
    removed, added = (set(rng.sample(range(len(texts)), count)) for _ in range(2))
    for index, text in enumerate(texts):
        yield from [text] * (index not in removed) + [rng.choice(unspoken)] * (index in added)


def classify_segment(text: str, start_s: float, end_s: float, clips: Sequence[Clip]) -> str:
    """Return `correct`, or the kind of error."""
    overlapping = [clip for clip in clips if clip.start_s < end_s and start_s < clip.end_s]
    text, expected_text = normalize_text(text), " ".join(clip.text for clip in overlapping)
    if f" {text} " not in f" {expected_text} ":
        return "wrong_text"
    is_contained = start_s <= overlapping[0].start_s and overlapping[-1].end_s <= end_s
    if text == expected_text:
        return "correct" if is_contained else "cuts_speech"
    return "wrong_text" if is_contained else "splits_a_clip"


def score_segments(
    segments: Iterable[tuple[str, float, float]], clips: Sequence[Clip]
) -> BenchmarkResult:
    """Score segments, each of which is a text, a start and an end."""
    counts = Counter(dict.fromkeys(["correct", "wrong_text", "cuts_speech", "splits_a_clip"], 0))
    kept_word_count = 0
    for text, start_s, end_s in segments:
        counts[classify_segment(text, start_s, end_s, clips)] += 1
        kept_word_count += len(normalize_text(text).split())
    return {
        "segments": counts.total(),
        **counts,
        "percent_correct": 100 * counts["correct"] / max(counts.total(), 1),
        "percent_of_words_kept": 100 * kept_word_count / sum(len(c.text.split()) for c in clips),
    }


def write_recording(path: Path, shards: Sequence[Path], minutes: float) -> list[tuple[str, Clip]]:
    """Join the clips of `shards` into `path`, and return each one's published text and `Clip`."""
    rows = [row for shard in shards for row in pq.read_table(shard).to_pylist()]
    rng, clips = random.Random(0), []
    shuffled = itertools.chain.from_iterable(rng.sample(rows, len(rows)) for _ in itertools.count())
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16") as file:
        while (offset_s := file.frames / SAMPLE_RATE) < 60 * minutes:
            row = next(shuffled)
            file.write(samples := audio.decode_audio(row["audio"]["bytes"]))
            clips.append((row["text"], locate_speech(row["text"], samples, offset_s)))
    return clips


def time_command(*arguments: object) -> float:
    """Run `triveni` with `arguments`, and return its wall time in seconds."""
    start = time.perf_counter()
    subprocess.run(
        [TRIVENI_EXECUTABLE, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )
    return time.perf_counter() - start


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("shards", type=Path, nargs="+", help="Parquet with audio and text columns")
    parser.add_argument("--model", required=True)
    parser.add_argument(
        "--unspoken", type=Path, required=True, help="other sentences, one per line"
    )
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--plain", action="store_true", help="remove punctuation and line breaks")
    parser.add_argument("--skip-transcribe", action="store_true", help="omit the speed baseline")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        recording, transcript = Path(directory, "joined.flac"), Path(directory, "joined.txt")
        texts, clips = zip(
            *write_recording(recording, arguments.shards, arguments.minutes), strict=True
        )
        text = "\n".join(corrupt_transcript(texts, arguments.unspoken.read_text().splitlines(), 0))
        transcript.write_text(normalize_text(text) if arguments.plain else text)
        model = "--model", arguments.model
        align_s = time_command("align", recording, transcript, *model, "-o", directory)
        with Path(directory, "joined.segments.jsonl").open() as manifest:
            rows = list(map(json.loads, manifest))
        segments = ((row["text"], row["offset"], row["offset"] + row["duration"]) for row in rows)
        result = score_segments(segments, clips) | {"align_s": align_s}
        if not arguments.skip_transcribe:
            transcribe_s = time_command("transcribe", recording, *model)
            result |= {"transcribe_s": transcribe_s, "time_ratio": align_s / transcribe_s}
    print_result(arguments, result)


if __name__ == "__main__":
    main()
