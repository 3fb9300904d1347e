"""Rule-based grapheme-to-phoneme conversion, to units named after ISO 15919.

The units are auxiliary targets and never output, so the rules favour short sequences over exact
ones: the inherent vowel is omitted and a geminate consonant is one unit.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from triveni.pipeline.text.normalization import WORD_CACHE_SIZE
from triveni.pipeline.text.scripts import ARABIC, LATIN, SCRIPTS, detect_script


class PronunciationRules:
    """Left-to-right rewrite rules. The first matching pattern applies, else the letter's own units.

    The values of both tables are space-separated units. A letter that is in neither is silent.
    """

    def __init__(self, patterns: Mapping[str, str], letters: Mapping[str, str]) -> None:
        self._pattern = re.compile("".join(f"({pattern})|" for pattern in patterns) + ".")
        self._units_by_group = [units.split() for units in patterns.values()]
        self._units_by_letter = {letter: units.split() for letter, units in letters.items()}

    def convert_word(self, word: str) -> tuple[str, ...]:
        """Return the phonetic units of `word`."""
        units: list[str] = []
        for match in self._pattern.finditer(word):
            if match.lastindex:
                units += self._units_by_group[match.lastindex - 1]
            elif match[0].isdecimal():
                units.append(str(int(match[0])))
            else:
                units += self._units_by_letter.get(match[0], ())
        return tuple(units)


def _map_letters(letters: str, units: str) -> dict[str, str]:
    return dict(zip(letters, units.split(), strict=True))


# The Brahmic blocks share one layout, so every Brahmic word is read as Devanagari.
_AS_DEVANAGARI: dict[int, str] = {
    script.blocks[0].start + offset: chr(0x0900 + offset)
    for script in SCRIPTS.values()
    if script.name not in (LATIN, ARABIC)
    for offset in (*range(0x01, 0x4E), 0x50, *range(0x60, 0x70))
} | str.maketrans(
    {
        **_map_letters("ৎৰৱ", "त् र व"),
        **_map_letters("\u0a70ੜ", "\u0902 ड\u093c"),
        **_map_letters("ୟୱ", "य व"),
        **_map_letters("ೞ", "ऴ"),
        **_map_letters("ൺൻർൽൾൿൎ\u0d02\u0d57", "ण् न् र् ल् ळ् क् र् म् \u094c"),
    }
)

_NUKTA_UNITS = _map_letters("कखगजडढफयसल", "q ḵ ġ z ṛ ṛh f ẏ ś ḷ")
_BRAHMIC = PronunciationRules(
    patterns={
        "ऱ्ऱ": "ṯ",
        "क्ष": "kṣ",
        "ज्ञ": "jñ",
        "\u0903प": "f",  # Tamil writes f as aytam and p.
        "क्(?=[कख])|ग्(?=[गघ])|च्(?=[चछ])|ज्(?=[जझ])|ट्(?=[टठ])|ड्(?=[डढ])": "",
        "त्(?=[तथ])|द्(?=[दध])|प्(?=[पफ])|ब्(?=[बभ])": "",
        "|".join(f"{letter}्(?={letter})" for letter in "ङञणनऩमयरलळवशषस"): "",
        **{f"{letter}\u093c": unit for letter, unit in _NUKTA_UNITS.items()},
    },
    letters={
        **_map_letters("अआइईउऊऋॠऌऎएऐऒओऔऍऑॲ", "a ā i ī u ū r̥ r̥̄ l̥ e ē ai o ō au ê ô ê"),
        **_map_letters("ािीुूृॄॢॆेैॊोौॅॉ", "ā i ī u ū r̥ r̥̄ l̥ e ē ai o ō au ê ô"),
        **_map_letters("\u0901\u0902\u0903", "m̐ ṁ ḥ"),
        **_map_letters("कखगघङचछजझञटठडढण", "k kh g gh ṅ c ch j jh ñ ṭ ṭh ḍ ḍh ṇ"),
        **_map_letters("तथदधनऩपफबभम", "t th d dh n ṉ p ph b bh m"),
        **_map_letters("यरऱलळऴवशषसह", "y r ṟ l ḷ ḻ v ś ṣ s h"),
        "ॐ": "ō m",
    },
)

_ASPIRATED_UNITS = _map_letters("کگچجٹڈتدپبڑ", "kh gh ch jh ṭh ḍh th dh ph bh ṛh")
# Urdu does not write short vowels, so only consonants and long vowels have units.
_URDU = PronunciationRules(
    patterns={
        **{f"{letter}ھ": unit for letter, unit in _ASPIRATED_UNITS.items()},
        "^او": "au",
        "^ای": "ē",
        "^ا": "a",
        "^و|(?<=[اآی])و|و(?=[ایے])": "v",
        "^ی|ی(?=[او])": "y",
        "(?<=..)[ہه]$": "ā",
    },
    letters={
        **_map_letters("اآأإٱ\u0670وؤیےۓۀۂں", "ā ā a i a ā ō ō ī ē ē ā ā m̐"),
        **_map_letters("بپتٹثجچحخدڈذرڑزژ", "b p t ṭ s j c h ḵ d ḍ z r ṛ z ž"),
        **_map_letters("سشصضطظعغفقکگلمن", "s ś s z t z ʿ ġ f q k g l m n"),
        **_map_letters("ہهھەۃة\u064b", "h h h h t t n"),
    },
)

_VOWEL = "[aeiouy]"
_CONSONANT = "[b-df-hj-np-tv-xz]"
_SILENT_E = f"(?=(?:{_CONSONANT}|th)(?:e[sd]?|ely|ing)$)"  # Lengthens the vowel, as in "time".

# As spoken in India: t and d are retroflex, th is dental and w is v. The vowel of "bus" is the
# inherent one and so is omitted, which gives "bus" and "बस" the same units.
_ENGLISH = PronunciationRules(
    patterns={
        "^the$": "d",
        "^one": "v n",
        "^(?:to|two)$": "ṭ ū",
        "^th(?=(?:is|at|e[mny]|e[rs]e|ose|eir|an)$)|(?<=[aeiou])th(?=er)": "d",
        "^k(?=n)|^w(?=r)|^p(?=s)|(?<=m)b$|(?<=a)l(?=[kf]s?$)|(?<=ou)l(?=d)|d(?=ge)": "",
        "|".join(f"{letter}(?={letter})" for letter in "bdfglmnprstz") + "|c(?=k|c[^eiy])": "",
        "(?<=.)(?:ti|si|ci)(?:o(?=n|us)|a(?=[ln]))|sh": "ś",
        "(?<=.)ture": "c r",
        "(?<=s)ch|ch(?=[rln])": "k",
        "t?ch": "c",
        "th": "th",
        "ph": "f",
        "wh": "v",
        "qu": "k v",
        "s?c(?=[eiy])": "s",
        "(?<=.)g(?=[eiy])|^g(?=en|y)": "j",
        "ng(?=s?$)": "ṁ g",
        "eigh": "ē",
        "igh": "ā i",
        "[ao]ugh(?=t)": "ô",
        "(?<=thr)ough": "ū",
        "(?<=[cnrt])ough|(?<=l)augh": "f",
        "(?<=[aeiou])gh": "",
        "ee|ea|ie(?=.)|(?<=c)ei|ey$": "ī",
        "oo|ou(?=ld|p|$)|ue$": "ū",
        f"ew|u{_SILENT_E}": "y ū",
        f"a[iy]|ei|a{_SILENT_E}|a(?=tion)": "ē",
        f"oa|ow$|o$|o{_SILENT_E}": "ō",
        "o[uw]": "ā u",
        "a[uw]|a(?=l[lk])": "ô",
        f"^i$|ie$|[iy]{_SILENT_E}|(?<=^.)y$": "ā i",
        "(?<=^.)e$|(?<=^.h)e$|(?<=.)y$": "ī",
        "^a$|^u": "a",
        "a(?=r|$)": "ā",
        "(?<=.)[ei](?=r)|(?<=.)e$|(?<=..[^td])e(?=d$)|(?<=..[^cghsxz])e(?=s$)": "",
        f"y(?={_VOWEL})": "y",
    },
    letters={
        **_map_letters("aeioy", "ê e i ô i"),
        **_map_letters("bcdfghjklmnpqrstvwz", "b k ḍ f g h j k l m n p k r s ṭ v v z"),
        **_map_letters("ßæøłœ", "s ê ō l ō"),
        "x": "k s",
    },
)


def has_pronunciation_rules(word: str) -> bool:
    """Return whether `word` is in a built-in script, or consists of ASCII digits."""
    return (detect_script(word) or LATIN) in SCRIPTS


def is_pronounceable(word: str) -> bool:
    """Return whether `word` has a phonetic unit or, without rules, any letter or digit."""
    if has_pronunciation_rules(word):
        return bool(phonemize_word(word))
    return any(map(str.isalnum, word))


@lru_cache(WORD_CACHE_SIZE)
def phonemize_word(word: str) -> tuple[str, ...]:
    """Return the units of a normalized word: none for isolated marks or a script without rules."""
    script = detect_script(word)
    if not has_pronunciation_rules(word) or not any(map(str.isalnum, word)):
        return ()
    if script in (LATIN, None):
        decomposed = unicodedata.normalize("NFD", word).replace("'", "")
        return _ENGLISH.convert_word(decomposed)
    if script == ARABIC:
        return _URDU.convert_word(unicodedata.normalize("NFKC", word))
    return _BRAHMIC.convert_word(word.translate(_AS_DEVANAGARI))
