"""Mocks of IndicVoices, Kathbath, Vaani and Shrutilipi."""

import uuid
from functools import partial

from tests.support.corpora.files import make_audio_cell, write_split
from tests.support.corpora.words import (
    INDIC_LANGUAGE_CODES,
    WORDS_BY_LANGUAGE,
    make_phrase,
    make_sentence,
)

KATHBATH_TEST_SPLITS = ("clean/test_known", "noisy/test_known", "clean/test", "noisy/test")
VAANI_BENCHMARK_SPEAKERS = (90, 91)


def write_indicvoices(clip_factory, root):
    for code in INDIC_LANGUAGE_CODES:
        create = partial(clip_factory.create_clips, "indicvoices", code)
        speakers = [_get_indicvoices_speaker_id(code, number) for number in range(12)]
        *regular, leaked, caller, callee, other = speakers
        excluded_by = f"indicvoices/valid/{code}"
        train = [
            *create("train", regular[:4], 4),
            *create("train", [leaked], 4, excluded_by=excluded_by),
            *create("train", regular[4:], 4),
            *create("train", [callee], excluded_by=excluded_by, leak_type="recording"),
            *create("train", [other], fault="unintelligible"),
            *create("train", [other], seconds=0.2, fault="too_short"),
        ]
        if code == "hi":
            bilingual = _get_indicvoices_speaker_id("bn", 8)
            train += create("train", [bilingual], 2, excluded_by="indicvoices/valid/bn")
            train += create("train", [other], seconds=21, fault="too_long")
        # The caller's only valid row is one that a training filter would drop.
        valid = create("valid", [leaked], 3) + create("valid", [caller], seconds=0.3)
        train += create("train", [caller], excluded_by=excluded_by)
        calls = {caller: (1, 1), callee: (1, 2), regular[0]: (2, 1), regular[1]: (2, 2)}
        for split, clips, shard_count in (("train", train, 2), ("valid", valid, 1)):
            rows = [_make_indicvoices_row(clip, calls.get(clip.speaker)) for clip in clips]
            write_split(root / WORDS_BY_LANGUAGE[code].directory_name, split, rows, shard_count)


def _get_indicvoices_speaker_id(language, number):
    return f"S42{INDIC_LANGUAGE_CODES.index(language):02d}7000003{number:05d}"


def _make_indicvoices_row(clip, call):
    """Return a row. `call` is (conversation number, side), or None outside a conversation."""
    unintelligible_tag = " <unintelligible>" * (clip.fault == "unintelligible")
    text = make_phrase(clip) + unintelligible_tag
    glossed = make_phrase(clip, "{native} [{title}]" if clip.number % 3 else "{native} [{english}]")
    tag_templates = ("{}", "<cough> {}", "[Breathing] {}", "{} [umm][uhh]", "[inhalling] {}")
    recording = f"{281474976700000 + clip.number}"
    if call:
        conversation = uuid.uuid5(uuid.NAMESPACE_OID, f"{clip.language}{call[0]}")
        recording = f"{conversation}_{call[1]}"
    return {
        "audio_filepath": make_audio_cell(clip, "flac", f"{recording}_chunk_{clip.number}.flac"),
        "text": text,
        "duration": clip.seconds,
        "lang": clip.language,
        "samples": clip.num_samples,
        "verbatim": text,
        "normalized": text,
        "speaker_id": clip.speaker,
        "scenario": "Conversation" if call else ("Read", "Extempore")[clip.number % 2],
        "task_name": "Daily Life",
        "gender": "Female",
        "age_group": "30-45",
        "job_type": "Student",
        "qualification": "Graduate",
        "area": "Rural",
        "district": "Nagpur",
        "state": "Maharashtra",
        "occupation": "Teacher",
        "verification_report": repr({"decision": "excellent", "low_volume": False}),
        "unsanitized_verbatim": tag_templates[clip.number % 5].format(text),
        "unsanitized_normalized": tag_templates[clip.number % 5].format(glossed)
        + unintelligible_tag,
    }


def get_kathbath_speaker_id(language, number):
    """Return a speaker ID. `number` 0 to 3 are the speakers of `KATHBATH_TEST_SPLITS`, in order."""
    return 100 * INDIC_LANGUAGE_CODES.index(language) + 20 + number


def format_kathbath_file_name(clip, speaker=None):
    speaker = int(speaker or clip.speaker)
    return f"{844424930000000 + clip.number}-{speaker}-{'mf'[speaker % 2]}.m4a"


def write_kathbath(clip_factory, root):
    """Write Kathbath. Excluded rows: all of Odia, 60 of 64 in Malayalam, and 25% elsewhere."""
    for code in INDIC_LANGUAGE_CODES:
        create = partial(clip_factory.create_clips, "kathbath", code)
        clean, noisy, _, _, *regular, decoy_id = (
            get_kathbath_speaker_id(code, n) for n in range(11)
        )
        by_clean, by_noisy = (f"kathbath/{test}/{code}" for test in KATHBATH_TEST_SPLITS[:2])
        speaker_count, clip_count, leaked_count = {"or": (0, 0, 8), "ml": (2, 2, 30)}.get(
            code, (6, 4, 4)
        )
        train = [
            *create("train", [clean], leaked_count, excluded_by=by_clean),
            *create("train", [noisy], leaked_count - 2, excluded_by=by_noisy),
            *create("train", [clean], excluded_by=by_clean, leak_type="file_name"),
            *create("train", [clean], excluded_by=by_clean, leak_type="speaker_column"),
            *create("train", regular[:speaker_count], clip_count),
        ]
        valid = create("valid", [clean, noisy])
        for split, clips, shard_count in (("train", train, 2), ("valid", valid, 1)):
            rows = [_make_kathbath_row(clip, decoy_id) for clip in clips]
            directory = root / WORDS_BY_LANGUAGE[code].directory_name
            write_split(directory, split, rows, shard_count + (code in ("hi", "ur")))


def _make_kathbath_row(clip, decoy_id):
    name = format_kathbath_file_name(clip, decoy_id if clip.leak_type == "speaker_column" else None)
    return {
        "fname": name,
        "text": make_phrase(clip),
        "audio_filepath": make_audio_cell(clip, "flac", name),
        "lang": clip.language,
        "duration": clip.seconds,
        "gender": "male" if name.endswith("m.m4a") else "female",
        "speaker_id": decoy_id if clip.leak_type == "file_name" else int(clip.speaker),
    }


def get_vaani_speaker_id(language, number):
    return f"Nagpur{list(WORDS_BY_LANGUAGE).index(language) + 10}00000000{number:05d}"


def format_vaani_file_name(clip):
    image = "GENERIC_0412" if clip.number % 2 else "Nagpur-SPECIFIC_00731"
    start_ms = 500 + clip.number
    span = f"{start_ms}_{start_ms + round(clip.seconds * 1000)}"
    speaker_token = f"{clip.speaker or 'NA'}_{11000000 + clip.number}"
    return f"IISc_VaaniProject_M_Maharashtra_Nagpur_{speaker_token}_{image}_{span}.wav"


def format_vaani_transcript(clip):
    text = make_sentence(
        clip, "{native} {{{english}}}" if clip.number % 3 else "{native}{{{english}}}"
    )
    if clip.fault:
        return f"{text} {('[unintelligible]', '<UNKNOWN_SEGMENT>')[clip.number % 2]}"
    return (
        text,
        f"<noise> {text} </noise>",
        f"<people talking> {text[:-1]} | </people talking>",
        f"[breathing] {text[:-1]}-- <PAUSE>",
        text.replace("{", "\u2774").replace("}", "\u2775"),
    )[clip.number % 5]


def write_vaani(clip_factory, root):
    for code, words in WORDS_BY_LANGUAGE.items():
        create = partial(clip_factory.create_clips, "vaani", code)
        *regular, test_speaker, unscored = (
            get_vaani_speaker_id(code, number) for number in range(8)
        )
        train = [
            *create("train", regular, 4),
            *create("train", [test_speaker], 2, excluded_by=f"vaani/test/{code}"),
            *create("train", [None], 2),
            *create("train", regular[-1:], 2, fault="unintelligible"),
        ]
        if code == "hi":
            benchmark_speakers = [
                get_vaani_speaker_id(code, number) for number in VAANI_BENCHMARK_SPEAKERS
            ]
            train += create("train", benchmark_speakers, excluded_by="vaani_benchmark/test/hi")
        splits = {
            "train": train,
            "validation": create("valid_unscored", [unscored]),
            "test": create("test", [test_speaker, test_speaker, None]),
        }
        for split, clips in splits.items():
            rows = [_make_vaani_row(clip) for clip in clips]
            if split == "train":
                anonymous_index = next(
                    index for index, clip in enumerate(clips) if not clip.speaker
                )
                rows[anonymous_index]["audio"]["path"] = (
                    f"IISc_VaaniProject_S_{code}{anonymous_index}.wav"
                )
            write_split(root / "audio" / words.name, split, rows, 2 if split == "train" else 1)


def _make_vaani_row(clip):
    return {
        "audio": make_audio_cell(clip, "wav", format_vaani_file_name(clip)),
        "language": WORDS_BY_LANGUAGE[clip.language].name,
        "gender": "Female",
        "state": "Maharashtra",
        "district": "Nagpur",
        "transcript": format_vaani_transcript(clip),
        "referenceImage": "Images/IISc_VaaniProject_GENERIC_0412.jpg",
    }


def write_shrutilipi(clip_factory, root):
    for code in (code for code in INDIC_LANGUAGE_CODES if code != "ur"):
        rows = []
        for index, clip in enumerate(
            clip_factory.create_clips("shrutilipi", code, "train", [None], 16)
        ):
            bulletin = f"Regional-Nagpur-{WORDS_BY_LANGUAGE[code].name}-0710-2021030{index // 2}"
            rows.append(
                {
                    "audio_filepath": make_audio_cell(
                        clip, "flac", f"{bulletin}_chunk_{index % 2}.flac"
                    ),
                    "text": make_phrase(clip),
                    "duration": clip.seconds,
                    "lang": code,
                }
            )
        write_split(root / WORDS_BY_LANGUAGE[code].directory_name, "train", rows, 2)
