"""Render a transcript in the response formats of OpenAI's transcription API."""

import json
import math
import statistics
import sys
import zlib
from collections.abc import Sequence
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from triveni.jobs.serving.parameters import ResponseOptions
from triveni.jobs.transcribe.formats import group_into_cues, render_transcript
from triveni.model.inference.transcript import Transcript, Word
from triveni.pipeline.text.scripts import LanguageTable

Record = dict[str, Any]

_SCORE_DECIMALS = 3


def render_response(
    transcript: Transcript, options: ResponseOptions, language_table: LanguageTable
) -> Response:
    if options.is_event_stream:
        return Response(_render_events(transcript), media_type="text/event-stream")
    if options.response_format == "json":
        return JSONResponse(_to_text_record(transcript) | _to_usage_record(transcript))
    if options.response_format == "verbose_json":
        granularities = options.timestamp_granularities
        return JSONResponse(_to_verbose_record(transcript, granularities, language_table))
    return PlainTextResponse(render_transcript(options.response_format, "", transcript))


def to_word_record(word: Word) -> Record:
    """`confidence` and `language` are additions to OpenAI's fields."""
    return {
        "word": word.text,
        "start": word.start,
        "end": word.end,
        "confidence": round(word.confidence, _SCORE_DECIMALS),
        "language": word.language,
    }


def _to_text_record(transcript: Transcript) -> Record:
    languages = [{"code": transcript.language}] if transcript.language else []
    return {"text": transcript.text, "languages": languages}


def _to_usage_record(transcript: Transcript) -> Record:
    return {"usage": {"type": "duration", "seconds": transcript.duration}}


def _to_verbose_record(
    transcript: Transcript, granularities: Sequence[str], language_table: LanguageTable
) -> Record:
    code = transcript.language
    record: Record = {
        "task": "transcribe",
        "language": (language_table[code].name or code).lower() if code else "",
        "duration": transcript.duration,
        "text": transcript.text,
    }
    if "word" in granularities:
        record["words"] = [to_word_record(word) for word in transcript.words]
    if "segment" in granularities:
        cues = enumerate(group_into_cues(transcript.words, transcript.duration))
        record["segments"] = [_to_segment_record(index, words) for index, (words, _) in cues]
    return record | _to_usage_record(transcript)


def _to_segment_record(index: int, words: Sequence[Word]) -> Record:
    """A segment is a subtitle cue. The client requires Whisper's fields, so some are constants."""
    text = " ".join(word.text for word in words)
    log_probs = [math.log(max(word.confidence, sys.float_info.min)) for word in words]
    compression_ratio = len(text.encode()) / len(zlib.compress(text.encode()))
    return {
        "id": index,
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "avg_logprob": round(statistics.fmean(log_probs), _SCORE_DECIMALS),
        "compression_ratio": round(compression_ratio, _SCORE_DECIMALS),
        "no_speech_prob": 0.0,
        "seek": 0,
        "temperature": 0.0,
        "tokens": [],
    }


def _render_events(transcript: Transcript) -> str:
    """Answer `stream=true` with server-sent events: the whole text is one delta."""
    events = [
        {"type": "transcript.text.delta", "delta": transcript.text},
        {"type": "transcript.text.done", **_to_text_record(transcript)},
    ]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)
