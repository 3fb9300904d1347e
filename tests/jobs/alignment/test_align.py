"""`triveni align`, with a model that outputs "a" for each beep."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support.beep_model import save_beep_model, synthesize_beeps
from tests.support.manual import SHELL_LANGUAGES, extract_code_blocks, extract_commands
from tests.support.processes import REPOSITORY_ROOT, read_jsonl
from triveni.jobs.alignment import transcripts
from triveni.jobs.cli import main

pytestmark = pytest.mark.slow

BEEP_STARTS = [20, 32, 44, 56, 68, 140, 152, 164, 176, 188]
SENTENCE = "A a a, a a."
TRANSCRIPT = f"{SENTENCE}\nThis line was never spoken.\n{SENTENCE}\n"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_beep_model(tmp_path_factory.mktemp("beeps"))


@pytest.fixture
def run_command(model_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_recording("talk.wav")
    Path("talk.txt").write_text(TRANSCRIPT)

    def run_arguments(*arguments, expected_exit_code=0):
        model = ["--model", str(model_directory), "--precision", "float32"]
        with pytest.raises(SystemExit) as exit_info:
            main([*arguments, *model * (arguments[0] == "align")])
        captured = capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, captured.err
        return captured

    return run_arguments


def write_recording(name, channel_count=1):
    """Write the beeps to the last channel."""
    samples = np.zeros((220 * 640, channel_count), np.int16)
    samples[:, -1] = synthesize_beeps(BEEP_STARTS, 220)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, samples, 16_000, format="WAV")


def read_imported_rows(directory):
    return [row for f in Path(directory).rglob("*.parquet") for row in pq.read_table(f).to_pylist()]


def test_every_format_is_written_and_import_reads_the_directory(run_command):
    write_recording("my call.wav", channel_count=2)
    run_command("align", "my call.wav", "talk.txt", "-o", "out", "--channel=1", "--speaker=asha")
    (result,) = read_jsonl(Path("out/my call.ch1.json"))
    assert [word["text"] for word in result["words"]] == TRANSCRIPT.split()
    starts = [word["start"] for word in result["words"]]
    assert starts[5:10] == [None] * 5
    assert starts[:5] + starts[10:] == pytest.approx(np.array(BEEP_STARTS) / 25, abs=0.05)
    ctm_fields = Path("out/my call.ch1.ctm").read_text().splitlines()[0].split()
    assert ctm_fields[:3] == ["my_call", "2", "0.80"] and ctm_fields[4] == "a"
    srt = Path("out/my call.ch1.srt").read_text()
    assert srt.startswith("1\n00:00:00,800 --> ") and srt.count(SENTENCE) == 2

    run_command("import", "out", "--out", "data")
    rows = read_imported_rows("data")
    assert [(row["text"], row["speaker_id"]) for row in rows] == [(SENTENCE, "asha")] * 2
    for row in rows:
        Path("segment.flac").write_bytes(row["audio"]["bytes"])
        Path("segment.txt").write_text(row["text"])
        ctm = run_command("align", "segment.flac", "segment.txt", "-f", "ctm").out
        assert len(ctm.splitlines()) == 5


def test_encodings_and_subtitles_give_the_same_words(run_command):
    expected = json.loads(run_command("align", "talk.wav", "talk.txt").out)
    Path("utf16.txt").write_bytes(TRANSCRIPT.replace("\n", "\r\n").encode("utf-16"))
    cues = (f"1\n00:09:00,000 --> 00:09:01,000\n<i>{t}</i>\n\n" for t in TRANSCRIPT.splitlines())
    Path("old.SRT").write_text("".join(cues), "utf-8-sig")
    for name in ("utf16.txt", "old.SRT"):
        assert json.loads(run_command("align", "talk.wav", name).out) == expected


def test_directory_continues_after_errors_and_resumes(run_command):
    for name in ("good", "sub/nested", "unmatched", "untranscribed"):
        write_recording(f"audio/{name}.wav")
    Path("audio/corrupt.wav").write_bytes(b"RIFF")
    for name in ("good", "sub/nested", "corrupt"):
        Path(f"audio/{name}.txt").write_text(TRANSCRIPT)
    Path("audio/unmatched.txt").write_text("This line was never spoken.")
    arguments = "align", "audio", "audio", "-o", "out", "-f", "ctm"
    errors = run_command(*arguments, expected_exit_code=2).err
    for expected in ("untranscribed.wav has no transcript", "decode audio/corrupt", "No word"):
        assert expected in errors
    assert sorted(map(str, Path("out").rglob("*.ctm"))) == ["out/good.ctm", "out/sub/nested.ctm"]

    os.utime("audio/good.wav", (1, 1))
    os.utime("out/good.ctm", (2, 2))  # Only the transcript is newer.
    errors = run_command(*arguments, expected_exit_code=2).err
    assert "nested.wav: it is aligned" in errors and "good.ctm exists, and is older" in errors


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("talk.txt talk.wav", "Pass the recording first"),
        ("talk.wav talk.docx", "not plain text"),
        ("talk.wav missing.txt", "Cannot read missing.txt"),
        ("talk.wav tags.txt", "contains no words"),
        ("talk.wav mojibake.txt", "wrong encoding"),
        ("talk.wav long.txt", "exceeds 100 characters"),
        ("talk.wav hindi.txt", "can spell only 0"),
        ("talk.wav talk.txt -f srt -f ctm", "Pass --output-dir"),
        ("talk.wav talk.txt -f cmt", "Did you mean 'ctm'"),
        ("talk.wav talk.srt -o . --overwrite", "would replace the input talk.srt"),
        ("- talk.txt -o out", "needs the recording's path"),
    ],
)
def test_invalid_input_is_rejected(run_command, monkeypatch, arguments, expected):
    monkeypatch.setattr(transcripts, "MAX_TRANSCRIPT_CHARS", 100)
    files = {"tags": "[music] ...", "mojibake": "à¤˜à¤°", "long": "a " * 60, "hindi": "घर चलो"}
    for name, text in files.items():
        Path(f"{name}.txt").write_text(text)
    assert expected in run_command("align", *arguments.split(), expected_exit_code=2).err


def test_guide_commands_run_in_sequence(run_command):
    for name in ("talk.mp3", "recordings/one.mp3", "recordings/two.mp3"):
        write_recording(name)
    Path("transcripts").mkdir()
    for name in ("one", "two"):
        Path(f"transcripts/{name}.txt").write_text(TRANSCRIPT)
    for language, script in extract_code_blocks(REPOSITORY_ROOT / "docs/guides/alignment.md"):
        for argv in extract_commands(script) if language in SHELL_LANGUAGES else ():
            if argv[1] in ("align", "import"):
                run_command(*argv[1:])  # The fixture's --model comes last, and takes precedence.
    assert len(read_imported_rows("data")) == 4
