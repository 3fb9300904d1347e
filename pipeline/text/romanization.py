"""Romanize Devanagari as Hindi is usually typed. See docs/reference/output-text.md."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from triveni.pipeline.text.normalization import WORD_CACHE_SIZE
from triveni.pipeline.text.scripts import APOSTROPHE, SCRIPTS


def _parse_table(pairs: str) -> dict[str, str]:
    """Parse whitespace-separated pairs of a Devanagari spelling and its Latin spelling."""
    return dict(re.findall(r"([^\sa-z]+) ([a-z]+)", unicodedata.normalize("NFD", pairs)))


_CONSONANTS = _parse_table("""
    क k  ख kh  ग g  घ gh  ङ n  च ch  छ chh  ज j  झ jh  ञ n  ट t  ठ th  ड d  ढ dh  ण n
    त t  थ th  द d  ध dh  न n  प p  फ ph  ब b  भ bh  म m  य y  र r  ल l  ळ l  व w
    श sh  ष sh  स s  ह h  क़ q  ज़ z  झ़ zh  फ़ f  ॸ d  ॹ zh  ॺ y  ॻ g  ॼ j  ॾ d  ॿ b
""")
_VOWELS = _parse_table("""
    अ a  आ aa  इ i  ई ee  उ u  ऊ oo  ऋ ri  ॠ ri  ऌ li  ॡ li  ए e  ऐ ai  ओ o  औ au
    ऍ e  ऎ e  ऑ o  ऒ o  ॲ a  ॐ om  ऄ a  ॳ o  ॴ o  ॵ au  ॶ u  ॷ u
""")
_VOWEL_SIGNS = _parse_table("""
    ा aa  ि i  ी ee  ु u  ू oo  ृ ri  ॄ ri  ॢ li  ॣ li  े e  ै ai  ो o  ौ au  ॅ e  ॆ e  ॉ o  ॊ o
""")
_SHORT_VOWELS = {"aa": "a", "ee": "i", "oo": "u"}
_IRREGULAR = _parse_table("""
    वह woh  वो wo  नहीं nahi  हूं hoon  हां haan  मां maa  यूं yoon  क्योंकि kyunki  उन्हें unhe
    इन्हें inhe  जिन्हें jinhe  तुम्हें tumhe  हम hum  गई gayi  गईं gayin  नई nayi  आई aayi  आईं aayin
    चाय chai  दीदी didi  बहन behen  रुपये rupaye  रुपया rupaya  कृपया kripya  जनता janta
    जिंदगी zindagi  ज़िंदगी zindagi  छः chhah  छह chhah  सिंह singh  स्कूल school  डॉक्टर doctor
    दोनों dono  तीनों teeno  क्यों kyun  मुंह muh  महंगा mehnga  महंगी mehngi  महंगे mehnge
""")

_VIRAMA, _NUKTA, _ANUSVARA, _VISARGA = "\u094d", "\u093c", "\u0902", "\u0903"
_NASALS = str.maketrans("\u0900\u0901", 2 * _ANUSVARA, APOSTROPHE)
_WORD = re.compile(f"[{SCRIPTS['devanagari'].char_class}{APOSTROPHE}]+")
_LETTER = re.compile(f".{_NUKTA}?")
_SPELLINGS = {
    "(?<=.)chh": "ch",  # kuch
    "chch": "cch",  # accha
    "w(?![aou])": "v",  # vichaar
    "a?anv$": "aon",  # gaon
}


@dataclass
class _Syllable:
    consonants: list[str]
    vowel: str
    """Empty once the inherent vowel has been deleted."""
    is_inherent: bool = False
    is_nasal: bool = False


def romanize_text(text: str) -> str:
    """Romanize the Devanagari of a normalized text. A word of isolated marks becomes empty."""
    return _WORD.sub(lambda word: _romanize_word(word[0]), text)


@lru_cache(WORD_CACHE_SIZE)
def _romanize_word(word: str) -> str:
    word = unicodedata.normalize("NFD", word).translate(_NASALS)
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    syllables = _split_syllables(word.replace("ज्ञ", "ग्य"))
    _drop_schwas(syllables)
    latin = "".join(
        "".join(s.consonants) + _romanize_vowel(syllables, i) + _romanize_nasal(syllables, i)
        for i, s in enumerate(syllables)
    )
    for pattern, replacement in _SPELLINGS.items():
        latin = re.sub(pattern, replacement, latin)
    return latin


def _split_syllables(word: str) -> list[_Syllable]:
    syllables: list[_Syllable] = []
    last = _Syllable([], "a")
    for letter in _LETTER.findall(word):
        base = letter[0]
        if consonant := _CONSONANTS.get(letter) or _CONSONANTS.get(base):
            cluster = [] if last.vowel else syllables.pop().consonants
            syllables.append(last := _Syllable([*cluster, consonant], "a", is_inherent=True))
        elif base in _VOWEL_SIGNS and last.is_inherent:
            last.vowel, last.is_inherent = _VOWEL_SIGNS[base], False
        elif vowel := _VOWELS.get(base) or _VOWEL_SIGNS.get(base):
            syllables.append(last := _Syllable([], vowel))
        elif base == _VIRAMA and last.is_inherent:
            last.vowel, last.is_inherent = "", False
        elif base == _ANUSVARA:
            last.is_nasal, last.is_inherent = True, False
        elif base == _VISARGA and word.endswith(base):
            syllables.append(last := _Syllable(["h"], ""))
        elif base.isdecimal():
            syllables.append(last := _Syllable([], str(int(base))))
    return syllables


def _drop_schwas(syllables: list[_Syllable]) -> None:
    """Delete the word-final schwa, then from right to left each schwa in the context VC_CV."""
    for index in range(len(syllables) - 1, 0, -1):
        previous, current, *after = syllables[index - 1 : index + 2]
        is_single = len(current.consonants) == 1
        if after:
            is_silent = is_single and len(after[0].consonants) == 1 and bool(after[0].vowel)
        elif is_single:
            is_silent = current.consonants != ["y"] or previous.vowel not in ("i", "ee")
        else:
            is_silent = current.consonants[-1:] not in (["y"], ["r"], ["w"])
        if current.is_inherent and is_silent:
            current.vowel = ""


def _romanize_vowel(syllables: list[_Syllable], index: int) -> str:
    current, rest = syllables[index], syllables[index + 1 :]
    vowel = current.vowel
    if vowel in _SHORT_VOWELS and not _is_vowel_doubled(current, rest, is_first=index == 0):
        vowel = _SHORT_VOWELS[vowel]
    elif vowel == "a" and not index and rest and rest[0].consonants == ["h"] and not rest[0].vowel:
        vowel = "e"
    elif vowel == "e":
        is_hiatus = index and not current.consonants
        has_glide = is_hiatus and syllables[index - 1].vowel in ("a", "aa", "i", "ee")
        vowel = "y" * has_glide + ("ei" if current.is_nasal and not rest else "e")
    return vowel


def _romanize_nasal(syllables: list[_Syllable], index: int) -> str:
    current = syllables[index]
    following = "".join(syllables[index + 1].consonants)[:1] if syllables[index + 1 :] else ""
    if not current.is_nasal or (following in ("n", "m") and current.vowel != "a"):
        return ""
    return "m" if following in ("p", "b", "m") and current.vowel in ("a", "i", "u", "e") else "n"


def _is_vowel_doubled(current: _Syllable, rest: list[_Syllable], *, is_first: bool) -> bool:
    """Return whether a long vowel is doubled, which writers do only where it is stressed."""
    if is_first and not current.consonants:
        return current.vowel == "aa"
    if not rest or not rest[0].consonants:
        return False
    following, is_last = rest[0], len(rest) == 1
    if not following.vowel:
        return is_last or (is_first and following.consonants != ["h"])
    is_plural = is_last and following.is_nasal and following.vowel in ("e", "o")
    return is_plural or (is_first and current.vowel != "aa")
