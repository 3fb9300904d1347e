"""Render an alignment as JSON, subtitles, CTM or a NeMo-style manifest of segments."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from triveni.jobs.transcribe.formats import (
    SUBTITLE_FORMATS,
    render_json_line,
    render_subtitles,
    to_word_record,
)
from triveni.jobs.transcribe.inputs import AudioInput
from triveni.model.alignment.result import Alignment
from triveni.model.inference.transcript import Word
from triveni.pipeline.text.normalization import normalize_text

MANIFEST = "manifest"
SUFFIX_BY_FORMAT = {
    "json": ".json",
    "srt": ".srt",
    "vtt": ".vtt",
    "ctm": ".ctm",
    MANIFEST: ".segments.jsonl",
}
ALIGNMENT_FORMAT_VERSION = 1
_UNSPOKEN_WORD = dict.fromkeys(field.name for field in dataclasses.fields(Word))


def render_alignment(
    output_format: str, *, source: AudioInput, alignment: Alignment, speaker: str | None
) -> str:
    """Return the contents of one output file."""
    if output_format in SUBTITLE_FORMATS:
        return "".join(render_subtitles(output_format, alignment.spoken_words, alignment.duration))
    if output_format == "ctm":
        return "".join(_render_ctm(source, alignment))
    if output_format == MANIFEST:
        return "".join(_render_manifest(source, alignment, speaker))
    # With a `text` key, `import` would read this file as a manifest of the whole recording.
    record = {
        "file": source.name,
        **source.json_fields,
        "duration": alignment.duration,
        "emission_delay": alignment.emission_delay,
        "words": [
            to_word_record(word) if isinstance(word, Word) else _UNSPOKEN_WORD | {"text": word}
            for word in alignment.words
        ],
        "untranscribed": [span._asdict() for span in alignment.untranscribed],
    }
    return render_json_line(record, ALIGNMENT_FORMAT_VERSION)


def _render_ctm(source: AudioInput, alignment: Alignment) -> Iterator[str]:
    """Yield NIST CTM lines. Their fields have no spaces, and their channels count from 1."""
    recording_id = re.sub(r"\s", "_", source.relative_path.with_suffix("").as_posix())
    channel = (source.channel or 0) + 1
    for word in alignment.spoken_words:
        token = normalize_text(word.text).replace(" ", "-") or word.text.split()[0]
        times = f"{word.start:.2f} {word.end - word.start:.2f}"
        yield f"{recording_id} {channel} {times} {token} {word.confidence:.3f}\n"


def _render_manifest(
    source: AudioInput, alignment: Alignment, speaker: str | None
) -> Iterator[str]:
    optional_fields = {"speaker": speaker, "channel_selector": source.channel}
    for segment in alignment.segments:
        record = {
            "audio_filepath": str(Path(source.name).absolute()),
            "offset": segment.start,
            "duration": round(segment.end - segment.start, 3),
            "text": segment.text,
            "language": segment.language,
            "confidence": round(segment.confidence, 3),
            **{name: value for name, value in optional_fields.items() if value is not None},
        }
        yield render_json_line(record, ALIGNMENT_FORMAT_VERSION)
