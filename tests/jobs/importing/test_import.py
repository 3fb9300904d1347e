"""Every manifest format imports matching audio and text, and generates a valid recipe."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.importing import (  # noqa: F401
    DIGIT_WORDS,
    METADATA_FILES,
    create_importer,
    format_manifest,
    write_audio_files,
)
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.importing import clip_extraction, shards
from triveni.jobs.importing.holdout import assign_test_split
from triveni.jobs.importing.parent_speakers import ParentRun, ParentSpeakers
from triveni.jobs.importing.split_overlap import build_language_splits
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.manifests.entries import ManifestEntry


def test_import_writes_valid_recipe_with_speaker_disjoint_split(importer):
    summary = importer.run_import(METADATA_FILES, "--json")
    assert (summary["rows"], summary["imported"], summary["notes"]) == (10, 10, [])
    assert importer.read_verified_texts() == sorted(DIGIT_WORDS)
    assert all(
        row["audio"]["bytes"] == (importer.data_directory / row["id"]).read_bytes()
        for row in importer.read_rows()
    )
    train, test = (
        {r["speaker_id"] for r in importer.read_rows(f"en/{s}")} for s in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (4, 1, set())
    prep_summary = importer.run_prep()
    assert (prep_summary.eval["en-test"].clips, prep_summary.dev.clips) == (2, 2)
    assert prep_summary.streams["en"].drops == {"dev_speaker": 2}


@pytest.mark.parametrize(
    ("header", "line", "cause"),
    [
        ("file,text", "{n}.mp3,{word}", "names no speakers"),
        ("file,text,speaker", "{n}.mp3,{word},me", "no speaker to train on"),
        ("file,text,start,end", "long.wav,{word},{n},{next}", "names no speakers"),
    ],
)
def test_split_with_speaker_overlap_warns_and_passes_prep(importer, header, line, cause):
    output = importer.run_import({"a.csv": format_manifest(header, line)})
    assert "is not speaker-disjoint" in output and cause in output
    assert (
        len(importer.read_verified_texts("en/train")),
        len(importer.read_verified_texts("en/test")),
    ) == (9, 1)
    assert importer.run_prep().streams["en"].rows == 9


@pytest.mark.parametrize(
    "line", [r"clips\{n}.mp3", r"C:\Users\Me\data\Clips\{n}.MP3", "/old/clips/{n}.mp3", "{n}"]
)
def test_resolves_audio_paths_from_another_machine(importer, line):
    importer.run_import(
        {"a.tsv": format_manifest("File Name\tSentence", line + "\t{word}", range(3))},
        source="a.tsv",
    )
    assert importer.read_verified_texts() == ["one", "two", "zero"]


def test_unordered_segments_decode_the_recording_once(importer, monkeypatch):
    opened_paths, stream_audio = [], audio.stream_audio
    monkeypatch.setattr(
        audio,
        "stream_audio",
        lambda path, **kw: opened_paths.append(path) or stream_audio(path, **kw),
    )
    manifest = [
        {"audio_filepath": "long.wav", "offset": 8, "duration": 2.3, "text": "eight nine"},
        {"audio_filepath": "long.wav", "offset": 1, "duration": 3, "text": "one two three"},
        {"audio_filepath": "long.wav", "offset": 2, "duration": 1, "text": "two"},
        {"audio_filepath": "long.wav", "duration": 1, "text": "zero"},
        {"audio_filepath": "clips/5.mp3", "duration": 0.7, "text": "five"},
    ]
    importer.run_import({"manifest.json": manifest})
    assert (len(importer.read_verified_texts()), len(opened_paths)) == (5, 1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 120), st.integers(1, 50)), min_size=1), st.integers(1, 40))
def test_streamed_segments_equal_array_slices(spans, block_count):
    recording_samples = np.arange(100, dtype=np.int16)
    entries = [
        ManifestEntry(Path(), n).set_segment(a / SAMPLE_RATE, (a + b) / SAMPLE_RATE)
        for n, (a, b) in enumerate(spans)
    ]
    segments = clip_extraction._slice_segments(
        iter(np.array_split(recording_samples, block_count)), entries
    )
    actual = {entry.line_number: samples.tolist() for entry, samples in segments}
    assert actual == {n: recording_samples[a : a + b].tolist() for n, (a, b) in enumerate(spans)}


def test_kaldi_directory_imports_without_executing_commands(importer):
    files = {
        "data/all/wav.scp": "r long.wav\nf ffmpeg -v 8 -i clips/4.mp3 -ar 16000 -f wav - |\n"
        "c /usr/bin/sox 'call.wav' -t wav -r 8k - remix 2 |\n",
        "data/all/segments": "a r 3 5\nb r 9 -1\nc c 1 2\nd f 0 1\ne gone 0 1\nf r 0 1\n",
        "data/all/text": "a three four\nb nine\nc eight\nd four\ne one\ng two\n",
        "data/all/utt2spk": "a s1\nb s2\nc s3\nd s3\n",
    }
    summary = importer.run_import(
        files, "--json", "--audio-folder", str(importer.data_directory), source="data/all"
    )
    assert importer.read_verified_texts() == ["eight", "four", "nine", "three four"]
    assert (summary["rows"], summary["dropped"]) == (7, {"no_audio": 2, "no_text": 1})


@pytest.mark.parametrize(
    "command", ["touch {marker}", "sox long.wav -t wav - speed 0.9", "cat long.wav; touch {marker}"]
)
def test_rejects_pipe_commands_other_than_conversions(importer, command):
    files = {
        "wav.scp": f"a {command.format(marker=importer.data_directory / 'ran')} |\n",
        "text": "a one\n",
    }
    assert "line 1 has the command" in importer.run_import(files, expected_exit_code=2)
    assert not (importer.data_directory / "ran").exists() and not importer.output_directory.exists()


@pytest.mark.parametrize("as_cuts", [True, False])
def test_lhotse_manifests_keep_their_channels_and_offsets(importer, as_cuts):
    source = {"type": "file", "channels": [0, 1], "source": "call.wav"}
    recording = {"id": "r", "sources": [source], "sampling_rate": SAMPLE_RATE}
    supervisions = [
        {"id": text, "recording_id": "r", "start": 1, "duration": 1, "channel": n, "text": text}
        for n, text in enumerate(["two", "eight"])
    ]
    files = {"my_recordings.jsonl.gz": [recording], "my_supervisions.jsonl.gz": supervisions}
    if as_cuts:
        cut = {"id": "c", "type": "MultiCut", "start": 0.25, "recording": recording}
        cut["supervisions"] = [supervision | {"start": 0.75} for supervision in supervisions]
        speed_perturbed_cut = cut | {"recording": recording | {"transforms": [{"name": "Speed"}]}}
        files = {"cuts.jsonl.gz": [cut, speed_perturbed_cut, {"id": "m", "type": "MixedCut"}]}
    assert importer.run_import(files, "--json")["dropped"] == ({"not_a_file": 3} if as_cuts else {})
    assert importer.read_verified_texts() == ["eight", "two"]


def test_common_voice_splits_are_preserved(importer):
    header, line = "client_id\tpath\tsentence\tlocale", "s{n}\t{n}.mp3\t{word}\ten"
    parts = {"train": range(6), "dev": [6, 7], "test": [8, 9], "validated": range(10)}
    files = {f"{name}.tsv": format_manifest(header, line, digits) for name, digits in parts.items()}
    files["train.tsv"] = files["train.tsv"].replace("s0", "s9")
    assert "exclude 1 English training row with a speaker of the dev" in importer.run_import(
        files, language=None
    )
    assert (importer.read_verified_texts("en/dev"), importer.read_verified_texts("en/test")) == (
        ["seven", "six"],
        ["eight", "nine"],
    )
    assert importer.run_prep().streams["en"].drops["eval_speaker"] == 1


def test_every_row_is_imported_or_dropped_with_line_and_reason(importer):
    (importer.data_directory / "page.wav").write_text("<html>")
    (importer.data_directory / "cut.wav").write_bytes(
        (importer.data_directory / "long.wav").read_bytes()[:50_000]
    )
    soundfile.write(importer.data_directory / "slow.wav", np.zeros(1000 * 70), 1000)
    for directory in ("a", "b"):
        shutil.copytree(importer.data_directory / "clips", importer.data_directory / directory)
        (importer.data_directory / directory / "1.mp3").rename(
            importer.data_directory / directory / "x.mp3"
        )
    lines = {
        "0.mp3,एक,Hindi": "",
        "1.mp3,दो,hi-IN": "",
        "2.mp3,ஒன்று,tam": "",
        "slow.wav,long,en,0:10,0:55.5": "",
        "0.mp3,एक,hi": "duplicate",
        "3.mp3,ஒன்று,hi": "wrong_script",
        "4.mp3,,hi": "no_text",
        "5.mp3,??? ??,hi": "no_text",
        "6.mp3,one,Hindee": "unknown_language",
        "8.mp3,one,None": "unknown_language",
        "7.mp3,one,en": "conflicting_text",
        "7.mp3,two,en": "conflicting_text",
        "=gone(),@one,en": "missing_audio",
        "other/9.mp3,one,en": "missing_audio",
        "x.mp3,one,en": "ambiguous_audio",
        "page.wav,one,en": "undecodable",
        "cut.wav,one,en": "undecodable",
        "slow.wav,one,en,0,70": "too_long",
        "long.wav,one,en,1,1.2": "too_short",
        "long.wav,one,en,9,12": "past_the_end",
        "long.wav,one,en,3,2": "bad_times",
        "long.wav,one,en,nan,2": "bad_times",
        "long.wav,one,en,,2": "bad_times",
        "long.wav,one,en,2,": "bad_times",
    }
    content = "split,file,text,lang,start,end\n" + "".join(f"train,{line}\n" for line in lines)
    content += "test,9.mp3,nine,en\n"
    summary = importer.run_import({"a.csv": content}, "--json", language=None)
    expected = {n: reason for n, reason in enumerate(lines.values(), 2) if reason}
    assert {line: row["reason"] for line, row in importer.read_dropped_rows().items()} == expected
    assert summary["imported"] == len(importer.read_rows()) == 5
    assert summary["rows"] == 5 + sum(summary["dropped"].values())
    assert "Did you mean 'Hindi'" in importer.read_dropped_rows()[10]["detail"]
    assert (
        importer.read_dropped_rows()[14]["audio"],
        importer.read_dropped_rows()[14]["text"],
    ) == ("'=gone()", "'@one")
    recipe = load_recipe(str(importer.output_directory / "recipe.yaml"))
    assert [stream_audio.language for stream_audio in recipe.streams] == ["en", "hi", "ta"]
    assert (recipe.data.max_seconds, recipe.data.pack_frames, recipe.train.steps) == (46, 1280, 300)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, [], "contains no manifest"),
        ({"a.csv": "file,txt\n", "b.csv": "x,y\n"}, [], "a.csv: it has no text column"),
        ({"a.csv": "file,text\n"}, [], "contains no clips"),
        ({"a.csv": "file,txet\n0.mp3,a\n"}, [], "Did you mean 'txet'? Name the column with --text"),
        (METADATA_FILES, ["--speaker-column", "speeker"], "Did you mean 'speaker'"),
        ({"a.csv": "file,text\ngone.mp3,a\n"}, [], "1 missing_audio, first at line 2 of a.csv"),
        ({"a.csv": "file;text;start;end\nlong.wav;a;1,250;3\n"}, [], "line 2 has the time 1,250"),
        ({"cuts.jsonl": [{"type": "MonoCut"}]}, [], "line 1 does not match Lhotse's schema"),
    ],
)
def test_invalid_input_is_reported_and_writes_no_output(importer, files, options, message):
    assert message in importer.run_import(files, *options, expected_exit_code=2)
    assert not importer.output_directory.exists()


def test_existing_output_is_not_modified(importer):
    importer.run_import(METADATA_FILES)
    original_rows = importer.read_rows()
    assert "is not empty" in importer.run_import(
        {"metadata.csv": "file,text\n0.mp3,a\n"}, expected_exit_code=2
    )
    assert importer.read_rows() == original_rows


@pytest.mark.slow
def test_output_is_independent_of_process_count(importer, monkeypatch):
    monkeypatch.setattr(shards, "MIN_SHARD_ROWS", 4)
    outputs = []
    for cpu_count in (1, 2):
        monkeypatch.setattr(shards, "count_usable_cpus", lambda cpu_count=cpu_count: cpu_count)
        importer.run_import(METADATA_FILES)
        outputs.append({file: file.read_bytes() for file in importer.output_directory.rglob("*.*")})
        shutil.rmtree(importer.output_directory)
    assert outputs[0] == outputs[1] and len(outputs[0]) > 4


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["hi", "ta"]), st.sampled_from(["", *"abcde"]))))
def test_split_keeps_training_rows_and_warns_of_speaker_overlap(rows):
    entries = [
        ManifestEntry(Path(), n, language=language, speaker=speaker, resolved_audio_path=str(n))
        for n, (language, speaker) in enumerate(rows)
    ]
    assign_test_split(entries, ParentSpeakers(ParentRun(), "calls"))
    for split in build_language_splits(entries).values():
        assert (
            len(split.training_entries)
            >= len(split.held_out_entries)
            >= (len(split.training_entries) > 1)
        )
        training_speakers, held_out_speakers = (
            {entry.speaker for entry in subset}
            for subset in (split.training_entries, split.held_out_entries)
        )
        if training_speakers & held_out_speakers or "" in training_speakers | held_out_speakers:
            assert list(split.format_warnings("It"))
        if split.is_speaker_disjoint:
            assert split.overlapping_row_count < len(split.training_entries)
