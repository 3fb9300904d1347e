"""Language and script tables, and script detection for words."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from triveni.errors import InputError, format_suggestion
from triveni.pipeline.text.unicode_scripts import UNSPACED_SCRIPTS, load_script_ranges

ENGLISH = "en"
NON_SPEECH = "none"  # The language code of rows without speech.
CODE_MIXED = "cs"  # The mixture key of the streams of code-mixed rows.

LATIN = "latin"
ARABIC = "arabic"
FOREIGN = "foreign"  # Letters that scripts share, and those beyond a built-in script's blocks.

APOSTROPHE = "\u02bc"  # Unicode's letter for it, as in Assamese হʼল and Bodo बरʼ.
ZERO_WIDTH_JOINER = "\u200d"


@dataclass(frozen=True)
class Script:
    """A writing system, and the alphabet of its tokenizer."""

    name: str
    blocks: tuple[range, ...]
    """The code points that count as this script."""
    letter_subset: str = ""
    """The characters of the supported languages, where the blocks also cover many others."""
    extra_characters: str = ""
    """Characters of no script that are allowed in a word after its first letter."""

    @property
    def alphabet(self) -> str:
        """Every character that this script's tokenizer can encode."""
        return self.letters + self.extra_characters

    @cached_property
    def letters(self) -> str:
        """The letters, marks and digits, in code point order."""
        if self.letter_subset:
            return "".join(sorted(self.letter_subset))
        return "".join(
            char
            for block in self.blocks
            for char in map(chr, block)
            if unicodedata.category(char)[0] in "LMN"
            and unicodedata.normalize("NFC", char.lower()) == char
        )

    @property
    def char_class(self) -> str:
        """The blocks as the content of a regular expression character class."""
        return "".join(f"{chr(block[0])}-{chr(block[-1])}" for block in self.blocks)


def _make_range(first: int, last: int) -> range:
    return range(first, last + 1)


def _join_characters(*spans: range) -> str:
    return "".join(chr(code_point) for span in spans for code_point in span)


def _make_brahmic_script(name: str, start: int, extra_characters: str = "") -> Script:
    return Script(name, (range(start, start + 0x80),), extra_characters=extra_characters)


_LATIN = Script(
    LATIN,
    blocks=(
        _make_range(ord("A"), ord("Z")),
        _make_range(ord("a"), ord("z")),
        _make_range(0x00C0, 0x024F),
        _make_range(0x1E00, 0x1EFF),
    ),
    letter_subset="abcdefghijklmnopqrstuvwxyz'0123456789ßàáâãäåæçèéêëìíîïñòóôõöøùúûüýāćčīłœšūž",
)
_ARABIC = Script(
    ARABIC,
    blocks=(
        _make_range(0x0600, 0x06FF),
        _make_range(0x0750, 0x077F),
        _make_range(0xFB50, 0xFDFF),
        _make_range(0xFE70, 0xFEFC),
    ),
    letter_subset=_join_characters(
        _make_range(0x0610, 0x0614),  # Honorific signs.
        _make_range(0x0621, 0x063A),  # Hamza to ghain.
        _make_range(
            0x0640, 0x0642
        ),  # Tatweel, feh and qaf. Arabic kaf and yeh are normalized away.
        _make_range(0x0644, 0x0648),  # Lam to waw.
        _make_range(0x064B, 0x0658),  # Short vowels and other marks.
        _make_range(0x0660, 0x0669),  # Arabic digits.
        _make_range(0x0670, 0x0671),  # Superscript alef and alef wasla.
        _make_range(0x06F0, 0x06F9),  # Urdu digits.
    )
    + "ٴٹپچڈڑژکگںھۀہۂۃیےۓە",
)

SCRIPTS: dict[str, Script] = {
    script.name: script
    for script in (
        _LATIN,
        _make_brahmic_script("devanagari", 0x0900, APOSTROPHE),
        _make_brahmic_script("bengali", 0x0980, APOSTROPHE),
        _make_brahmic_script("gurmukhi", 0x0A00),
        _make_brahmic_script("gujarati", 0x0A80),
        _make_brahmic_script("odia", 0x0B00),
        _make_brahmic_script("tamil", 0x0B80),
        _make_brahmic_script("telugu", 0x0C00),
        _make_brahmic_script("kannada", 0x0C80),
        _make_brahmic_script("malayalam", 0x0D00),
        _ARABIC,
    )
}
"""The built-in scripts, which have pronunciation rules."""
_SCRIPT_ALIASES = {"oriya": "odia"}


@cache
def get_script(name: str) -> Script:
    """Return a built-in or other Unicode script. `Ol Chiki` and `ol_chiki` are equivalent."""
    key = "_".join(name.casefold().replace("-", " ").split())
    if script := SCRIPTS.get(_SCRIPT_ALIASES.get(key, key)):
        return script
    if key not in (ranges := load_script_ranges()):
        raise InputError(f"Unknown script {name!r}. {format_suggestion(key, {*SCRIPTS, *ranges})}")
    if key in UNSPACED_SCRIPTS.split():
        raise InputError(
            f"The {key} script puts no spaces between words, which the tokenizer, the decoder and "
            "the scores all need. Only a spelling of the language in another script can be added."
        )
    extra_characters = APOSTROPHE + ZERO_WIDTH_JOINER * (key == "sinhala")
    if not (script := Script(key, ranges[key], extra_characters=extra_characters)).letters:
        raise InputError(f"Python's Unicode database has no {key} letters. Use a newer Python.")
    return script


@dataclass(frozen=True, kw_only=True)
class Language:
    """A language that a model can transcribe."""

    name: str = ""
    """Display name, such as `Santali`. It is also accepted wherever the language code is."""
    script: str
    """Unicode script of its transcripts, such as `devanagari` or `ol_chiki`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "script", get_script(self.script).name)


LanguageTable = Mapping[str, Language]
"""Languages by code."""

LANGUAGES: LanguageTable = {
    "hi": Language(name="Hindi", script="devanagari"),
    "mr": Language(name="Marathi", script="devanagari"),
    "bn": Language(name="Bengali", script="bengali"),
    "pa": Language(name="Punjabi", script="gurmukhi"),
    "gu": Language(name="Gujarati", script="gujarati"),
    "or": Language(name="Odia", script="odia"),
    "ur": Language(name="Urdu", script=ARABIC),
    "ta": Language(name="Tamil", script="tamil"),
    "te": Language(name="Telugu", script="telugu"),
    "kn": Language(name="Kannada", script="kannada"),
    "ml": Language(name="Malayalam", script="malayalam"),
    ENGLISH: Language(name="English", script=LATIN),
}
"""The built-in languages. A recipe or a model passes any others as `known_languages`."""

_LANGUAGE_ALIASES = {
    "hi": "hin हिन्दी हिंदी",
    "mr": "mar मराठी",
    "bn": "ben bangla বাংলা",
    "pa": "pan panjabi ਪੰਜਾਬੀ",
    "gu": "guj ગુજરાતી",
    "or": "ori ory od oriya odiya ଓଡ଼ିଆ",
    "ur": "urd اردو",
    "ta": "tam தமிழ்",
    "te": "tel తెలుగు",
    "kn": "kan ಕನ್ನಡ",
    "ml": "mal മലയാളം",
    ENGLISH: "eng",
}
_REGION_OR_SCRIPT = re.compile(r"([-_][a-z]{2,4}){1,2}$| ?\([a-z ]{1,30}\)$")


def resolve_language_code(
    name: str, known_languages: LanguageTable = LANGUAGES, error_hint: str = ""
) -> str:
    """Return the code for a case-insensitive language name, or a tag such as `hin` or `hi-IN`."""
    if (normalized := _normalize_name(name)) == NON_SPEECH:
        return normalized
    for code, language in known_languages.items():
        aliases = _LANGUAGE_ALIASES.get(code, "").split()
        if normalized in (code, _normalize_name(language.name or code), *aliases):
            return code
    names = [language.name or code for code, language in known_languages.items()]
    if len(normalized) <= 3:
        hint = format_suggestion(normalized, known_languages)
    else:
        hint = format_suggestion(normalized.capitalize(), names)
    raise InputError(f"Unknown language {name!r}. {hint} {error_hint}".rstrip())


def _normalize_name(name: str) -> str:
    return _REGION_OR_SCRIPT.sub("", unicodedata.normalize("NFKC", name).strip().casefold())


def to_language_table(languages: Sequence[str] | LanguageTable) -> LanguageTable:
    """Look up a sequence of built-in language codes. A table is returned unchanged."""
    return languages if isinstance(languages, Mapping) else {c: LANGUAGES[c] for c in languages}


def detect_script(word: str) -> str | None:
    """Return a normalized word's script name, `FOREIGN`, or None for ASCII digits."""
    letters = word.lstrip("0123456789'")
    return _detect_char_script(letters[0]) if letters else None


def get_language_script(code: str, known_languages: LanguageTable = LANGUAGES) -> str:
    """Return the script name of the language `code`, or raise `InputError` if it is unknown."""
    if code not in known_languages:
        raise InputError(f"Unknown language {code!r}. {format_suggestion(code, known_languages)}")
    return known_languages[code].script


@cache
def _detect_char_script(char: str) -> str:
    for script in SCRIPTS.values():
        if any(ord(char) in block for block in script.blocks):
            return script.name
    for name, blocks in load_script_ranges().items():
        if name not in SCRIPTS and any(ord(char) in block for block in blocks):
            return name
    return FOREIGN
