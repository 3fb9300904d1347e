"""Mocks of LibriSpeech, People's Speech and VoxPopuli."""

from functools import partial

from tests.support.corpora.files import make_audio_cell, write_parquet, write_split
from tests.support.corpora.words import make_phrase, make_sentence


def write_librispeech(clip_factory, root):
    create = partial(clip_factory.create_clips, "librispeech", "en")
    splits = {
        "clean/train.100": create("train", range(100, 104), 2),
        "clean/train.360": create("train", range(360, 365), 3)
        + create("train", [61], 2, excluded_by="librispeech/test.clean/en"),
        "other/train.500": create("train", range(500, 505), 3)
        + create("train", [367], 2, excluded_by="librispeech/test.other/en"),
        "clean/test": create("test.clean", [61, 62], 2),
        "other/test": create("test.other", [367, 368], 2),
    }
    for subset, clips in splits.items():
        rows = [_make_librispeech_row(clip) for clip in clips]
        shards = [rows[:6], rows[6:]] if "train" in subset else [rows]
        quality, split = subset.split("/")
        kind, dot, hours = split.partition(".")
        for layout in (subset, f"all/{kind}.{quality}{dot}{hours}"):
            for index, shard in enumerate(shards):
                write_parquet(root / layout / f"{index:04d}.parquet", shard)


def _make_librispeech_row(clip):
    chapter = 70000 + int(clip.speaker)
    name = f"{clip.speaker}-{chapter}-{clip.number:04d}"
    return {
        "file": f"/data/LibriSpeech/{name}.flac",
        "audio": make_audio_cell(clip, "flac", f"{name}.flac"),
        "text": make_phrase(clip).upper(),
        "speaker_id": int(clip.speaker),
        "chapter_id": chapter,
        "id": name,
    }


def write_peoples_speech(clip_factory, root):
    """Write People's Speech, in which one row duplicates the audio of a LibriSpeech test clip.

    The corpus has no speaker IDs, so `SyntheticClip.speaker` is the source item.
    """
    create = partial(clip_factory.create_clips, "peoples_speech", "en")
    items = [f"town_meeting_{number}" for number in range(7)]
    original = next(clip for clip in clip_factory.clips if clip.split == "test.clean")
    rows = [_make_peoples_speech_row(clip) for clip in create("train", items[:6], 4)]
    [duplicate] = create(
        "train",
        items[6:],
        seconds=original.seconds,
        excluded_by="librispeech/test.clean/en",
        leak_type="audio",
    )
    rows.append(_make_peoples_speech_row(duplicate, original))
    write_split(
        root / "clean", "train", rows, 2, total_shard_count=804, int32_columns=["duration_ms"]
    )
    for subset, split in (("clean", "validation"), ("clean", "test"), ("clean_sa", "train")):
        rows = [_make_peoples_speech_row(clip) for clip in create(f"{subset}/{split}", [split], 2)]
        write_split(root / subset, split, rows, int32_columns=["duration_ms"])


def _make_peoples_speech_row(clip, audio_clip=None):
    name = f"{clip.speaker}_SLASH_part_{clip.number % 2}_DOT_mp3_{clip.number:05d}.flac"
    return {
        "id": name,
        "audio": make_audio_cell(audio_clip or clip, "flac", name),
        "duration_ms": round(clip.seconds * 1000),
        "text": make_phrase(clip),
    }


def write_voxpopuli(clip_factory, root):
    create = partial(clip_factory.create_clips, "voxpopuli", "en")
    train = [
        *create("train", range(96_700, 96_706), 3),
        *create("train", [None], 12),
        *create("train", [1055], 2, excluded_by="voxpopuli/test/en"),
        *create("train", [28_400], 2, excluded_by="voxpopuli/test.accented/en"),
        *create("train", [96_700], fault="not_gold"),
        *create("train", [96_701], fault="empty_text"),
    ]
    train = sorted(train, key=lambda clip: clip.number * 7 % len(train))
    for subset, split, clips, shard_count, total_count in (
        ("en", "train", train, 2, 30),
        ("en", "validation", create("valid_unscored", [4400], 2), 1, 1),
        ("en", "test", create("test", [1055, 1056, None]), 1, 1),
        ("en_accented", "test", create("test.accented", [28_400, 28_401], 2), 2, 2),
    ):
        rows = [_make_voxpopuli_row(clip) for clip in clips]
        write_split(root / subset, split, rows, shard_count, total_shard_count=total_count)


def _make_voxpopuli_row(clip):
    name = f"20180314-0900-PLENARY-{clip.number}-en_20180314-10:21:07_{clip.number % 9}"
    return {
        "audio_id": name,
        "language": 16 if clip.split == "test.accented" else 0,
        "audio": make_audio_cell(clip, "float", f"{name}.wav"),
        "raw_text": "" if clip.fault == "empty_text" else make_sentence(clip),
        "normalized_text": make_phrase(clip),
        "gender": "female",
        "speaker_id": str(clip.speaker),
        "is_gold_transcript": clip.fault != "not_gold",
        "accent": "en_de" if clip.split == "test.accented" else "None",
    }
