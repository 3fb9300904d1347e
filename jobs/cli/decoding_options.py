"""The options that `transcribe` and `serve` share, which select a model and its `Decoding`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from triveni.model.decoding.settings import Decoding

output_option = partial(typer.Option, rich_help_panel="Output")
_decoding_option = partial(typer.Option, rich_help_panel="Decoding")

ModelOption = Annotated[str, typer.Option(help="A package, a run directory or a Hub id.")]
ModeOption = Annotated[
    str | None, output_option(help="native, mixed (English in Latin letters) or roman (Hindi too).")
]
DigitsOption = Annotated[bool, output_option("--digits", help="Write numbers as digits.")]
NormalizeOption = Annotated[
    bool, output_option("--normalize", help="Apply the normalizer that scoring uses.")
]
LanguageOption = Annotated[
    str | None,
    _decoding_option(help="The spoken language, such as hi or Hindi. Default: detected."),
]
ScriptRulesOption = Annotated[
    bool, _decoding_option(help="Restrict words to their language's script.")
]
PreferScriptOption = Annotated[
    str | None, _decoding_option(help="For Hindi or Urdu speech: devanagari or arabic.")
]
DecodeOption = Annotated[
    str | None, _decoding_option(help="greedy, beam or lm. Default: lm, if the model has one.")
]
HotwordsOption = Annotated[
    Path | None, _decoding_option(help="A file of names and phrases to favour, one per line.")
]
LmOption = Annotated[str | None, _decoding_option(help="A KenLM model, ARPA or binary.")]
UnigramsOption = Annotated[str | None, _decoding_option(help="A file of that model's words.")]
BeamOption = Annotated[int | None, _decoding_option(help="The beam width. Default: 32.")]
AlphaOption = Annotated[float | None, _decoding_option(help="The language model weight.")]
BetaOption = Annotated[float | None, _decoding_option(help="The word insertion bonus.")]


def parse_decoding_options(*, hotwords: Path | None, **options: Any) -> "Decoding":
    """Return the `Decoding` with these fields. One that is None keeps its default."""
    from triveni.jobs.transcribe.inputs import read_hotwords
    from triveni.model.decoding.settings import Decoding

    options["hotwords"] = hotwords and read_hotwords(hotwords)
    return Decoding(**{name: value for name, value in options.items() if value is not None})
