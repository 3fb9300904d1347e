"""Audio whose pitch encodes its transcript, and a fixture that runs `triveni import`."""

import csv
import gzip
import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support.local_loader import run_tasks_inline, take_batches
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline import audio
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.prep.directory import Summary

DIGIT_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def synthesize_digit_tones(*digits):
    """Synthesize one second per digit, at 300 + 100 * digit Hz."""
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    return np.concatenate([0.3 * np.sin(2 * np.pi * (300 + 100 * n) * time) for n in digits])


def transcribe_digit_tones(row):
    """Check the duration of a shard row, and transcribe its tones by their peak frequencies."""
    samples = audio.decode_audio(row["audio"]["bytes"])
    assert len(samples) / SAMPLE_RATE == row["duration"]
    windows = samples[: len(samples) // SAMPLE_RATE * SAMPLE_RATE].reshape(-1, SAMPLE_RATE)
    return " ".join(DIGIT_WORDS[round(np.abs(np.fft.rfft(w)).argmax() / 100) - 3] for w in windows)


@pytest.fixture(name="audio_directory", scope="session")
def write_audio_files(tmp_path_factory):
    """Write one MP3 per digit, a WAV of all ten digits, and a stereo WAV."""
    directory = tmp_path_factory.mktemp("audio")
    (directory / "clips").mkdir()
    for digit in range(10):
        path = directory / f"clips/{digit}.mp3"
        soundfile.write(path, synthesize_digit_tones(digit), SAMPLE_RATE)
    soundfile.write(directory / "long.wav", synthesize_digit_tones(*range(10)), SAMPLE_RATE)
    channels = [synthesize_digit_tones(1, 2), synthesize_digit_tones(7, 8) / 2]
    soundfile.write(directory / "call.wav", np.stack(channels, axis=1), SAMPLE_RATE)
    return directory


class ImportRunner:
    """Runs `triveni import` in this process, and reads its output."""

    def __init__(self, directory, capsys):
        self.data_directory, self.output_directory = directory / "data", directory / "out [1]"
        self.capsys = capsys

    def run_import(self, files, *options, source="", language="English", expected_exit_code=0):
        """Write `files` (lists as JSON lines), import `source`, and return the printed output."""
        for name, content in files.items():
            if isinstance(content, list):
                content = "".join(json.dumps(record) + "\n" for record in content)
            (path := self.data_directory / name).parent.mkdir(exist_ok=True, parents=True)
            data = content.encode() if isinstance(content, str) else content
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        options = [*options, *["--language", language] * bool(language)]
        arguments = [str(self.data_directory / source), "--out", str(self.output_directory)]
        with pytest.raises(SystemExit) as exit_info:
            main(["import", *arguments, *options])
        output, errors = self.capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return json.loads(output) if "--json" in options else output + errors

    def read_rows(self, subdirectory=""):
        """Return the rows of all shards below `subdirectory` of the output."""
        files = sorted((self.output_directory / subdirectory).rglob("*.parquet"))
        return [row for file in files for row in pq.read_table(file).to_pylist()]

    def read_verified_texts(self, subdirectory=""):
        """Assert that each row's text matches its audio, and return the sorted texts."""
        rows = self.read_rows(subdirectory)
        assert [transcribe_digit_tones(row) for row in rows] == [row["text"] for row in rows]
        return sorted(row["text"] for row in rows)

    def read_dropped_rows(self):
        """Return the rows of `dropped.csv` by manifest line number."""
        content = (self.output_directory / "dropped.csv").read_text("utf-8-sig")
        return {int(row["line"]): row for row in csv.DictReader(io.StringIO(content))}

    def run_prep(self):
        """Prepare the generated recipe, check that it yields a batch, and return the summary."""
        overrides = ["data.shuffle_seconds=5", "data.pack_frames=100", "data.max_seconds=4"]
        overrides.append(f"host.cache_dir={self.data_directory}")
        recipe = load_recipe(str(self.output_directory / "recipe.yaml"), overrides)
        run_directory = RunDirectory.from_location(str(self.data_directory / "run"))
        assert take_batches(prepare_run(recipe, run_directory, None, run_tasks_inline), 1)
        return run_directory.prep.load_record(Summary)


@pytest.fixture(name="importer")
def create_importer(tmp_path, audio_directory, capsys):
    shutil.copytree(audio_directory, tmp_path / "data")
    return ImportRunner(tmp_path, capsys)


def format_manifest(header, row_template, digits=range(10)):
    """Format one row per digit. The template's fields are `n`, `next`, `word` and `speaker`."""
    rows = (
        row_template.format(n=n, next=n + 1, word=DIGIT_WORDS[n], speaker=n % 5) for n in digits
    )
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


METADATA_FILES = {
    "metadata.csv": format_manifest("file_name,text,speaker", "clips/{n}.mp3,{word},s{speaker}")
}
