"""Every manifest format gives the same score, or an error message with the cause."""

import json
import os

import pytest

from tests.support.workbooks import build_workbook
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.evaluation.file_scoring import score_files
from triveni.jobs.evaluation.id_matching import match_ids
from triveni.jobs.transcribe import formats
from triveni.model.inference.transcript import Transcript, Word

JSONL_MANIFEST = (
    '{"id": 1, "text": "घर चलो"}\n{"id": "b", "text": "go, home"}\n{"id": "c", "text": ""}\n'
)


@pytest.fixture
def run_score(tmp_path, capsys):
    def run_command(
        references, hypotheses, *options, names=("ref.jsonl", "hyp.jsonl"), expected_exit_code=0
    ):
        for name, content in zip(names, (references, hypotheses), strict=True):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(SystemExit) as exit_info:
            main(["score", *(str(tmp_path / name) for name in names), *options])
        output, errors = capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return json.loads(output) if "--json" in options else output + errors

    return run_command


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff" + JSONL_MANIFEST.replace("\n", "\r\n\r\n")),
        ("a.txt", JSONL_MANIFEST.replace('""', "null")),
        ("a.csv", '\ufeffID,Text\r\n1,घर चलो\r\n,\r\nb,"go,\r\nhome"\r\nc,\r\n'),
        ("a.CSV", "My test set\n\ntranscript ; id;notes\nघर चलो;1;x\ngo, home;b\n;c;\n"),
        ("a.tsv", 'id\tsentence\n1\t"घर चलो\nb\tgo, home\nc\t\n'),
        ("a.tsv", "1\tघर चलो\nb\tgo, home\nc\t\n"),
        ("a.txt", "id\ttext\r\n1\tघर चलो\r\nb\tgo, home\r\nc\t#NAME?\r\n".encode("utf-16")),
        ("a.json", "[" + JSONL_MANIFEST.strip().replace("\n", ",").replace('""', "NaN") + "]"),
        (
            "a.xlsx",
            build_workbook({"A": [["id", "text"], [1, "घर चलो"], ["b", "go, home"], ["c"]]}),
        ),
        ("a.tsv", "Utterance Name\tWords\n1\tघर चलो\nb\tgo, home\nc\t\n"),
        ("a.txt", "# Exported\n# in May\n1;घर चलो\nb;go, home\nc;\n"),
        ("a.csv", "1|घर चलो|घर चलो\nb|go, home|go, home\nc||\n"),
        ("text", "wav\\001.WAV घर चलो\n/data/b.mp3 go, [noise] home\n./c <unk>\n"),
        ("text", "1 घर चलो\rb  go, home\rc\r"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_all_manifest_formats_give_the_same_score(run_score, name, content):
    for contents, names in [
        ((content, JSONL_MANIFEST), (name, "b.jsonl")),
        ((JSONL_MANIFEST, content), ("b.jsonl", name)),
    ]:
        result = run_score(*contents, "--json", names=names)
        assert [result[k] for k in ("cer", "wer", "clips", "skipped", "missing")] == [0, 0, 2, 1, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\nb,go, home\n", "line 2 is malformed (more cells"),
        ("a.csv", 'id,text\nb,"go\nc,home\n', "line 2 is malformed"),
        ("a.csv", "1,go,home\n", "no header"),
        ("a.tsv", "Datei\tSatz\n1\tgo\n2\thome\n", "no header"),
        ("a.tsv", "The clips that we recorded in May\n1\tgo\n2\thome\n", "no header"),
        ("a.csv", "id,reference\n1,घर चलो\n", "--hypothesis-column"),
        ("a.csv", "id,text,whisper\n1,घर चलो,घर जाओ\n", "'whisper' also contains text"),
        ("a.json", '{"id": 1, "pred_text": "a"}\n{"id": "b", "text": "go home"}', "one column"),
        ("text", "x/b.wav go\ny/b.wav home\n", "'b' may be 'x/b.wav' or 'y/b.wav'"),
        ("a.tsv", "1\tspeaker\tgo\n", "no header"),
        ("a.jsonl", '["go"]', "line 1 is not a JSON object"),
        ("a.jsonl", '{"id": 1, "txt": "go"}', "needs both an id and a text"),
        ("a.jsonl", '{"id": 1, "text": ["go"]}', "line 1 needs a text"),
        ("text", "b go\nb home\n", "line 2 repeats the id 'b'"),
        ("text", "x.wav go\n", "has none of the ids"),
        ("text", "\n", "contains no transcripts"),
        ("text", "b café".encode("cp1252"), "is not UTF-8"),
    ],
)
def test_rejects_ambiguous_or_malformed_manifests(run_score, name, content, message):
    assert message in run_score(
        JSONL_MANIFEST, content, names=("ref.jsonl", name), expected_exit_code=2
    )


def test_missing_hypothesis_counts_as_deletions_and_is_reported(run_score):
    hypotheses = '{"file": "1", "text": "घर चलो"}\n{"file": "z", "text": "more"}'
    result = run_score(JSONL_MANIFEST, hypotheses, "--json")
    assert (result["wer"], result["missing"], result["extra"]) == (50, 1, 1)
    assert "is missing 1 clip, which counts as deleted: b" in run_score(JSONL_MANIFEST, hypotheses)


def test_scoring_rules_normalize_raw_references_differently(run_score):
    reference, hypothesis = (
        '{"id": 1, "text": "धीरे-धीरे बैग {bag}"}',
        '{"id": 1, "text": "धीरे धीरे बैग"}',
    )
    standard = run_score(reference, hypothesis, "--json", "--markup", "vaani")
    assert (standard["wer"], standard["sn_wer"]) == (pytest.approx(100 / 3), 0)
    assert (
        run_score(reference, hypothesis, "--json", "--rule", "vistaar", "--language", "hi")["wer"]
        == 100
    )
    assert run_score(reference, hypothesis, "--json", "--rule", "vaani")["wer"] == 100
    assert "Give --language" in run_score(
        reference, hypothesis, "--rule", "vistaar", expected_exit_code=2
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"audio_filepath": "a.wav", "text": "go home", "pred_text": "go on"}', []),
        ("id,reference,hypothesis\na,go home,go on\n", []),
        ("id,Prediction,Ground Truth\na,go on,go home\n", []),
        (
            "n,a,b\nx,go home,go on\n",
            ["--id-column=n", "--reference-column=a", "--hypothesis-column=b"],
        ),
    ],
)
def test_reads_references_and_hypotheses_from_one_file(run_score, content, options):
    assert run_score(content, content, "--json", *options, names=("a.txt", "a.txt"))["wer"] == 50


@pytest.mark.parametrize("rule", ["standard", "vistaar", "vaani"])
def test_rejects_references_that_are_all_empty(run_score, rule):
    references = '{"id": 1, "text": ""}\n{"id": "b", "text": "???? ??"}'
    assert "nothing to score" in run_score(
        references, JSONL_MANIFEST, "--rule", rule, "--language=hi", expected_exit_code=2
    )


def test_speaker_id_variants_are_resampled_as_one_speaker(run_score):
    content = "id,text,speaker\n1,a,John\n2,b,john\n3,c,Asha\n"
    assert run_score(content, content, "--json", names=("a.csv", "b.csv"))["speakers"] == 2


def score_with_defaults(references, hypotheses):
    return score_files(references, [hypotheses], rule="standard", language=None, markup=None)[0]


def test_every_output_of_transcribe_is_scored(tmp_path):
    texts = ["go", "r&d", "7"]
    words = [
        Word(text=text, start=2.0 * n, end=2.0 * n + 1, confidence=1.0, language="en")
        for n, text in enumerate(texts)
    ]
    transcript = Transcript(tuple(words), "en", duration=6.0, rtf=0.1)
    references = tmp_path / "references.csv"
    references.write_text("id,file_name,text\nutt1,my talk.wav,go r&d 8\n")
    outputs = {
        "rtf.txt": formats.render_tsv_row("calls/my talk.wav", transcript, show_rtf=True),
        "stdout.json": formats.render_transcript("json", "calls/my talk.wav", transcript),
    }
    for name, suffix in formats.SUFFIX_BY_FORMAT.items():
        outputs[f"{name}/my talk{suffix}"] = formats.render_transcript(
            name, "my talk.wav", transcript
        )
        outputs[f"live/my talk{suffix}"] = "".join(formats.render_live_transcript(name, words))
    for name, content in outputs.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    for name in [*outputs, *formats.SUFFIX_BY_FORMAT, "live"]:
        assert score_with_defaults(references, tmp_path / name)["wer"] == 25, name


def test_each_channel_is_scored_as_a_separate_clip(run_score):
    references = "file,channel,text\ncall.wav,0,go\ncall.wav,1,home\n"
    as_json = [{"file": "call.wav", "channel": n, "text": "home"} for n in (1, 0)]
    for hypotheses in (json.dumps(as_json), "x/call.wav#1\thome\nx/call.wav#0\thome\n"):
        assert run_score(references, hypotheses, "--json", names=("a.csv", "b.txt"))["wer"] == 50


def test_reads_hypotheses_from_a_pipe(tmp_path):
    (tmp_path / "references").write_text("a go\nb home\n")
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, b"a.wav\tgo\nb.wav\ton\n")
    os.close(write_descriptor)
    (tmp_path / "pipe").symlink_to(f"/dev/fd/{read_descriptor}")
    assert score_with_defaults(tmp_path / "references", tmp_path / "pipe")["wer"] == 50
    os.close(read_descriptor)


@pytest.mark.parametrize(
    ("reference_ids", "hypothesis_ids", "expected"),
    [
        ("1.wav sub/1.wav", "data/sub/1.wav data/1.wav", "data/1.wav data/sub/1.wav"),
        ("a.wav a.mp3", "x/a.mp3 x/a.wav", "x/a.wav x/a.mp3"),
        ("/old/1.wav /old/2.wav", "/new/2.flac /new/1.flac", "/new/1.flac /new/2.flac"),
        ("s1/1 s1/2", "s1/2 s2/1", "s1/2"),
        ("7 07", "07.wav 7.wav", "7.wav 07.wav"),
        ("a.wav#0 a.wav#1 b.wav", "a.ch1 a.ch0 b.ch1", "a.ch0 a.ch1 b.ch1"),
        ("a.wav#0", "a.wav#1", ""),
        ("take.1", "take.2", ""),
    ],
)
def test_ids_match_by_their_longest_common_suffix(reference_ids, hypothesis_ids, expected):
    matches = match_ids(reference_ids.split(), hypothesis_ids.split())
    assert [matches[name] for name in reference_ids.split() if name in matches] == expected.split()


def test_rejects_id_that_matches_two_references():
    with pytest.raises(InputError, match="'1' may be 'a/1' or 'b/1'"):
        match_ids(["a/1", "b/1"], ["1"])
