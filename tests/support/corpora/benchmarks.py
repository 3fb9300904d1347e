"""Mocks of FLEURS, Svarah, Lahaja, IndicContextEval and the Vaani Benchmark."""

from dataclasses import replace

from tests.support.corpora import indic
from tests.support.corpora.files import join_lines, make_audio_cell, write_split, write_tar
from tests.support.corpora.words import WORDS_BY_LANGUAGE, make_phrase, make_sentence

_LOCALES = {code: f"{code}_in" for code in WORDS_BY_LANGUAGE} | {"ur": "ur_pk", "en": "en_us"}
_CONTEXT_SHARD_COUNTS = {"hi": 3, "mr": 4, "te": 4, "gu": 2, "or": 2, "bn": 1, "ml": 1, "ur": 1}


def write_fleurs(clip_factory, root):
    """Write FLEURS in both of its layouts: Parquet, and tar archives with TSV files."""
    for code, locale in _LOCALES.items():
        for split, count in (("train", 16), ("validation", 2), ("test", 2)):
            rows = [
                _make_fleurs_row(clip)
                for clip in clip_factory.create_clips("fleurs", code, split, [None], count)
            ]
            write_split(
                root / "parquet-data" / locale, split, rows, int32_columns=["id", "num_samples"]
            )
            directory, split = root / "data" / locale, split.replace("validation", "dev")
            members = {f"{split}/{row['audio']['path']}": row["audio"]["bytes"] for row in rows}
            write_tar(directory / "audio" / f"{split}.tar.gz", members)
            (directory / f"{split}.tsv").write_text(
                join_lines(map(_format_fleurs_line, rows)), encoding="utf-8"
            )


def _make_fleurs_row(clip):
    name = f"{10**19 + clip.number}.wav"
    return {
        "id": clip.number // 2,
        "num_samples": clip.num_samples,
        "path": f"/data/fleurs/{name}",
        "audio": make_audio_cell(clip, "float", name),
        "transcription": make_phrase(clip),
        "raw_transcription": '"' * (clip.number % 3 == 0) + make_sentence(clip),
        "gender": clip.number % 2,
        "lang_id": list(WORDS_BY_LANGUAGE).index(clip.language),
        "language": WORDS_BY_LANGUAGE[clip.language].name,
        "lang_group_id": 0 if clip.language == "en" else 4,
    }


def _format_fleurs_line(row):
    text = row["transcription"]
    graphemes = " ".join(text.replace(" ", "|")) + " |"
    gender = ("MALE", "FEMALE")[row["gender"]]
    name, raw = row["audio"]["path"], row["raw_transcription"]
    return "\t".join(map(str, (row["id"], name, raw, text, graphemes, row["num_samples"], gender)))


def write_svarah(clip_factory, root):
    rows = [
        {
            "audio_filepath": make_audio_cell(
                clip, "wav", f"{281474976880000 + clip.number // 2}_f2231_chunk_{clip.number}.wav"
            ),
            "duration": clip.seconds,
            "text": make_sentence(clip),
            "gender": "Female",
            "age-group": "30-45",
            "primary_language": "Marathi",
            "native_place_state": "Maharashtra",
            "native_place_district": "Nagpur",
            "highest_qualification": "Graduate",
            "job_category": "Full Time",
            "occupation_domain": "Education",
        }
        for clip in clip_factory.create_clips("svarah", "en", "test", [None], 6)
    ]
    write_split(root / "data", "test", rows, 3)


def write_lahaja(clip_factory, root):
    rows = []
    for clip in clip_factory.create_clips("lahaja", "hi", "test", [7001, 7002], 2):
        name = f"{281474976990000 + clip.number}_chunk_0.wav"
        rows.append(
            {
                "audio_filepath": make_audio_cell(clip, "wav", name),
                "text": make_phrase(clip) + " [noise]" * (clip.number % 2),
                "verbatim": make_phrase(clip),
                "normalized": make_phrase(clip),
                "sp_id": clip.speaker,
                "fname": name,
                "duration": clip.seconds,
                "lang": "hi",
                "scenario": "Extempore",
                "gender": "Male",
                "age_group": "18-30",
                "native_language": "Tamil",
                "native_state": "Tamil Nadu",
                "native_district": "Salem",
            }
        )
    write_split(root / "data", "test", rows, 4)


def write_indic_context_eval(clip_factory, root):
    for code, shard_count in _CONTEXT_SHARD_COUNTS.items():
        speakers = [f"{code}_speaker_{number}" for number in range(2)]
        clips = clip_factory.create_clips("indiccontexteval", code, "test", speakers, 2)
        write_split(
            root / "data",
            WORDS_BY_LANGUAGE[code].name,
            [_make_context_row(c) for c in clips],
            shard_count,
        )


def _make_context_row(clip):
    mixed = bool(clip.number % 2)
    plain = make_phrase(clip) if mixed else make_phrase(clip, WORDS_BY_LANGUAGE[clip.language].see)
    glossed = make_phrase(clip, "{native} ({title})") if mixed else plain
    name = f"{clip.speaker}_{clip.number}.wav"
    return {
        "audio": make_audio_cell(clip, "wav", name),
        "file_name": name,
        "speaker_id": clip.speaker,
        "duration": clip.seconds,
        "reference_text": glossed,
        "reference_text_with_tags": f"[breathing] {glossed}",
        "reference_text_no_tags": glossed,
        "reference_text_no_brackets": plain,
        "code_mixing": mixed,
        "domain_name": "Travel",
        "speech_style": "Extempore",
    } | {f"l{level}_prompt": "Write down what is said." for level in range(7)}


def write_vaani_benchmark(clip_factory, root):
    """Write the Vaani Benchmark.

    `speakerID` has both of its prefixes and the "NA" placeholder. No value equals the speaker token
    of a Vaani file name.
    """
    speakers = [indic.get_vaani_speaker_id("hi", n) for n in indic.VAANI_BENCHMARK_SPEAKERS]
    rows = []
    for clip in clip_factory.create_clips("vaani_benchmark", "hi", "test", [*speakers, None], 2):
        prefix = "SID" if clip.speaker == speakers[0] else "MHNA"
        rows.append(
            {
                "audio": make_audio_cell(clip, "wav", f"{clip.number}.wav"),
                "transcription_v1": indic.format_vaani_transcript(clip),
                "transcription_v2": indic.format_vaani_transcript(
                    replace(clip, number=clip.number + 1)
                ),
                "transcription_v3": f"{make_phrase(clip)} {WORDS_BY_LANGUAGE['hi'].see}",
                "speakerID": f"{prefix}_{clip.speaker}" if clip.speaker else "NA",
                "duration": clip.seconds,
                "language": "Hindi",
                "state": "Maharashtra",
                "district": "Nagpur",
                "gender": "Female",
                "reference_image": "Images/IISc_VaaniProject_GENERIC_0412.jpg",
            }
        )
    write_split(root / "data", "test", rows, 2)
