"""Model-written sentence templates for the demo, with a vocabulary that is learnable in minutes.

A template is a sequence of slots. Every choice in a slot agrees with every choice in the others in
gender, number and case, so any combination is grammatical.
"""

import itertools

from triveni.errors import InputError, format_suggestion
from triveni.seeding import derive_rng

SentenceTemplate = tuple[str, ...]
"""Each slot lists its choices, separated by commas."""

_HI_WHEN = "आज, कल, सुबह, शाम को, रात को"
_HI_AGENT = "मैंने, हमने, उसने, राम ने, सीता ने, माँ ने, भाई ने"
_HI_HE = "लड़का, किसान, राम, मेरा भाई, मेरा दोस्त"
_HI_SHE = "लड़की, माँ, सीता, मेरी बहन, मेरी दादी"
_HI_HABIT = "रोज, अक्सर, हमेशा"
_HI_PLACE = "घर, बाजार, गाँव, शहर, खेत, मंदिर"
_HI_MEAL = "दूध पीता, पानी पीता, आम खाता, चावल खाता"
_HI_OWNER = "मेरा, हमारा, उसका, आपका"

_TA_WHEN = "இன்று, நேற்று, காலையில், மாலையில், இரவில்"
_TA_WHEN_NEXT = "இன்று, நாளை, காலையில், மாலையில், இரவில்"
_TA_HE = "அவன், தம்பி, மாணவன், என் நண்பன், என் மகன்"
_TA_SHE = "அவள், தங்கை, மாணவி, என் தோழி, என் மகள்"
_TA_PLACE = "வீட்டுக்கு, கடைக்கு, பள்ளிக்கு, ஊருக்கு, கோயிலுக்கு"
_TA_MEANS = "பேருந்தில், ரயிலில், வண்டியில், தனியாக"
_TA_KIND = "புதிய, பழைய, பெரிய, சிறிய, நல்ல"
_TA_THING = "புத்தகம், பெட்டி, குடை, சட்டை, பந்து"

_EN_WHO = "we, they, she, he, my brother, my sister, the teacher, the farmer, our friend"
_EN_KIND = "new, small, big, red, green, heavy"
_EN_THING = "book, box, table, basket, chair, bottle"
_EN_WHEN = "today, yesterday, last night, this morning"
_EN_PLACE = "market, river, station, village, garden, school"

_MIXED_THING = "phone, laptop, ticket, camera, computer, bag"
_MIXED_PLACE = "office, school, station, hospital, bank, market"

_TEMPLATES: dict[str, tuple[SentenceTemplate, ...]] = {
    "hi": (
        (_HI_HE, _HI_HABIT, _HI_PLACE, "जाता है, आता है, जाता था"),
        (_HI_SHE, _HI_HABIT, _HI_PLACE, "जाती है, आती है, जाती थी"),
        (_HI_HE, _HI_HABIT, _HI_MEAL, "है, था"),
        (_HI_AGENT, _HI_WHEN, "नया, छोटा, बड़ा", "थैला, छाता, कपड़ा, खिलौना", "खरीदा, देखा"),
        (_HI_AGENT, _HI_WHEN, "नई, पुरानी", "किताब, कहानी, कविता", "पढ़ी, लिखी"),
        (_HI_OWNER, "घर, गाँव, शहर, खेत", "बहुत, काफी", "बड़ा, छोटा, सुंदर, दूर", "है, था"),
    ),
    "ta": (
        (_TA_HE, _TA_WHEN, _TA_MEANS, _TA_PLACE, "வந்தான், போனான்"),
        (_TA_SHE, _TA_WHEN, _TA_MEANS, _TA_PLACE, "வந்தாள், போனாள்"),
        ("நான்", _TA_WHEN_NEXT, _TA_MEANS, _TA_PLACE, "வருவேன், போவேன்"),
        (_TA_HE, _TA_WHEN, _TA_KIND, _TA_THING, "வாங்கினான், கொடுத்தான்"),
        (_TA_SHE, _TA_WHEN, _TA_KIND, _TA_THING, "வாங்கினாள், கொடுத்தாள்"),
        ("அம்மா, அப்பா, ஆசிரியர்", _TA_WHEN, "சூடான, சுவையான", "பால், தேநீர்", "குடித்தார்"),
        ("இந்த, அந்த", _TA_THING, "மிகவும்", "அழகாக, பெரிதாக, சிறிதாக", "இருக்கிறது, இருந்தது"),
    ),
    "en": (
        (_EN_WHO, "bought, found, carried, sold", "a, the", _EN_KIND, _EN_THING, _EN_WHEN),
        (_EN_WHO, "walked, went, came, drove", "to the", _EN_PLACE, _EN_WHEN),
        (_EN_WHO, "will, can, should", "visit, see", "the", _EN_PLACE, "tomorrow, again, soon"),
        ("the, your, my", _EN_KIND, _EN_THING, "is, was", "near, behind", "the door, the window"),
        ("please", "bring, take, keep", "the, your, my", _EN_KIND, _EN_THING),
    ),
    "hi+en": (
        (_HI_AGENT, _HI_WHEN, "नया, पुराना", _MIXED_THING, "खरीदा, देखा, order किया"),
        (_HI_HE, _HI_HABIT, "bus से, train से, car से", _MIXED_PLACE, "जाता है, आता है"),
        (_HI_SHE, _HI_HABIT, "bus से, train से, car से", _MIXED_PLACE, "जाती है, आती है"),
        (_HI_OWNER, _MIXED_THING, _MIXED_PLACE, "में", "है, था"),
        (_HI_AGENT, _HI_WHEN, "report, file, photo, video", "check, download, share", "की"),
        ("please", "मेरा, उसका, यह", "message, email, number", "check, save, delete", "कीजिए"),
    ),
}

SENTENCE_KINDS = tuple(_TEMPLATES)


def generate_sentences(kind: str, count: int, seed: int) -> list[str]:
    """Return `count` distinct sentences of 4 to 8 words. A larger `count` extends the same list."""
    if kind not in _TEMPLATES:
        raise InputError(f"Unknown sentence kind {kind!r}. {format_suggestion(kind, _TEMPLATES)}")
    rng = derive_rng(seed, "sentences", kind)
    pools = [_expand_template(template) for template in _TEMPLATES[kind]]
    for pool in pools:
        rng.shuffle(pool)
    # Interleave the templates, so that the words of the small ones are not under-represented.
    sentences = [text for group in itertools.zip_longest(*pools) for text in group if text]
    if not 0 <= count <= len(sentences):
        raise InputError(f"count must be 0 to {len(sentences)} for kind {kind!r}, not {count}.")
    return sentences[:count]


def _expand_template(template: SentenceTemplate) -> list[str]:
    return [" ".join(row) for row in itertools.product(*(slot.split(", ") for slot in template))]
