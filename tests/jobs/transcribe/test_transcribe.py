"""`triveni transcribe`, with a model that outputs "a" for each beep."""

import errno
import itertools
import json
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from tests.support.beep_model import save_beep_model, synthesize_beeps
from triveni.jobs.cli import main
from triveni.jobs.transcribe.formats import render_transcript
from triveni.model.decoding.decoder import DecodingStream
from triveni.model.inference.transcript import Transcript, Word

NO_RAY_SCRIPT = """
import sys
from triveni import Recogniser
from triveni.jobs.cli import main
assert Recogniser.load(sys.argv[3]).transcribe("a.wav").duration == 2
try:
    main()
finally:
    assert "ray" not in sys.modules
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    directory = save_beep_model(tmp_path_factory.mktemp("beeps"))
    return ["transcribe", "--model", str(directory), "--precision", "float32"]


@pytest.fixture
def transcribe(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(arguments, expected_exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main([*command, *arguments.split()])
        assert exit_info.value.code == expected_exit_code
        return capsys.readouterr()

    return run_command


def write_beeps(name, *starts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, synthesize_beeps(starts, 50), 16_000, format="WAV")


def list_files(directory):
    return sorted(str(p.relative_to(directory)) for p in Path(directory).rglob("*") if p.is_file())


def test_directory_is_transcribed_in_order_and_invalid_files_are_reported(transcribe):
    write_beeps("in/b.wav", 5, 30)
    write_beeps("in/a/no-suffix", 5)
    write_beeps("in/quiet.WAV")
    write_beeps("in/.hidden/c.wav", 5)
    Path("in/a/loop").symlink_to("..")
    Path("in/notes.txt").write_text("Not audio.")
    Path("in/a/cut.wav").write_bytes(Path("in/b.wav").read_bytes()[:30_000])
    Path("empty").mkdir()
    output, errors = transcribe("in empty missing.wav", expected_exit_code=2)
    assert output == "in/a/no-suffix\ta\nin/b.wav\ta a\nin/quiet.WAV\t\n"
    for expected in (
        "in/a/cut.wav: it is truncated",
        "empty contains no",
        "missing.wav",
        "not audio: 1",
    ):
        assert expected in errors


def test_stdin_is_transcribed_to_json(transcribe, monkeypatch):
    write_beeps("a.wav", 5, 30)
    with Path("a.wav").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        result = json.loads(transcribe("- --json").out)
    assert (result["file"], result["text"], result["language"]) == ("-", "a a", "en")
    assert [(word["start"], word["language"]) for word in result["words"]] == [
        (0.2, "en"),
        (1.2, "en"),
    ]
    assert all(0.5 < word["confidence"] <= 1 for word in result["words"])
    end = result["words"][-1]["end"]
    assert result["spans"] == [{"text": "a a", "start": 0.2, "end": end, "language": "en"}]


def test_mode_and_digits_apply_to_files_subtitles_and_live_audio(transcribe, monkeypatch):
    """The decoder is patched to output these words for the four beeps."""
    texts, finalize_word = itertools.cycle(["दो", "सौ", "लड़के", "२५"]), DecodingStream._finalize_word
    monkeypatch.setattr(
        DecodingStream,
        "_finalize_word",
        lambda *args: finalize_word(*args)._replace(text=next(texts)),
    )
    write_beeps("a.wav", 3, 15, 27, 39)
    assert transcribe("a.wav --digits --normalize").out == "a.wav\t200 लड़के 25\n"
    assert transcribe("a.wav --digits --mode roman --live").out == "200 ladke 25\n"
    assert transcribe("a.wav --mode roman -f srt").out.endswith("\ndo sau ladke 25\n\n")


def test_rtf_is_printed_per_file_and_in_total(transcribe):
    write_beeps("a.wav", 5)
    output, errors = transcribe("a.wav a.wav --rtf")
    factors = [float(line.removeprefix("a.wav\ta\t")) for line in output.splitlines()]
    assert float(re.findall("factor (.*):.* 4.00 s of audio", errors)[0]) == pytest.approx(
        sum(factors) / 2, abs=1e-4
    )
    assert min(factors) > 0 < json.loads(transcribe("a.wav --json").out)["rtf"]
    assert re.search("factor [0-9].* 2.00 s of audio", transcribe("a.wav --live --rtf").err)


def test_output_file_names_are_unique_per_input(transcribe):
    write_beeps("in/a.wav", 5)
    write_beeps("in/a.mp3", 5, 30)
    write_beeps("in/deep/a.v2.wav", 5)
    Path("in/bad.wav").write_text("<html>")
    transcribe("in -o out -f txt -f srt", expected_exit_code=2)
    stems = "a.mp3", "a.wav", "deep/a.v2"
    assert list_files("out") == [f"{stem}.{suffix}" for stem in stems for suffix in ("srt", "txt")]
    assert Path("out/a.mp3.txt").read_text() == "a a\n"


def test_existing_files_are_replaced_only_with_overwrite(transcribe):
    write_beeps("x/a.wav", 5)
    write_beeps("y/a.wav", 5, 30)
    write_beeps("b.txt", 5)
    assert "would replace that of x/a.wav" in transcribe("x y -o out", expected_exit_code=2).err
    assert (
        "would replace the input" in transcribe("b.txt -o . --overwrite", expected_exit_code=2).err
    )
    transcribe("x -o out")
    os.utime("out/a.txt", (0, 0))
    assert "older than the input" in transcribe("y b.txt -o out", expected_exit_code=2).err
    assert [Path("out", name).read_text() for name in list_files("out")] == ["a\n", "a\n"]
    transcribe("y -o out --overwrite")
    assert Path("out/a.txt").read_text() == "a a\n"


def test_rerun_writes_only_missing_formats(transcribe):
    write_beeps("in/a.wav", 5)
    write_beeps("in/b.wav", 5, 30)
    transcribe("in -o out -f txt -f srt")
    output, errors = transcribe("in -o out -f txt -f srt")
    assert not output and "Skipped 2 inputs" in errors
    Path("out/b.srt").unlink()
    Path("out/b.txt").write_text("corrected")
    assert transcribe("in -o out -f txt -f srt").out == "in/b.wav\ta a\n"
    assert Path("out/b.srt").exists() and Path("out/b.txt").read_text() == "corrected"


def test_formats_of_an_input_are_written_atomically_on_full_disk(transcribe, monkeypatch):
    write_beeps("in/a.wav", 5)
    write_beeps("in/b.wav", 5, 30)
    fsync = os.fsync

    def fail_after_six_files(descriptor):
        if len(list_files("out")) > 6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_six_files)
        assert "b.srt: No space left" in transcribe("in -o out -f all", expected_exit_code=1).err
    assert list_files("out") == ["a.json", "a.srt", "a.txt", "a.vtt"]
    assert transcribe("in -o out -f all").out == "in/b.wav\ta a\n"
    assert len(list_files("out")) == 8


@pytest.mark.slow
def test_channels_are_transcribed_separately(transcribe, monkeypatch):
    soundfile.write(
        "call.wav",
        np.stack([synthesize_beeps([5], 50), synthesize_beeps([18, 35], 50)], axis=1),
        16_000,
    )
    write_beeps("mono.wav", 5)
    assert transcribe("call.wav --channel 1").out == "call.wav\ta a\n"
    assert transcribe("call.wav --channel 0 --live").out == "a\n"
    assert (
        "mono.wav: it has no channel 1"
        in transcribe("mono.wav --channel 1", expected_exit_code=2).err
    )
    output, errors = transcribe(
        "call.wav mono.wav missing.wav --channel each", expected_exit_code=2
    )
    assert output == "call.wav#0\ta\ncall.wav#1\ta a\nmono.wav#0\ta\n" and "missing.wav" in errors

    transcribe("call.wav --channel 0 -o out")
    assert transcribe("call.wav --channel each -o out").out == "call.wav#1\ta a\n"
    assert list_files("out") == ["call.ch0.txt", "call.ch1.txt"]
    with Path("call.wav").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        records = map(json.loads, transcribe("- --channel each --json").out.splitlines())
    assert [(r["file"], r["channel"], r["text"]) for r in records] == [
        ("-", 0, "a"),
        ("-", 1, "a a"),
    ]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("a b -f srt", "--output-dir"),
        ("a -f all", "--output-dir"),
        ("a -f str", "Did you mean 'srt'"),
        ("a --mode romn", "Did you mean 'roman'"),
        ("a --mode native", "no native output"),
        ("- -", "once"),
        ("a --channel -1", "a number from 0"),
        ("a --channel each --live", "instead of each"),
        ("a b --live", "one source"),
        ("a --ffmpeg f=wav", "--live"),
        ("a --live --ffmpeg wav", "KEY=VALUE"),
        ("missing.wav --live", "missing.wav"),
    ],
)
def test_invalid_arguments_report_a_remedy(transcribe, arguments, remedy):
    assert remedy in transcribe(arguments, expected_exit_code=2).err


@pytest.mark.parametrize("output_format", ["srt", "vtt"])
def test_subtitles_parse_with_ffmpeg_and_contain_no_markup(tmp_path, output_format):
    timed_words = [
        ("<i>एक", 0.2, 0.4),
        ("-->", 0.5, 0.6),
        ("x" * 40, 0.8, 1),
        ("end", 3661, 3661.2),
    ]
    words = tuple(Word(*word, 1, "hi") for word in timed_words)
    path = tmp_path / f"a.{output_format}"
    path.write_text(render_transcript(output_format, "a", Transcript(words, "hi", 3661.3)))
    with av.open(path) as subtitles:
        cues = [(p.pts, p.pts + p.duration, bytes(p)) for p in subtitles.demux() if p.size]
    assert [cue[:2] for cue in cues] == [(200, 800), (800, 1500), (3_661_000, 3_661_300)]
    assert "एक".encode() in cues[0][2] and not set(b"<>") & set(cues[0][2])


def test_live_mode_transcribes_files_and_rejects_playlists(transcribe):
    write_beeps("a.wav", 5, 30)
    assert transcribe("a.wav --live").out == "a a\n"
    Path("list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    assert "list.wav" in transcribe("list.wav --live", expected_exit_code=2).err


def test_live_mode_prints_words_before_eof_without_importing_ray(command, tmp_path):
    write_beeps(tmp_path / "a.wav", 5, 20)
    data = (tmp_path / "a.wav").read_bytes()
    arguments = [sys.executable, "-c", NO_RAY_SCRIPT, *command, "--live", "--json", "-"]
    read_fd, write_fd = os.pipe()
    with (
        subprocess.Popen(arguments, stdin=read_fd, stdout=subprocess.PIPE, cwd=tmp_path) as process,
        os.fdopen(write_fd, "wb", buffering=0) as pipe,
    ):
        os.close(read_fd)
        pipe.write(data[:40] + b"\xff" * 4 + data[44 : 44 + 2 * 21_000])
        assert select.select([process.stdout], [], [], 60)[0]
        assert json.loads(process.stdout.readline())["start"] == 0.2
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["start"] == 0.8
        assert process.wait() == 0
