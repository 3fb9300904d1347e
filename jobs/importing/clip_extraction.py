"""Extract the clips of a recording. It is decoded once, with only one segment in memory."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.manifests.entries import TRAIN, ManifestEntry
from triveni.pipeline.settings import DataSettings

MAX_TRAINING_CLIP_S = 60
MAX_HELD_OUT_CLIP_S = 600
MAX_PASSTHROUGH_BYTES = 16 << 20
MAX_SEGMENT_OVERRUN_S = 0.5
"""How far a segment may extend beyond the end of its recording."""
DURATION_TOLERANCE_S = 0.05

EncodedClip = tuple[ManifestEntry, bytes, str]
"""An entry, its encoded audio and the file suffix of that encoding."""


def extract_clips(entries: Sequence[ManifestEntry]) -> Iterator[EncodedClip]:
    """Yield the clips of `entries`, which share one file and channel.

    Each entry gets its `duration_s`, or is marked as dropped and is not yielded.
    """
    first_entry = entries[0]
    path = Path(first_entry.resolved_audio_path)
    if len(entries) == 1 and (audio_bytes := _read_passthrough_bytes(path, first_entry)):
        if not first_entry.drop_reason:
            yield first_entry, audio_bytes, path.suffix
        return
    try:
        with contextlib.closing(audio.stream_audio(path, channel=first_entry.channel)) as blocks:
            for entry, samples in _slice_segments(blocks, entries):
                _set_duration(entry, len(samples))
                if not entry.drop_reason:
                    yield entry, audio.encode_flac(samples), ".flac"
    except (InputError, OSError) as error:
        for entry in (entry for entry in entries if not entry.duration_s):
            entry.mark_dropped("undecodable", str(error))


def _read_passthrough_bytes(path: Path, entry: ManifestEntry) -> bytes | None:
    """Return the file's bytes if `entry` spans the whole file and the loader can decode it."""
    with contextlib.suppress(InputError, OSError):
        is_partial = entry.start_s or entry.channel is not None
        if is_partial or path.stat().st_size > MAX_PASSTHROUGH_BYTES:
            return None
        audio_bytes = path.read_bytes()
        sample_count = len(audio.decode_audio(audio_bytes, max_seconds=_get_max_duration_s(entry)))
        if (entry.end_s or np.inf) > sample_count / SAMPLE_RATE - DURATION_TOLERANCE_S:
            _set_duration(entry, sample_count)
            return audio_bytes
    return None


def _slice_segments(
    blocks: Iterator[Samples], entries: Sequence[ManifestEntry]
) -> Iterator[tuple[ManifestEntry, Samples]]:
    """Yield each entry's samples, truncated to one sample more than its maximum duration."""
    buffer, position = np.zeros(0, np.int16), 0  # `buffer` ends at `position`.
    for entry in sorted(entries, key=lambda entry: entry.start_s or 0):
        start = round((entry.start_s or 0) * SAMPLE_RATE)
        stop = start + _get_max_duration_s(entry) * SAMPLE_RATE + 1
        if entry.end_s is not None:
            stop = min(stop, round(entry.end_s * SAMPLE_RATE))
        parts = [buffer]
        while position < stop and (block := next(blocks, None)) is not None:
            if position <= start:
                parts.clear()
            parts.append(block)
            position += len(block)
        buffer = np.concatenate(parts) if len(parts) > 1 else parts[0]
        buffer = buffer[len(buffer) - max(position - start, 0) :]
        yield entry, buffer[: stop - start]


def _set_duration(entry: ManifestEntry, sample_count: int) -> None:
    """Set `entry.duration_s`, and drop the entry if that is out of range."""
    entry.duration_s = duration_s = sample_count / SAMPLE_RATE
    expected_s = entry.end_s - (entry.start_s or 0) if entry.end_s else 0
    if duration_s > (max_s := _get_max_duration_s(entry)):
        entry.mark_dropped("too_long", f"its duration exceeds {max_s} s. Split it into segments")
    elif not duration_s or expected_s > duration_s + MAX_SEGMENT_OVERRUN_S:
        entry.mark_dropped("past_the_end", "it ends after its recording. Times are in seconds")
    elif entry.split == TRAIN and duration_s < DataSettings.min_seconds:
        entry.mark_dropped("too_short", f"its duration is below {DataSettings.min_seconds} s")


def _get_max_duration_s(entry: ManifestEntry) -> int:
    return MAX_TRAINING_CLIP_S if entry.split == TRAIN else MAX_HELD_OUT_CLIP_S
