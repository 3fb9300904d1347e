"""`import` reads or reports every manifest, and applies its channel, time and split columns."""

import datetime
import json

import pytest

from tests.support.importing import DIGIT_WORDS, create_importer, format_manifest, write_audio_files  # noqa: F401
from tests.support.workbooks import build_workbook
from triveni.jobs.config.recipe_files import load_recipe

THREE_ROWS = [{"file": f"{n}.mp3", "text": DIGIT_WORDS[n]} for n in range(3)]
STEREO_TEXTS = ["one two", "seven eight"]


def build_stereo_rows(column, labels):
    pairs = zip(labels, STEREO_TEXTS, strict=True)
    return [{"audio_filepath": "call.wav", "text": text, column: label} for label, text in pairs]


@pytest.mark.parametrize(
    ("column", "labels", "options"),
    [
        ("channel_selector", [0, [1]], []),
        ("channel", [0, 1], []),
        ("Channel", ["1", 2.0], []),
        ("channel", ["A", "B"], []),
        ("side", ["Left", "right"], ["--channel-column", "side"]),
    ],
)
def test_channel_column_selects_channel_per_row(importer, column, labels, options):
    importer.run_import({"a.json": build_stereo_rows(column, labels)}, *options)
    assert importer.read_verified_texts() == STEREO_TEXTS
    assert len({row["id"] for row in importer.read_rows()}) == 2


@pytest.mark.parametrize(
    "files",
    [
        {"wav.scp": "r call.wav\n", "segments": "a r 0 2 0\nb r 0 2 1\n"},
        {"wav.scp": "a call.wav\nb call.wav\n", "reco2file_and_channel": "a call A\nb call B\n"},
    ],
)
def test_kaldi_channels_are_selected(importer, files):
    importer.run_import(files | {"text": "a one two\nb seven eight\n"})
    assert importer.read_verified_texts() == STEREO_TEXTS


def test_lhotse_cut_channel_overrides_supervision_channel(importer):
    recording = {"sources": [{"type": "file", "channels": [0, 1], "source": "call.wav"}]}
    supervisions = [{"text": "one two", "channel": [0, 1]}, {"text": "seven eight"}]
    cut = {"id": "c", "type": "MonoCut", "start": 0, "recording": recording}
    cuts = [
        cut | {"channel": channel, "supervisions": [supervision | {"start": 0, "duration": 2}]}
        for channel, supervision in enumerate(supervisions)
    ]
    importer.run_import({"cuts.jsonl": cuts})
    assert importer.read_verified_texts() == STEREO_TEXTS


def test_ambiguous_channel_numbering_needs_an_option(importer):
    files = {"a.csv": "file,text,channel\ncall.wav,one two,1\n3.mp3,three,BBC\n"}
    assert "--first-channel" in importer.run_import(files, expected_exit_code=2)
    importer.run_import(files, "--first-channel", "1")
    assert importer.read_verified_texts() == ["one two", "three"]


def test_invalid_channel_drops_the_row(importer):
    rows = [
        "call.wav,one,agent",
        "call.wav,one,5",
        "1.mp3,one,0",
        "1.mp3,two,1",
        "call.wav,one two,0",
    ]
    summary = importer.run_import({"a.csv": "\n".join(["file,text,channel", *rows])}, "--json")
    assert (summary["dropped"], importer.read_verified_texts()) == ({"bad_channel": 4}, ["one two"])


@pytest.mark.parametrize(
    ("columns", "cells", "options"),
    [
        ("start_ms,end_ms", "{n}000,{next}000", []),
        ("Start Time (ms),durationMs", '"{n},000",1000', []),
        ("a_ms,b", "{n}000,{next} s", ["--start-column", "a_ms", "--end-column", "b"]),
    ],
)
def test_times_are_parsed_in_column_units(importer, columns, cells, options):
    importer.run_import(
        {"a.csv": format_manifest(f"file,text,{columns}", "long.wav,{word}," + cells, [1, 2])},
        *options,
    )
    assert importer.read_verified_texts() == ["one", "two"]


@pytest.mark.parametrize(
    ("column", "value", "role"),
    [
        ("start_sample", "16000", "start"),
        ("mic_channel", "B", "channel"),
        ("subset", "test", "split"),
    ],
)
def test_rejects_unused_segment_channel_or_split_column(importer, column, value, role):
    files = {"a.csv": f"file,text,start_date,{column}\n1.mp3,one,2024-05-01,{value}\n"}
    assert f"--{role}-column '{column}'" in importer.run_import(files, expected_exit_code=2)
    importer.run_import(files, "--ignore-column", column)
    assert importer.read_verified_texts() == ["one"]


def test_language_option_does_not_override_language_column(importer):
    languages = ["French", "", "NULL", "en", "en"]
    rows = [
        {"file": f"{n}.mp3", "text": DIGIT_WORDS[n], "source_lang": language}
        for n, language in enumerate(languages)
    ]
    rows[4]["target_lang"] = "de"
    assert importer.run_import({"a.json": rows}, "--json")["dropped"] == {
        "unknown_language": 1,
        "translation": 1,
    }
    assert importer.read_verified_texts() == ["one", "three", "two"]


def test_every_manifest_is_imported_or_reported_as_skipped(importer):
    rows = {"train_calls.csv": [0], "metadata.csv": [1], "other.csv": [2], "a/b/c/d/x.csv": [3]}
    files = {
        name: format_manifest("file,text", "{n}.mp3,{word}", digits)
        for name, digits in rows.items()
    }
    non_manifests = {
        "speakers.csv": "id,age\ns1,30\n",
        "test_durations.tsv": "0.mp3\t1\n",
        "README.txt": "Hi",
    }
    summary = importer.run_import(
        files | non_manifests, "--json", "--audio-folder", str(importer.data_directory)
    )
    assert importer.read_verified_texts() == sorted(DIGIT_WORDS[:4])
    assert set(summary["skipped"]) == {
        str(importer.data_directory / name) for name in non_manifests
    }


def test_common_voice_imports_validated_and_skips_other_clips(importer):
    parts = {"train": [0], "test": [1], "validated": [0, 1, 2], "invalidated": [3], "other": [4]}
    header, line = "client_id\tpath\tsentence", "s{n}\t{n}.mp3\t{word}"
    output = importer.run_import(
        {f"{name}.tsv": format_manifest(header, line, digits) for name, digits in parts.items()}
    )
    assert (importer.read_verified_texts("en/train"), importer.read_verified_texts("en/test")) == (
        ["two", "zero"],
        ["one"],
    )
    assert f"Skipped {importer.data_directory}/invalidated.tsv" in output and "other.tsv" in output


def test_tags_null_values_and_mojibake_are_excluded_from_training(importer):
    reasons = {
        "[noise] एक <SPOKEN_NOISE>": "",
        "\x1b[32mदो\x1b[0m&nbsp;(laughs) ++breath++ !SIL": "",
        "क्या ??": "",
        "<unk> तीन": "unintelligible",
        "मैं ???? गया": "unintelligible",
        "चार (inaudible)": "unintelligible",
        "[music]": "empty_text",
        "???? ticket ??": "no_text",
        "आज".encode().decode("cp1252"): "no_text",
        "घ\ufffdर": "no_text",
        **dict.fromkeys(["#NAME?", "#DIV/0!", "NULL", "nan", float("nan")], "no_text"),
    }
    rows = [
        {"file": "long.wav", "offset": index / 2, "duration": 1, "text": text}
        for index, text in enumerate(reasons)
    ]
    assert "removed from 2 transcripts" in importer.run_import({"a.json": rows}, language="Hindi")
    expected = {line: reason for line, reason in enumerate(reasons.values(), 1) if reason}
    assert {line: row["reason"] for line, row in importer.read_dropped_rows().items()} == expected
    assert sorted(row["text"] for row in importer.read_rows()) == ["एक", "क्या ??", "दो"]


def test_markup_option_keeps_text_and_is_written_to_recipe(importer):
    importer.run_import(
        {"a.csv": "file,text\n0.mp3,बस {bus}\n1.mp3,घर\n"}, "--markup", "vaani", language="Hindi"
    )
    assert "बस {bus}" in [row["text"] for row in importer.read_rows()]
    recipe = load_recipe(str(importer.output_directory / "recipe.yaml"))
    assert {source.markup for source in (*recipe.streams, *recipe.eval)} == {"vaani"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.xlsx",
            build_workbook({"A": [["Calls"], [], ["id", "text"], *enumerate(DIGIT_WORDS[:3])]}),
        ),
        ("a.txt", format_manifest("file\ttext", "{n}.mp3\t{word}\r", range(3)).encode("utf-16")),
        ("a.json", json.dumps(THREE_ROWS)),
        ("a.json", "".join(json.dumps(row, indent=1) for row in THREE_ROWS)),
        ("line_index.tsv", format_manifest("", "{n}\t{word}", range(3))),
        ("line_index.tsv", format_manifest("", "{n}\t\t{word}", range(3))),
        ("utt_spk_text.tsv", format_manifest("", "{n}\ts{n}\t{word}", range(3))),
        ("metadata.csv", "0|zero|zero\n1|1|one\n2|Two|two\n"),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "bytes",
)
def test_common_manifest_formats_are_imported(importer, name, content):
    importer.run_import({name: content})
    assert importer.read_verified_texts() == ["one", "two", "zero"]


def test_rejects_headerless_manifest_with_unknown_third_column(importer):
    assert "no header" in importer.run_import(
        {"metadata.csv": format_manifest("", "{n}|asha|{word}")}, expected_exit_code=2
    )


def test_worksheet_names_set_splits_and_merged_cells_repeat(importer):
    header = ["file", "text", "start", "end"]
    sheets = {
        "Train": [header, ["long.wav", "one", 1, datetime.time(0, 0, 2)], [None, "two", 2, 3.0]],
        "Test": [header, ["long.wav", "five", 5, datetime.timedelta(seconds=6)]],
        "Old": [header, ["long.wav", "wrong", 7, 8]],
        "Notes": [["Recorded in 2024"]],
    }
    summary = importer.run_import({"a.xlsx": build_workbook(sheets, ["A2:A3"], ["Old"])}, "--json")
    assert (importer.read_verified_texts("en/train"), importer.read_verified_texts("en/test")) == (
        ["one", "two"],
        ["five"],
    )
    assert list(summary["skipped"]) == [
        f"{importer.data_directory}/a.xlsx[{name}]" for name in ("Old", "Notes")
    ]


def test_id_without_leading_zeros_must_match_one_file(importer):
    for number, name in enumerate(["0041", "0042", "042"]):
        (importer.data_directory / f"clips/{number}.mp3").rename(
            importer.data_directory / f"clips/{name}.mp3"
        )
    summary = importer.run_import({"a.csv": "id,text\n41,zero\n42,one\n"}, "--json")
    assert (importer.read_verified_texts(), summary["dropped"]) == (
        ["zero"],
        {"ambiguous_audio": 1},
    )


@pytest.mark.parametrize("spellings", [("John", "john"), ("John Smith", "john_smith"), ("7", "७")])
def test_speaker_id_variants_are_assigned_to_one_split(importer, spellings):
    speakers = [*spellings, *["asha"] * 8]
    rows = [
        {"file": f"{n}.mp3", "text": DIGIT_WORDS[n], "speaker": s} for n, s in enumerate(speakers)
    ]
    importer.run_import({"a.json": rows})
    assert importer.read_verified_texts("en/test") == ["one", "zero"]
