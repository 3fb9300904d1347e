"""Parse the parameters of OpenAI's transcription API, from a form or a query string.

Parameters that do not apply to this model, such as `model` and `temperature`, are ignored.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.datastructures import ImmutableMultiDict

from triveni.errors import InputError
from triveni.jobs.serving.errors import InvalidParameterError
from triveni.model.decoding.settings import GREEDY, MAX_HOTWORDS, split_hotwords
from triveni.model.inference.recogniser import Recogniser

RESPONSE_FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
TIMESTAMP_GRANULARITIES = ("word", "segment")
MAX_PARAMETER_CHARS = 20_000
"""The remainder of a longer value is ignored, because a long `prompt` must not be an error."""

Parameters = ImmutableMultiDict[str, Any]


class ResponseOptions(NamedTuple):
    response_format: str
    timestamp_granularities: list[str]
    is_event_stream: bool


def parse_response_options(parameters: Parameters) -> ResponseOptions:
    formats = _get_choices(parameters, "response_format", RESPONSE_FORMATS) or ["json"]
    granularities = _get_choices(parameters, "timestamp_granularities", TIMESTAMP_GRANULARITIES)
    if granularities and formats[-1] != "verbose_json":
        message = "timestamp_granularities requires response_format=verbose_json."
        raise InvalidParameterError("timestamp_granularities", message)
    is_event_stream = "true" in _get_choices(parameters, "stream", ("true", "false"))
    return ResponseOptions(formats[-1], granularities or ["segment"], is_event_stream)


def configure_recogniser(recogniser: Recogniser, parameters: Parameters) -> Recogniser:
    """Return a recogniser with the request's language, and its hot words added to the server's."""
    decoding = recogniser.decoding
    languages = _get_values(parameters, "language") or _get_values(parameters, "languages")
    if len(languages) == 1:  # Among several candidates, the model detects the language.
        decoding = dataclasses.replace(
            decoding, language=languages[0], script_rules=True, prefer_script=None
        )
    prompt = "\n".join([*_get_values(parameters, "keywords"), *_get_values(parameters, "prompt")])
    if decoding.decode != GREEDY and (hotwords := split_hotwords(prompt[:MAX_PARAMETER_CHARS])):
        decoding = dataclasses.replace(
            decoding, hotwords=(*hotwords, *decoding.hotwords)[:MAX_HOTWORDS]
        )
    try:
        return recogniser.with_decoding(decoding)
    except InputError as error:
        raise InvalidParameterError("language", str(error).replace("--", "")) from None


def _get_values(parameters: Parameters, name: str) -> list[str]:
    """Return the non-empty text values of `name`. OpenAI's clients send a list as `name[]`."""
    values = [*parameters.getlist(name), *parameters.getlist(f"{name}[]")]
    return [value[:MAX_PARAMETER_CHARS] for value in values if value and isinstance(value, str)]


def _get_choices(parameters: Parameters, name: str, choices: Sequence[str]) -> list[str]:
    values = [value.lower() for value in _get_values(parameters, name)]
    for value in values:
        if value not in choices:
            message = f"{name} must be one of {', '.join(choices)}, not {value!r}."
            raise InvalidParameterError(name, message)
    return values
