"""Render a transcript as text, JSON or subtitles (SRT and WebVTT)."""

import dataclasses
import html
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from triveni.errors import InputError, format_suggestion
from triveni.model.inference.transcript import Transcript, Word

SUFFIX_BY_FORMAT = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt"}
SUBTITLE_FORMATS = ("srt", "vtt")
JSON_FORMAT_VERSION = 1
RTF_DECIMALS = 5
_SRT_BRACKET_MAP = str.maketrans("<>{}", "‹›()")

MAX_CUE_CHARS = 42
MAX_CUE_SECONDS = 6.0
MAX_CUE_GAP_SECONDS = 0.8
CUE_END_PADDING_SECONDS = 0.5
"""How long a cue lasts after its last word, unless the next cue or the audio's end is earlier."""


def parse_formats(
    names: Iterable[str], known_formats: Collection[str] = SUFFIX_BY_FORMAT
) -> list[str]:
    """Resolve `--format` values, including `txt` and `all`, to distinct formats.

    The default is the first of `known_formats`.
    """
    choices = {name: [name] for name in known_formats} | {"all": list(known_formats)}
    if "text" in choices:
        choices["txt"] = ["text"]
    formats: list[str] = []
    for name in names:
        if name not in choices:
            raise InputError(f"There is no format {name!r}. {format_suggestion(name, choices)}")
        formats += choices[name]
    return list(dict.fromkeys(formats)) or choices["all"][:1]


def render_transcript(
    output_format: str,
    file_name: str,
    transcript: Transcript,
    json_fields: Mapping[str, object] | None = None,
) -> str:
    """Return the contents of one output file. `json_fields` are additional keys for JSON."""
    if output_format in SUBTITLE_FORMATS:
        return "".join(render_subtitles(output_format, transcript.words, transcript.duration))
    if output_format == "text":
        return f"{transcript.text}\n"
    return render_json_line(
        {
            "file": file_name,
            **(json_fields or {}),
            "text": transcript.text,
            "language": transcript.language,
            "duration": transcript.duration,
            "rtf": transcript.rtf and round(transcript.rtf, RTF_DECIMALS),
            "words": [to_word_record(word) for word in transcript.words],
            "spans": [dataclasses.asdict(span) for span in transcript.spans],
        }
    )


def render_tsv_row(input_id: str, transcript: Transcript, *, show_rtf: bool) -> str:
    """Return a line for standard output: the input's id, its text, and optionally its RTF."""
    rtf = "" if transcript.rtf is None else f"{transcript.rtf:.{RTF_DECIMALS}f}"
    return "\t".join([input_id, transcript.text, *[rtf] * show_rtf]) + "\n"


def render_live_transcript(output_format: str, words: Iterable[Word]) -> Iterator[str]:
    """Yield the output incrementally, as `words` arrive."""
    if output_format in SUBTITLE_FORMATS:
        yield from render_subtitles(output_format, words)
    elif output_format == "json":
        yield from (render_json_line(to_word_record(word)) for word in words)
    else:
        yield from (" " * bool(index) + word.text for index, word in enumerate(words))
        yield "\n"


def to_word_record(word: Word) -> dict[str, Any]:
    """Return the JSON object of `word`."""
    return dataclasses.asdict(word) | {"confidence": round(word.confidence, 3)}


def render_json_line(record: dict[str, Any], format_version: int = JSON_FORMAT_VERSION) -> str:
    """Return `record` and its `format` key as one line."""
    return json.dumps(record | {"format": format_version}, ensure_ascii=False) + "\n"


def render_subtitles(
    output_format: str, words: Iterable[Word], duration: float = math.inf
) -> Iterator[str]:
    """Yield an SRT or WebVTT file, cue by cue."""
    is_vtt = output_format == "vtt"
    if is_vtt:
        yield "WEBVTT\n\n"
    for number, (cue, max_end) in enumerate(group_into_cues(words, duration), start=1):
        times = cue[0].start, min(cue[-1].end + CUE_END_PADDING_SECONDS, max_end)
        timing = " --> ".join(_format_timestamp(time, "." if is_vtt else ",") for time in times)
        text = " ".join(word.text for word in cue)
        # SRT has no escapes, so replace brackets with characters that are not markup.
        text = html.escape(text, quote=False) if is_vtt else text.translate(_SRT_BRACKET_MAP)
        yield f"{number}\n{timing}\n{text}\n\n"


def group_into_cues(words: Iterable[Word], duration: float) -> Iterator[tuple[list[Word], float]]:
    """Yield the words of each cue, and its latest possible end time."""
    cue: list[Word] = []
    for word in words:
        if cue and (
            word.start - cue[-1].end > MAX_CUE_GAP_SECONDS
            or word.end - cue[0].start > MAX_CUE_SECONDS
            or sum(len(previous.text) + 1 for previous in cue) + len(word.text) > MAX_CUE_CHARS
        ):
            yield cue, word.start
            cue = []
        cue.append(word)
    if cue:
        yield cue, duration


def _format_timestamp(seconds: float, separator: str) -> str:
    minutes, millis = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{millis // 1000:02}{separator}{millis % 1000:03}"
