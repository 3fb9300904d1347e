"""Mocks of the Kathbath test, MUCS, Gram Vaani, Vistaar and noise archives, at their real paths."""

import itertools
import json
from functools import partial

import numpy as np

from tests.support.corpora.clips import CLIP_SAMPLE_RATE, encode_samples
from tests.support.corpora.files import join_lines, write_tar, write_zip
from tests.support.corpora.indic import (
    KATHBATH_TEST_SPLITS,
    format_kathbath_file_name,
    get_kathbath_speaker_id,
)
from tests.support.corpora.words import (
    INDIC_LANGUAGE_CODES,
    WORDS_BY_LANGUAGE,
    make_phrase,
    make_sentence,
)

_PAUSE_S = 0.25
_MUCS_HINDI_TEST_SPEAKER = "077"


def write_kathbath_archives(clip_factory, root):
    for quality in ("clean", "noisy"):
        directory, top_level = root / "indic-superb/kathbath" / quality, f"kb_data_{quality}_m4a"
        transcripts = {}
        for split, tar in (("test_known", "testkn_audio.tar"), ("test", "testunk_audio.tar")):
            test, members = f"{quality}/{split}", {}
            for code in INDIC_LANGUAGE_CODES:
                speaker = get_kathbath_speaker_id(code, KATHBATH_TEST_SPLITS.index(test))
                clips = clip_factory.create_clips("kathbath", code, test, [speaker], 2)
                prefix = f"{top_level}/{WORDS_BY_LANGUAGE[code].directory_name}/{split}"
                members |= {
                    f"{prefix}/audio/{format_kathbath_file_name(c)}": c.encode_audio("m4a")
                    for c in clips
                }
                transcripts[f"{prefix}/transcription_n2w.txt"] = join_lines(
                    f"{format_kathbath_file_name(clip)}\t{make_phrase(clip)}"
                    for clip in reversed(clips)
                )
            # The twelfth language, which no recipe uses.
            prefix, name = f"{top_level}/sanskrit/{split}", "844424939999999-1999-f.m4a"
            members[f"{prefix}/audio/{name}"] = next(iter(members.values()))
            transcripts[f"{prefix}/transcription_n2w.txt"] = f"{name}\tअद्य गृहं पश्य\n"
            write_tar(directory / tar, members)
        text_without_audio = "844424938888888-25-f.m4a\tआज घर देखो\n"
        transcripts[f"{top_level}/hindi/train/transcription_n2w.txt"] = text_without_audio
        write_tar(directory / "transcripts_n2w.tar", transcripts)


def write_mucs(clip_factory, root):
    directory, blind_members = root / "resources/104", {}
    for code, speaker_id, sample_rate in (
        ("hi", 100_050, CLIP_SAMPLE_RATE),
        ("bn", 200_050, 2 * CLIP_SAMPLE_RATE),
    ):
        create, words = partial(clip_factory.create_clips, "mucs", code), WORDS_BY_LANGUAGE[code]
        train = create("train", range(speaker_id, speaker_id + 6), 3)
        train += create("train", [speaker_id + 6], 2, excluded_by=f"mucs/test/{code}")
        for split, clips in (
            ("train", train),
            ("test", create("test", [speaker_id + 6, speaker_id + 7], 2)),
        ):
            members = _make_lecture_members(clips, split, "transcripts", sample_rate)
            write_tar(directory / f"{words.name}-English_{split}.tar.gz", members)
        prefix = f"subtask2_blindtest_wReadme/{words.directory_name}"
        blind_members |= _make_lecture_members(
            create("blind", [speaker_id + 8], 3), prefix, "files", CLIP_SAMPLE_RATE
        )
    write_tar(directory / "subtask2_blindtest_wReadme.tar.gz", blind_members)


def _make_lecture_members(clips, directory, tables_directory, sample_rate):
    """Return tar members: one recording per speaker, then the Kaldi tables that segment them."""
    members, tables = {}, {"segments": [], "text": [], "utt2spk": [], "wav.scp": []}
    pause = np.zeros(round(_PAUSE_S * sample_rate), np.int16)
    for speaker, speaker_clips in itertools.groupby(clips, lambda clip: clip.speaker):
        speaker_clips = list(speaker_clips)
        recording, start_s = f"w7Kq{speaker_clips[0].number:06d}ZtRb3x", _PAUSE_S
        for index, clip in enumerate(speaker_clips):
            name = f"{speaker}_{recording}_{index:04d}"
            tables["segments"].append(
                f"{name} {recording} {start_s:.2f} {start_s + clip.seconds:.2f}"
            )
            tables["text"].append(f"{name} {make_phrase(clip, '{english}')}")
            tables["utt2spk"].append(f"{name} {speaker}")
            start_s += clip.seconds + _PAUSE_S
        lecture = np.concatenate(
            [
                part
                for clip in speaker_clips
                for part in (pause, clip.synthesize_samples(sample_rate))
            ]
        )
        members[f"{directory}/{recording}.wav"] = encode_samples(lecture, "wav", sample_rate)
        tables["wav.scp"].append(f"{recording} {recording}.wav")
    return members | {
        f"{directory}/{tables_directory}/{n}": join_lines(rows) for n, rows in tables.items()
    }


def write_mucs_hindi(clip_factory, root):
    create = partial(clip_factory.create_clips, "mucs_hindi", "hi")
    train = create("train", [f"{number:03d}" for number in range(30, 36)], 2)
    train += create("train", [_MUCS_HINDI_TEST_SPEAKER], excluded_by="vistaar/mucs/hi")
    for split, clips in (("train", train), ("test", create("test", ["090"], 2))):
        members = {
            f"{split}/audio/{_format_mucs_name(c)}.wav": c.encode_audio("wav", 8_000) for c in clips
        }
        members[f"{split}/transcription.txt"] = join_lines(
            f"{_format_mucs_name(c)} {make_phrase(c)}" for c in clips
        )
        write_tar(root / f"resources/103/Hindi_{split}.tar.gz", members)


def _format_mucs_name(clip):
    return f"{clip.number:04d}_{clip.speaker}"


def write_gramvaani(clip_factory, root):
    create = partial(clip_factory.create_clips, "gramvaani", "hi")
    train = create("train", [f"01-{number:05d}" for number in range(6)], 2)
    train += create("train", ["02-00090"], excluded_by="gramvaani/dev/hi")
    train += create("train", ["13-00091"], excluded_by="gramvaani/test/hi")
    for top_level, clips in (
        ("GV_Train_100h", train),
        ("GV_Dev_5h", create("dev", ["02-00090"], 2)),
        ("GV_Eval_3h", create("test", ["13-00091"], 2)),
    ):
        clips_by_name = {_format_gramvaani_name(clip): clip for clip in clips}
        members = {
            f"{top_level}/mp3.scp": join_lines(
                f"{name}\t./Audio/{name}.mp3" for name in clips_by_name
            )
        }
        for name, clip in clips_by_name.items():
            sample_rate = 8_000 if clip.number % 4 else 44_100
            members[f"{top_level}/Audio/{name}.mp3"] = clip.encode_audio("mp3", sample_rate)
        members[f"{top_level}/text"] = join_lines(
            f"{name} {make_phrase(clip)}" for name, clip in clips_by_name.items()
        )
        write_tar(root / "resources/118" / f"{top_level}.tar.gz", members)


def _format_gramvaani_name(clip):
    return f"{clip.speaker}-{clip.number % 100:02d}"


def write_vistaar(clip_factory, root):
    """Write Vistaar. Four of its sets come from training corpora, and keep their file names."""
    speakers = {
        "kathbath": get_kathbath_speaker_id("hi", 0),
        "kathbath_noisy": get_kathbath_speaker_id("hi", 1),
        "gramvaani": "13-00091",
    } | dict.fromkeys(("commonvoice", "fleurs", "indictts"))
    speakers["mucs"] = _MUCS_HINDI_TEST_SPEAKER
    for name, speaker in speakers.items():
        members = {}
        for code in ("hi", "mr"):
            prefix, entries = f"{name}/{WORDS_BY_LANGUAGE[code].directory_name}", []
            clip_count = 2 if code == "hi" else 1
            for clip in clip_factory.create_clips("vistaar", code, name, [speaker], clip_count):
                path = f"{prefix}/wavs/{_format_vistaar_stem(clip)}.wav"
                members[path] = clip.encode_audio("wav")
                text = make_sentence(clip)
                entry = {"audio_filepath": path, "duration": clip.seconds, "text": text}
                entries.append(json.dumps(entry))
            members[f"{prefix}/manifest.json"] = join_lines(entries)
        write_zip(root / "vistaar_benchmarks" / f"{name}.zip", members)


def _format_vistaar_stem(clip):
    if clip.split.startswith("kathbath"):
        return format_kathbath_file_name(clip).removesuffix(".m4a")
    if clip.split == "mucs":
        return _format_mucs_name(clip)
    return _format_gramvaani_name(clip) if clip.speaker else f"{clip.split}_{clip.number:04d}"


def write_augmentation_archives(root):
    """Write MUSAN and RIRS_NOISES. 2 noises, 1 music file and 3 impulse responses are usable."""
    rng = np.random.default_rng(0)

    def make_noise(seconds, decay=0):
        time = np.arange(round(seconds * CLIP_SAMPLE_RATE)) / CLIP_SAMPLE_RATE
        return (rng.normal(0, 3000, len(time)) * np.exp(-decay * time)).astype(np.int16)

    musan = {
        "noise/free-sound/noise-free-sound-0000": make_noise(1),
        "noise/free-sound/noise-free-sound-0001": make_noise(0.01),
        "noise/sound-bible/noise-sound-bible-0000": np.pad(
            make_noise(0.5), (4 * CLIP_SAMPLE_RATE, 0)
        ),
        "noise/sound-bible/noise-sound-bible-0001": np.zeros(CLIP_SAMPLE_RATE, np.int16),
        "music/fma/music-fma-0000": make_noise(12),
        "speech/librivox/speech-librivox-0000": make_noise(1),
    }
    members = {
        f"musan/{name}.wav": encode_samples(samples, "wav") for name, samples in musan.items()
    }
    write_tar(root / "resources/17/musan.tar.gz", members | {"musan/noise/README": "Noises."})
    names = [f"simulated_rirs/{s}room/Room001/Room001-00001" for s in ("small", "medium", "large")]
    names += ["real_rirs_isotropic_noises/RWCP_type1_rir", "pointsource_noises/noise-0000"]
    members = {
        f"RIRS_NOISES/{name}.wav": encode_samples(make_noise(0.5, 20), "wav") for name in names
    }
    write_zip(root / "resources/28/rirs_noises.zip", members)
