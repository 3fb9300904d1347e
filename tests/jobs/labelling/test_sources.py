"""Every row of every kind of source is written once with its id, or is listed in dropped.csv."""

import json
import os
import re

import numpy as np
import pytest
import soundfile
import yaml

from tests.support.local_loader import prepare_test_loader, take_batches, write_recipe
from tests.support.shards import make_numbered_clip, make_row, write_shard, write_stream
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.storage.store import Store


def write_clips(directory, names, seconds=1):
    """Write a numbered FLAC clip under each name, and return `directory`."""
    for number, name in enumerate(names, 1):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(audio.encode_flac(make_numbered_clip(number, seconds)))
    return directory


def get_fields(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_parquet_rows_keep_their_id_speaker_and_audio(labeller, tmp_path):
    rows = [make_row(n, id=f"clip-{n}") for n in range(30)]
    rows[3]["text"], rows[4]["audio"], rows[5]["audio"] = None, None, {"bytes": b"junk"}
    source = write_shard(tmp_path / "a.parquet", rows, row_group_size=20)
    result = labeller.run_label(source, "--shard-rows", 5)
    output, expected = labeller.read_rows(), rows[:4] + rows[6:]
    assert get_fields(output, "id", "speaker_id") == get_fields(expected, "id", "speaker_id")
    assert [row["audio"]["bytes"] for row in output] == [row["audio"]["bytes"] for row in expected]
    assert labeller.read_drop_reasons() == {"clip-4": "no_audio", "clip-5": "undecodable"}
    assert len(labeller.labelled_shards) == 6
    assert (result["model_labelled"], result["audited"], result["cer"]) == (1, 27, 0)
    fields = "text", "hypothesis", "confidence", "cer", "model_labelled"
    assert get_fields(output[2:4], *fields) == [
        ("see me", "see me", 0.2, 0, False),
        ("go home", "go home", 0.3, None, True),
    ]


def test_parquet_with_only_sample_arrays_is_identified_by_position(labeller, tmp_path):
    rows = [{"samples": make_numbered_clip(n, 1).tolist()} for n in (1, 2)]
    write_shard(tmp_path / "data/a.parquet", rows)
    labeller.run_label(tmp_path / "data", "--audio-column", "samples", "--sample-rate", SAMPLE_RATE)
    assert get_fields(labeller.read_rows(), "id", "text") == [
        ("a.parquet#0", "a cat"),
        ("a.parquet#1", "see me"),
    ]


def test_recipe_stream_supplies_columns_filter_and_corpus(labeller, tmp_path):
    rows = [make_row(n, "hi", sentence="मेरा बैग {bag}", ok=n != 8) for n in (2, 5, 8)]
    stream = {"name": "talk", "language": "hi", "files": write_shard(tmp_path / "a.parquet", rows)}
    stream |= {"columns": {"text": "sentence"}, "markup": "vaani", "corpus": "calls"}
    stream |= {"where": {"ok": True}, "speaker_in": [{"column": "audio.path", "pattern": r"(\d)"}]}
    result = labeller.run_label(write_recipe(tmp_path, [stream]), language=None)
    assert (result["cer"], result["dropped"]) == (0, {"filtered": 1})
    assert labeller.read_rows()[0]["split_keys"] == ["speaker::s0", "speaker::2"]
    [output_stream] = yaml.safe_load((tmp_path / "out/recipe.yaml").read_text())["streams"]
    assert (output_stream["corpus"], output_stream["markup"]) == ("calls", "vaani")


def test_hub_source_is_cached_within_the_limit_and_stays_pinned(labeller, tmp_path, hub):
    hub.add_repo("org/talk", write_stream(tmp_path, "talk", range(28))["files"])
    arguments = "hf://datasets/org/talk", "--shard-rows", 7, "--cache-gb", 0.0005
    labeller.run_label(*arguments)
    expected = labeller.read_rows()
    assert [row["id"] for row in expected] == [f"{n}.flac" for n in range(28)]
    assert 0 < sum(f.stat().st_size for f in tmp_path.glob("cache/*.range")) <= 500_000

    hub.add_repo("org/talk", write_stream(tmp_path, "newer", range(50, 60))["files"])
    (tmp_path / "out/shards/000002.parquet").unlink()
    labeller.run_label(*arguments)
    assert labeller.read_rows() == expected and labeller.labelled_shards == [0, 1, 2, 3, 2]


def test_audio_files_on_the_hub(labeller, tmp_path, hub):
    hub.add_repo("org/calls", write_clips(tmp_path / "calls", ["a.flac", "day/b.flac", "c.txt"]))
    labeller.run_label("hf://datasets/org/calls")
    assert get_fields(labeller.read_rows(), "id", "text") == [
        ("a.flac", "a cat"),
        ("day/b.flac", "see me"),
    ]


@pytest.mark.slow
def test_bucket_is_a_source_an_output_and_a_stream(labeller, tmp_path, s3):
    for number in range(1, 5):
        flac = audio.encode_flac(make_numbered_clip(number, 1))
        Store(f"{s3.url}/calls/{number}.flac").write_bytes(flac)
    labeller.output_directory = f"{s3.url}/labels"
    assert labeller.run_label(f"{s3.url}/calls")["model_labelled"] == 4
    [stream] = yaml.safe_load(Store(f"{s3.url}/labels/recipe.yaml").read_bytes())["streams"]
    assert take_batches(prepare_test_loader(tmp_path, [stream]), 1)
    labeller.output_directory = tmp_path / "out"
    assert labeller.run_label(f"{s3.url}/labels/*/*.parquet")["model_labelled"] == 4


def test_audio_directory_with_speakers_in_paths(labeller, tmp_path):
    legacy_name = os.fsdecode(b"ravi/caf\xe9.flac")
    calls = write_clips(tmp_path / "calls", ["asha/1.flac", legacy_name, "asha/.hidden.flac"])
    (calls / "=broken.wav").write_text("<html>")
    (calls / "README.txt").write_text("Calls from March.\nDo not share.\n")
    result = labeller.run_label(calls, "--speaker-pattern", "^(.+)/")
    assert get_fields(labeller.read_rows(), "id", "speaker_id", "model_labelled") == [
        ("asha/1.flac", "asha", True),
        (r"ravi/caf\udce9.flac", "ravi", True),
    ]
    assert labeller.read_drop_reasons() == {"'=broken.wav": "undecodable"}
    assert result["unknown_speaker_rows"] == 0


def test_each_channel_of_a_glob_of_files(labeller, tmp_path):
    channels = [make_numbered_clip(number, 1) for number in (1, 2)]
    soundfile.write(tmp_path / "call.wav", np.stack(channels, axis=1), SAMPLE_RATE)
    labeller.run_label(tmp_path / "*.wav", "--channel", "each")
    assert get_fields(labeller.read_rows(), "id", "text") == [
        ("call.wav#0", "a cat"),
        ("call.wav#1", "see me"),
    ]


RECORDING = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.flac"}]}
RECORDING |= {"sampling_rate": SAMPLE_RATE, "duration": 1}
CUT = {"id": "a", "type": "MonoCut", "start": 0, "duration": 1, "channel": 0, "supervisions": []}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("calls.csv", "file_name,speaker\r\na.flac,asha\r\n", ("a.flac", "asha")),
        ("metadata.csv", "file_name\na.flac\n", ("a.flac", None)),
        ("nemo.jsonl", '{"audio_filepath": "a.flac", "duration": 1}', ("a.flac", None)),
        ("wav.scp", "utt1 a.flac\n", ("utt1", None)),
        ("cuts.jsonl", json.dumps(CUT | {"recording": RECORDING}), ("a", None)),
        ("recordings.jsonl", json.dumps(RECORDING), ("a", None)),
    ],
)
@pytest.mark.parametrize("is_directory", [False, True])
def test_manifest_without_transcripts(labeller, tmp_path, name, content, expected, is_directory):
    calls = write_clips(tmp_path / "calls", ["a.flac", "unlisted.flac"])
    (calls / name).write_text(content, "utf-16" if name == "calls.csv" else "utf-8")
    labeller.run_label(calls if is_directory else calls / name)
    assert get_fields(labeller.read_rows(), "id", "speaker_id", "text") == [(*expected, "a cat")]


def test_manifest_rows_with_segments_languages_and_partial_transcripts(labeller, tmp_path):
    clips = [make_numbered_clip(number, 1) for number in range(1, 7)]
    (tmp_path / "long.flac").write_bytes(audio.encode_flac(np.concatenate(clips)))
    lines = [
        "id,file_name,start,end,text,language,split",
        "tagged,long.flac,0,1,A cat. [noise],,",
        "hindi,long.flac,1,2,,Hindi,",
        "incomplete,long.flac,2,3,go <unk>,,test",
        "french,long.flac,3,4,,fr,",
        "odia,long.flac,4,5,,Odia,",
        "repeated,long.flac,0,1,A cat.,,",
        "late,long.flac,8,9,,,",
        "missing,other.flac,0,1,,,",
    ]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    labeller.run_label(tmp_path / "rows.csv")
    assert get_fields(labeller.read_rows(), "id", "start", "text", "language", "cer", "split") == [
        ("tagged", 0, "A cat.", "en", 0, None),
        ("hindi", 1, "मेरा bag", "hi", None, None),
        ("incomplete", 2, "go home", "en", None, "test"),
    ]
    assert labeller.read_drop_reasons() == {
        "french": "unsupported_language",
        "odia": "unsupported",
        "repeated": "duplicate",
        "late": "past_the_end",
        "missing": "missing_audio",
    }


def test_open_ended_segment_is_cut_from_its_start(labeller, tmp_path):
    calls = write_clips(tmp_path / "calls", ["a.flac"], seconds=6)
    (calls / "wav.scp").write_text("a a.flac\n")
    (calls / "segments").write_text("tail a 1.5 -1\n")
    (calls / "text").write_text("tail an ignored transcript\n")
    labeller.run_label(calls, "--max-seconds", 4, "--ignore-column", "text")
    rows = labeller.read_rows()
    samples = np.concatenate([audio.decode_audio(row["audio"]["bytes"]) for row in rows])
    assert np.array_equal(samples, make_numbered_clip(1, 6)[round(1.5 * SAMPLE_RATE) :])
    assert get_fields(rows, "id", "start")[0] == ("tail@0.00", 1.5) and len(rows) == 2


@pytest.mark.parametrize(
    ("name", "content", "expected_ids"),
    [
        ("speakers.csv", "id,age\nasha,30\n", ["a.flac", "b.flac"]),
        ("train.csv", "path,sentence\na.flac,a cat\n", ["a.flac"]),
    ],
)
def test_tables_that_are_not_manifests_are_skipped(labeller, tmp_path, name, content, expected_ids):
    calls = write_clips(tmp_path / "calls", ["a.flac", "b.flac"])
    (calls / name).write_text(content)
    if name == "train.csv":
        (calls / "clip_durations.tsv").write_text(
            "clip\tduration[ms]\na.flac\t1000\nb.flac\t1000\n"
        )
    labeller.run_label(calls)
    assert [row["id"] for row in labeller.read_rows()] == expected_ids


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", [], "No Parquet or audio file matches"),
        ("a.parquet", ["--text-column", "txt"], "no column 'txt'. Did you mean 'text'"),
        ("a.parquet", ["--speaker-column", "who"], "no shard has the column 'who'"),
        ("a.parquet", ["--channel", "0"], "--channel has no effect on Parquet"),
        ("a.parquet", ["--language", "Odia"], "No row of .* was labelled.\n  1 unsupported"),
        ("a.parquet", ["--language", "Klingon"], "Unknown language"),
        ("a.parquet", ["--decode", "beam"], "no effect on the baseline"),
        ("calls", ["--speaker-pattern", "^(x)/"], "matches no path, such as 'a.flac'"),
        ("calls", ["--speaker-pattern", "x"], "no capture group"),
        ("", [], "--out is inside"),
    ],
)
def test_invalid_request_names_its_cause(labeller, tmp_path, source, options, message):
    write_shard(tmp_path / "a.parquet", [make_row(1)])
    write_clips(tmp_path / "calls", ["a.flac"])
    assert re.search(message, labeller.run_label(tmp_path / source, *options, expected_exit_code=2))
    assert labeller.run_label(tmp_path / "a.parquet")["rows"] == 1


def test_transcribe_refers_parquet_to_label(labeller, tmp_path):
    shard = write_shard(tmp_path / "data/a.parquet", [make_row(1)])
    for source in (shard, tmp_path / "data", "hf://datasets/org/talk"):
        _, errors = labeller.run_command(
            "transcribe", source, "--model", tmp_path, expected_exit_code=2
        )
        assert f"run `triveni label {source} --model" in errors
