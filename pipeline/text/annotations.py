"""Annotations and encoding errors in a transcript whose markup convention is not declared."""

import html
import re

from triveni.pipeline.text.markup import MARKUPS

_SOUND_TAGS = (
    "noise|background noise|music|applause|silence|pause|crosstalk|laughter"
    "|(?:laugh|cough|sigh|breath|chuckle)(?:s|ing)?"
)
_TAG = re.compile(
    r"\[[^\[\]]{0,80}\]|\{[^{}]{0,80}\}|<(?!\s)[^<>]{1,80}(?<!\s)>|\+\+\w+\+\+"
    rf"|(?i:\( ?(?:{_SOUND_TAGS}) ?\)|\*(?:{_SOUND_TAGS})\*)"
    r"|(?<!\S)(?:!SIL|!sil|%HESITATION|%hesitation)(?!\S)"
)
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*m")
_HTML_ENTITY = re.compile(r"&(?:[a-z]{2,8}|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
_UNKNOWN_WORD = re.compile(
    r"[<\[](?:unk|oov|unknown)[>\]]|\(\(\s*\)\)|(?<!\S)\?{3,}(?=\s+[^\s?])", re.IGNORECASE
)
# The first two bytes of a UTF-8 Indic or Arabic letter, or of a curly quote, read as Windows-1252.
_MOJIBAKE = re.compile("\ufffd|à[\u00a4-\u00b7]|[ØÙÚÛ][\u00a7-\u00ba]|â€")
_QUESTION_MARK_WORD = re.compile(r"(?<!\S)\?{2,}")


def remove_tags(raw_text: str) -> str:
    """Delete tags such as `[noise]` and ANSI escapes, and decode HTML entities."""
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), _ANSI_ESCAPE.sub("", raw_text))
    text = _TAG.sub(" ", text)
    return raw_text if text == raw_text else " ".join(text.split())


def has_unknown_word_marker(raw_text: str) -> bool:
    """Return whether `raw_text` marks untranscribed speech, as `<unk>` does."""
    is_unintelligible = MARKUPS["tags"].has_unintelligible_marker(raw_text)
    return is_unintelligible or bool(_UNKNOWN_WORD.search(raw_text))


def has_encoding_damage(raw_text: str, *, is_latin_script: bool) -> bool:
    """Return whether letters were decoded with the wrong code page, or saved as question marks."""
    if _MOJIBAKE.search(raw_text):
        return True
    if not (raw_text.isascii() and _QUESTION_MARK_WORD.search(raw_text)):
        return False
    return not is_latin_script or not any(map(str.isalpha, raw_text))
