"""The mock corpora have the properties that other tests rely on."""

import subprocess
import sys
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
import soxr

from tests.support.corpora import (
    HELD_OUT_LOANWORDS,
    LOANWORDS,
    MARKER_WORDS,
    REPOS,
    build_corpora,
    has_marker_tone,
    serve_corpora,
)
from tests.support.corpora.clips import ClipFactory
from tests.support.corpora.words import INDIC_LANGUAGE_CODES, WORDS_BY_LANGUAGE
from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.batch import FRAME_SAMPLES
from triveni.pipeline.shards.listing import check_shard_access, list_shards
from triveni.pipeline.text.loanwords import LoanwordCounts
from triveni.pipeline.text.phonetic import encode_phones
from triveni.pipeline.text.transcript import TranscriptError, clean, is_code_mixed

pytestmark = pytest.mark.slow

COLUMNS_AND_MARKUP_BY_GLOB = {
    "ai4bharat/IndicVoices/*/train-*": ("audio_filepath", "unsanitized_normalized", "indicvoices"),
    "ai4bharat/Kathbath/*/train-*": ("audio_filepath", "text", "plain"),
    "ai4bharat/Shrutilipi/*/train-*": ("audio_filepath", "text", "tags"),
    "ARTPARK-IISc/Vaani-transcription-part/audio/*/train-*": ("audio", "transcript", "vaani"),
    "openslr/librispeech_asr/[co]*/train.*/*": ("audio", "text", "plain"),
    "MLCommons/peoples_speech/clean/train-*": ("audio", "text", "plain"),
    "facebook/voxpopuli/en/train-*": ("audio", "raw_text", "plain"),
    "google/fleurs/parquet-data/*/train-*": ("audio", "raw_transcription", "plain"),
}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return build_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture(scope="module")
def training_rows(corpora):
    """(corpus, language) to each row's (clip, samples, transcript), as read from the shards."""
    rows = defaultdict(list)
    for pattern, (audio_column, text_column, markup) in COLUMNS_AND_MARKUP_BY_GLOB.items():
        for path in (corpora.directory / "hub").glob(pattern):
            for row in pq.read_table(path).to_pylist():
                samples = audio.decode_audio(row[audio_column]["bytes"])
                clip = corpora.clips[samples[0] - 1]
                if clip.split != "train":
                    [clip] = [c for c in corpora.leaked_clips if c.leak_type == "audio"]
                try:
                    transcript = clean(row[text_column], clip.language, markup)
                except TranscriptError:
                    assert clip.fault
                    continue
                rows[clip.corpus, clip.language].append((clip, samples, transcript))
    return rows


def test_only_leaked_rows_have_the_marker_tone_and_marker_word(corpora, training_rows):
    seen_clips = set()
    for clip, samples, transcript in (row for rows in training_rows.values() for row in rows):
        assert has_marker_tone(samples) == bool(clip.excluded_by)
        assert (MARKER_WORDS[clip.language] in transcript.text.split()) == clip.has_marker_word
        seen_clips.add(clip)
    unseen_corpora = {clip.corpus for clip in set(corpora.leaked_clips) - seen_clips}
    assert unseen_corpora == {"mucs", "mucs_hindi", "gramvaani"}


def test_marker_tone_is_detected_after_speed_perturbation_and_noise():
    clip_factory = ClipFactory()
    clip_factory.create_clips("a", "hi", "train", [1])
    clip_factory.create_clips("a", "hi", "test", [2])
    for clip in clip_factory.clips:
        for sample_rate in (14_400, 17_600):
            samples = soxr.resample(
                clip.synthesize_samples().astype(np.float32), sample_rate, 16_000
            )
            noise = np.random.default_rng(0).normal(0, samples.std(), len(samples))
            assert has_marker_tone(samples + noise) == clip.is_held_out


def test_character_level_labels_fit_the_frame_count(training_rows):
    for clip, samples, transcript in (row for rows in training_rows.values() for row in rows):
        if not clip.fault:
            label_count = max(len(encode_phones(transcript.text)), 1 + len(transcript.text))
            assert label_count + 4 <= len(samples) / 1.1 / FRAME_SAMPLES


def test_kathbath_held_out_fraction_by_language(corpora):
    for code, fraction in {"or": 1, "ml": 0.9375, "hi": 0.25}.items():
        clips = corpora.get_clips("kathbath", code)
        assert np.mean([clip.is_held_out for clip in clips]) == fraction


def test_other_streams_have_enough_usable_rows_and_speakers(training_rows):
    assert len(training_rows) == 11 + 11 + 10 + 12 + 3 + 12
    for (corpus, code), rows in training_rows.items():
        usable = [(clip, transcript) for clip, _, transcript in rows if clip.is_usable]
        if corpus in ("fleurs", "shrutilipi"):
            assert len(usable) >= 16
        elif (corpus, code) not in (("kathbath", "or"), ("kathbath", "ml")):
            assert len({clip.speaker for clip, _ in usable} - {None}) >= 6
        if corpus in ("indicvoices", "vaani") and code != "en":
            assert len({c.speaker for c, t in usable if is_code_mixed(t.text, code)}) >= 6


@pytest.mark.parametrize("code", INDIC_LANGUAGE_CODES)
def test_held_out_loanword_enters_the_lexicon_only_with_leaked_rows(training_rows, code):
    english = {word for _, _, t in training_rows["librispeech", "en"] for word in t.text.split()}
    filtered, unfiltered = LoanwordCounts(), LoanwordCounts()
    for clip, _, transcript in training_rows["indicvoices", code]:
        unfiltered.add_transcript(transcript)
        if clip.is_usable:
            filtered.add_transcript(transcript)
    assert filtered.build_lexicon(english) == LOANWORDS[code]
    assert unfiltered.build_lexicon(english) == LOANWORDS[code] | {
        HELD_OUT_LOANWORDS[code]: "camera"
    }
    native = {word for _, _, t in training_rows["kathbath", code] for word in t.text.split()}
    assert code == "or" or WORDS_BY_LANGUAGE[code].hotel in native


def test_repositories_are_served_at_pinned_commits_and_gated(corpora, hub, monkeypatch):
    with serve_corpora(corpora, hub) as servers:
        gated_shards = []
        for repo, (_, _, commit) in REPOS.items():
            shard = list_shards(f"hf://datasets/{repo}@{commit}")[0]
            try:
                check_shard_access(shard)
            except InputError:
                gated_shards.append(shard)
        assert len(gated_shards) == 7
        monkeypatch.setenv("HF_TOKEN", servers.env["HF_TOKEN"])
        for shard in gated_shards:
            check_shard_access(shard)


def test_command_builds_identical_files_and_serves_until_sigterm(corpora, tmp_path):
    command = [sys.executable, "-m", "tests.support.corpora", "--directory", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            output = "".join(iter(lambda: server.stdout.readline().strip(), ""))
        finally:
            server.terminate()
    assert server.returncode == 0
    assert "export TRIVENI_ARCHIVE_MIRROR=http://127.0.0.1:" in output
    for path in (path for path in corpora.directory.rglob("*") if path.is_file()):
        assert path.read_bytes() == (tmp_path / path.relative_to(corpora.directory)).read_bytes(), (
            path
        )
