"""Generate Parquet shards for `synthetic://SYNTHESIZER/KIND/SPLIT`, such as `espeak/hi+en/test`.

The test split shares no sentence or speaker with the train split. `noise/none` has no speech.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.errors import InputError, format_suggestion
from triveni.jobs.synthetic import noise, synthesizers
from triveni.jobs.synthetic.sentences import SENTENCE_KINDS, generate_sentences
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.source_errors import RunTasksFn
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.storage.store import Store

SYNTHETIC_SCHEME = "synthetic://"
SPEAKERS_BY_SPLIT = {"train": range(10), "test": range(10, 12)}

SyntheticClips = Iterator[tuple[Samples, str, str]]
"""The samples, text and speaker of each row."""


@dataclass(frozen=True)
class SynthesizerSpec:
    """A `synthesize(text, language, speaker)` function, and the size of each split."""

    synthesize: Callable[[str, str, int], Samples]
    train_row_count: int
    test_row_count: int


SYNTHESIZERS = {
    "espeak": SynthesizerSpec(synthesizers.synthesize_espeak, 500, 30),
    "tones": SynthesizerSpec(synthesizers.synthesize_tones, 40, 6),
}


def _generate_speech(spec: SynthesizerSpec, kind: str, split: str) -> SyntheticClips:
    texts = generate_sentences(kind, spec.train_row_count + spec.test_row_count, 0)
    texts = texts[: spec.train_row_count] if split == "train" else texts[spec.train_row_count :]
    language = kind.partition("+")[0]
    for index, text in enumerate(texts):
        speaker = SPEAKERS_BY_SPLIT[split][index % len(SPEAKERS_BY_SPLIT[split])]
        yield spec.synthesize(text, language, speaker), text, f"{language}-{speaker}"


def _generate_non_speech(split: str) -> SyntheticClips:
    for index in range(noise.CLIP_COUNT_BY_SPLIT[split]):
        yield noise.generate_noise_clip(split, index), "", f"noise-{split}-{index}"


CLIP_GENERATORS_BY_URL: dict[str, Callable[[], SyntheticClips]] = {
    **{
        f"{SYNTHETIC_SCHEME}{name}/{kind}/{split}": partial(_generate_speech, spec, kind, split)
        for name, spec in SYNTHESIZERS.items()
        for kind in SENTENCE_KINDS
        for split in SPEAKERS_BY_SPLIT
    },
    **{
        f"{SYNTHETIC_SCHEME}noise/{NON_SPEECH}/{split}": partial(_generate_non_speech, split)
        for split in noise.CLIP_COUNT_BY_SPLIT
    },
}


def generate_shards(
    patterns: Sequence[str], output_directory: Store, run_tasks: RunTasksFn
) -> dict[str, str]:
    """Write the missing shards, and return the file path of each `synthetic://` pattern."""
    files = {}
    for url in (pattern for pattern in patterns if pattern.startswith(SYNTHETIC_SCHEME)):
        if url not in CLIP_GENERATORS_BY_URL:
            raise InputError(f"There is no {url}. {format_suggestion(url, CLIP_GENERATORS_BY_URL)}")
        files[url] = output_directory / f"{url.removeprefix(SYNTHETIC_SCHEME)}.parquet"
    missing = [
        partial(_write_shard, CLIP_GENERATORS_BY_URL[url], file)
        for url, file in files.items()
        if not file.exists()
    ]
    run_tasks("Making synthetic speech", missing)
    return {url: file.url for url, file in files.items()}


def _write_shard(generate_clips: Callable[[], SyntheticClips], file: Store) -> None:
    rows = [
        {
            "audio": {"bytes": audio.encode_flac(samples), "path": f"{index}.flac"},
            "text": text,
            "speaker_id": speaker,
            "duration": len(samples) / SAMPLE_RATE,
        }
        for index, (samples, text, speaker) in enumerate(generate_clips())
    ]
    with file.open_atomic_writer() as output:
        pq.write_table(pa.Table.from_pylist(rows), output, row_group_size=100)
