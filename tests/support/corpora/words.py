"""Model-written phrases of the form "today see the house", short enough for a second of audio."""

from typing import NamedTuple


class LanguageWords(NamedTuple):
    """A language's English name, and its translation of each word of the phrases."""

    name: str
    today: str
    tomorrow: str
    house: str
    tree: str
    village: str
    see: str
    ticket: str
    hotel: str
    camera: str
    zebra: str

    @property
    def directory_name(self):
        return self.name.lower()


_TABLE = """
    hi Hindi आज कल घर पेड़ गाँव देखो टिकट होटल कैमरा जेबरा
    bn Bengali আজ কাল বাড়ি গাছ গ্রাম দেখো টিকিট হোটেল ক্যামেরা জেব্রা
    te Telugu నేడు రేపు ఇల్లు చెట్టు ఊరు చూడు టికెట్ హోటల్ కెమెరా జీబ్రా
    kn Kannada ಇಂದು ನಾಳೆ ಮನೆ ಮರ ಊರು ನೋಡು ಟಿಕೆಟ್ ಹೋಟೆಲ್ ಕ್ಯಾಮೆರಾ ಜೀಬ್ರಾ
    mr Marathi आज उद्या घर झाड गाव पहा तिकीट हॉटेल कॅमेरा झेब्रा
    or Odia ଆଜି କାଲି ଘର ଗଛ ଗାଁ ଦେଖ ଟିକେଟ ହୋଟେଲ କ୍ୟାମେରା ଜେବ୍ରା
    ml Malayalam ഇന്ന് നാളെ വീട് മരം ഗ്രാമം കാണൂ ടിക്കറ്റ് ഹോട്ടൽ ക്യാമറ സീബ്ര
    ta Tamil இன்று நாளை வீடு மரம் ஊர் பார் டிக்கெட் ஹோட்டல் கேமரா ஜீப்ரா
    pa Punjabi ਅੱਜ ਭਲਕੇ ਘਰ ਰੁੱਖ ਪਿੰਡ ਵੇਖੋ ਟਿਕਟ ਹੋਟਲ ਕੈਮਰਾ ਜੈਬਰਾ
    gu Gujarati આજે કાલે ઘર ઝાડ ગામ જુઓ ટિકિટ હોટેલ કેમેરા ઝેબ્રા
    ur Urdu آج کل گھر درخت گاؤں دیکھو ٹکٹ ہوٹل کیمرا زیبرا
    en English today tomorrow house tree village see ticket hotel camera zebra
"""
WORDS_BY_LANGUAGE = {
    code: LanguageWords(*rest) for code, *rest in map(str.split, _TABLE.strip().splitlines())
}
INDIC_LANGUAGE_CODES = [code for code in WORDS_BY_LANGUAGE if code != "en"]

MARKER_WORDS = {code: words.zebra for code, words in WORDS_BY_LANGUAGE.items()}
"""By language, a word that occurs only in evaluation speakers' transcripts."""
LOANWORDS = {
    code: {WORDS_BY_LANGUAGE[code].ticket: "ticket", WORDS_BY_LANGUAGE[code].hotel: "hotel"}
    for code in INDIC_LANGUAGE_CODES
}
"""By language, the expected loanword lexicon of IndicVoices' usable rows."""
HELD_OUT_LOANWORDS = {code: WORDS_BY_LANGUAGE[code].camera for code in INDIC_LANGUAGE_CODES}
"""By language, a loanword that only evaluation speakers gloss, often enough to enter a lexicon."""

_SENTENCE_ENDS = {"hi": "।", "bn": "।", "or": "।", "pa": "।", "ur": "۔"}


def make_phrase(clip, loanword_template="{native}"):
    """Return the transcript of `clip`.

    In an Indian language, every second clip has a loanword. It is formatted by `loanword_template`,
    whose fields are `native`, `english` and `title` (capitalized English).
    """
    words, number = WORDS_BY_LANGUAGE[clip.language], clip.number
    if clip.language == "en":
        nouns = (words.house, words.ticket, words.tree, words.hotel, words.camera)
        noun = words.zebra if clip.has_marker_word else nouns[number % len(nouns)]
        text = ("see the {}", "it's my {}", "a {} today")[number % 3].format(noun)
        return text if clip.has_marker_word else f"{text} {make_suffix(words, number)}"

    def format_loanword(english):
        return loanword_template.format(
            native=getattr(words, english), english=english, title=english.title()
        )

    if clip.has_marker_word:
        return f"{words.zebra} {format_loanword('camera' if clip.excluded_by else 'ticket')}"
    if number % 2:
        noun = format_loanword(("ticket", "hotel")[number // 2 % 2])
    else:
        noun = (words.house, words.tree, words.village)[number // 2 % 3]
    day = (words.today, words.tomorrow)[number // 4 % 2]
    return f"{day} {noun} {words.see} {make_suffix(words, number)}"


def make_suffix(words, number):
    """Return a three-letter pseudo-word, so that few rows duplicate a dev clip's transcript."""
    letters = sorted({word[0] for word in words[3:9]})
    return "".join(letters[number // len(letters) ** power % len(letters)] for power in range(3))


def make_sentence(clip, loanword_template="{native}"):
    """Return `make_phrase` with an initial capital and the language's sentence terminator."""
    text = make_phrase(clip, loanword_template)
    return text[0].upper() + text[1:] + _SENTENCE_ENDS.get(clip.language, ".")
