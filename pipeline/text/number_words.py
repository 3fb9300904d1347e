"""Hindi and English number words, and the context words that disambiguate them."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

from triveni.pipeline.text.normalization import WORD_CACHE_SIZE

_VARIANTS = str.maketrans({"\u093c": "", "\u0901": "\u0902"})
_HALF_NASAL = re.compile("[ङञण]्(?=[क-ढ])|न्(?=[च-ध])|म्(?=[प-भ])")


@lru_cache(WORD_CACHE_SIZE)
def make_lookup_key(word: str) -> str:
    """Return a key for `word` that ignores nuktas and the spelling of nasals."""
    return _HALF_NASAL.sub("\u0902", unicodedata.normalize("NFD", word).translate(_VARIANTS))


def _make_keys(words: str) -> frozenset[str]:
    return frozenset(map(make_lookup_key, words.split()))


def _map_to_values[T](words_by_value: dict[T, str]) -> dict[str, T]:
    return {key: value for value, words in words_by_value.items() for key in _make_keys(words)}


def _enumerate_words(words: str, start: int = 0, step: int = 1) -> dict[str, int]:
    """Map words to successive numbers. Slashes separate the spellings of one number."""
    return {
        make_lookup_key(spelling): start + step * index
        for index, spellings in enumerate(words.split())
        for spelling in spellings.split("/")
    }


_HINDI = _enumerate_words("""
    शून्य/सिफ़र एक दो तीन चार पाँच/पाच छह/छः/छ/छे/छै/छहः सात आठ नौ
    दस ग्यारह/ग्यारा बारह तेरह चौदह/चौदा पंद्रह/पंद्रा/पंदरह सोलह सत्रह/सतरह/सत्तरह
    अठारह/अट्ठारह/अठ्ठारह उन्नीस/उन्निस
    बीस इक्कीस/इक्किस/इकीस बाईस/बाइस तेईस/तेइस चौबीस/चौबिस पच्चीस/पचीस/पच्चिस छब्बीस/छब्बिस
    सत्ताईस/सत्ताइस/सताईस अट्ठाईस/अट्ठाइस/अठ्ठाईस/अठ्ठाइस/अठाईस/अठाइस उनतीस/उन्तीस/उनत्तीस
    तीस इकतीस/इकत्तीस बत्तीस तैंतीस/तेंतीस/तैतीस चौंतीस/चौतीस पैंतीस/पैतीस छत्तीस सैंतीस/सैतीस
    अड़तीस उनतालीस/उन्तालीस/उनचालीस/उनतालिस
    चालीस/चालिस इकतालीस/इकतालिस बयालीस/बयालिस/बियालीस तैंतालीस/तैंतालिस/तिरालीस/तैतालीस
    चौवालीस/चौंतालीस/चवालीस/चौवालिस/चौंवालीस पैंतालीस/पैंतालिस/पैतालीस छियालीस/छयालीस/छियालिस
    सैंतालीस/सैंतालिस/सैतालीस अड़तालीस/अड़तालिस उनचास/उन्चास/उनंचास/उड़नचास
    पचास इक्यावन/इक्क्यावन बावन तिरपन/तिरेपन/तिरप्पन चौवन/चौअन/चौपन पचपन छप्पन सत्तावन/सतावन
    अट्ठावन/अठावन/अठ्ठावन उनसठ/उन्सठ
    साठ इकसठ बासठ तिरसठ/तिरेसठ चौंसठ/चौसठ पैंसठ/पैसठ छियासठ/छयासठ/छाछठ सड़सठ/सरसठ अड़सठ
    उनहत्तर/उन्हत्तर
    सत्तर इकहत्तर/इखत्तर बहत्तर तिहत्तर चौहत्तर पचहत्तर/पिचहत्तर/पछत्तर छिहत्तर/छियत्तर
    सतहत्तर/सतत्तर अठहत्तर/अठत्तर उन्यासी/उनासी/उन्नासी
    अस्सी इक्यासी बयासी/बियासी तिरासी चौरासी पचासी/पिचासी/पच्चासी छियासी/छयासी सत्तासी/सतासी
    अट्ठासी/अठासी/अठ्ठासी नवासी
    नब्बे इक्यानवे बानवे/बयानवे तिरानवे चौरानवे पचानवे/पंचानवे/पिचानवे छियानवे/छयानवे
    सत्तानवे/सतानवे/संतानवे अट्ठानवे/अठानवे/अठ्ठानवे/अंठानवे निन्यानवे/निन्नानवे
""")
_HINDI |= {word.replace("नवे", "नबे"): value for word, value in _HINDI.items()}

# A native output writes English in Devanagari.
ENGLISH_NUMBERS = _enumerate_words("""
    zero/ज़ीरो one/वन two/टू three/थ्री four/फ़ोर five/फ़ाइव six/सिक्स seven/सेवन/सेवेन eight/एट
    nine/नाइन ten/टेन eleven/इलेवन twelve/ट्वेल्व thirteen/थर्टीन fourteen/फ़ोर्टीन
    fifteen/फ़िफ़्टीन sixteen/सिक्सटीन seventeen/सेवनटीन/सेवेंटीन eighteen/एटीन
    nineteen/नाइनटीन/नाइंटीन
""") | _enumerate_words(
    """
    twenty/ट्वेंटी thirty/थर्टी forty/fourty/फ़ोर्टी/फ़ॉर्टी fifty/फ़िफ़्टी sixty/सिक्सटी
    seventy/सेवनटी/सेवेंटी/सेवंटी eighty/एटी ninety/ninty/नाइनटी/नाइंटी
    """,
    start=20,
    step=10,
)
NUMBERS_UNDER_100 = _HINDI | ENGLISH_NUMBERS

INDIAN_SCALES = _map_to_values(
    {
        100: "सौ",
        1000: "हज़ार",
        10**5: "लाख lakh lakhs lac lacs",
        10**7: "करोड़ crore crores",
        10**9: "अरब",
        10**11: "खरब",
    }
)
SCALES = INDIAN_SCALES | _map_to_values(
    {
        100: "hundred हंड्रेड",
        1000: "thousand थाउज़ेंड थाउज़ंड",
        10**6: "million मिलियन",
        10**9: "billion बिलियन",
        10**12: "trillion ट्रिलियन",
    }
)

FRACTIONS = _map_to_values({Decimal("1.5"): "डेढ़", Decimal("2.5"): "ढाई अढ़ाई"})
HALF = Decimal("0.5")
FRACTION_OFFSETS = _map_to_values({HALF / 2: "सवा", HALF: "साढ़े", -HALF / 2: "पौने पौन पौना"})
"""Each is added to the number that follows it."""

DECIMAL_POINT_WORDS = _make_keys("point दशमलव पॉइंट प्वाइंट पोइंट")
AND_WORDS = _make_keys("and एंड")
ZERO_DIGIT_WORDS = _make_keys("oh o ओ")

ORDINALS = _enumerate_words("first second third fourth fifth sixth seventh eighth ninth", start=1)
_DECADE_WORDS = "twenties thirties forties fifties sixties seventies eighties nineties"
DECADES = _enumerate_words(_DECADE_WORDS, start=20, step=10)

PREPOSITIONS = _make_keys("टू एट")
"""These also mean "to" and "at", which often occur next to numbers."""
AMBIGUOUS_NUMBERS = PREPOSITIONS | _make_keys("एक दो one वन सेवन छ")
"""Each is also an article, a verb, a pronoun or some other word."""
INDEFINITE_QUANTIFIERS = _make_keys("कई कुछ कितने इतने चंद few several many some couple per")
NUMBER_LABELS = _make_keys("नंबर संख्या कक्षा क्लास पेज अध्याय number class page chapter version grade")
CLOCK_TIME_WORDS = _make_keys("बजे बजा बज बजकर")
MONTHS = _make_keys("""
    january february march april may june july august september october november december
""")
RANGE_CONNECTORS = _make_keys("to or and से या")
DEFINITE_MARKERS = _make_keys("the my your his her its our their on")
ORDINAL_CONTEXT = MONTHS | _make_keys("""
    of floor century birthday anniversary amendment edition street avenue day week month year
    chapter verse president session annual position rank
""")
"""Before these, "twenty second" is an ordinal and not a duration."""
FUNCTION_WORDS = _make_keys("and or but at in to for is was so because")
MEASUREMENT_UNITS = CLOCK_TIME_WORDS | _make_keys("""
    रुपया रुपये रुपए रूपये रूपए डॉलर प्रतिशत फ़ीसदी परसेंट किलो किलोग्राम ग्राम क्विंटल टन लीटर
    मीटर किलोमीटर सेंटीमीटर इंच फ़ुट फ़ीट एकड़ डिग्री
    जनवरी फ़रवरी मार्च अप्रैल मई जून जुलाई अगस्त सितंबर अक्टूबर नवंबर दिसंबर तारीख़
    rupee rupees dollar dollars percent kilo kilos kg kilogram gram grams litre litres liter
    metre metres meter kilometre kilometres kilometer km inch degree degrees o'clock pm
""")
"""Before these, even एक and "one" are numbers."""
COUNTABLE_NOUNS = MEASUREMENT_UNITS | _make_keys("""
    सेकंड मिनट घंटा घंटे दिन हफ़्ते हफ़्ता सप्ताह महीने महीना साल वर्ष बार लोग जन बच्चे तरह प्रकार
    seconds minutes hours days weeks months years times people students
""")

VERB_STEMS = _make_keys("""
    कर दे बता रख छोड़ भेज बोल कह लिख दिखा सुना लगा बना खोल हटा डाल ला दिला खिला पिला चला बुला
    निकाल फेंक मार काट भर बदल बढ़ा घटा समझा सिखा पहुँचा लौटा करा करवा रोक उठा जगा बजा जोड़ तोड़
    मिला बेच बाँट जला बुझा मिटा गिरा सुला पढ़ा बिठा उतार पकड़ा थमा चुका धो बाँध मत
    जाने रहने करने आने सोने होने देखने सोचने बोलने खेलने पढ़ने चलने लौटने बैठने सुनने कहने लेने
""")
"""After these, दो is the verb."""
WORDS_BEFORE_NOUNS = _make_keys("""
    के की का में से पर ने पास लिए बाद मेरे मेरी हमारे हमारी उसके उसकी उनके उनकी आपके आपकी तुम्हारे
    अपने अपनी मैंने हमने उसने उन्होंने ये वे इन उन यहाँ वहाँ सिर्फ़ केवल बस क़रीब लगभग कुल पिछले
    अगले हर और या है हैं था थे थी
""")
WORDS_AFTER_IMPERATIVES = _make_keys("न ना ज़रा मुझे हमें उसे इसे उन्हें यार प्लीज़ please वरना")
WORDS_AFTER_VERBS = WORDS_AFTER_IMPERATIVES | _make_keys(
    "नहीं तो और जी मैं हम तुम आप कि ताकि क्योंकि फिर अब अभी जल्दी"
)
