"""A teacher with known outputs, and a fixture that runs `triveni label` without Ray."""

import csv
import io
import json

import pyarrow.parquet as pq
import pytest

from tests.support.beep_model import CPU_FLOAT32
from triveni.jobs.cli import main
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.labelling import command
from triveni.jobs.labelling.worker import LabelActor

TEACHER_SOURCE = """
from tests.support.shards import TEXTS_BY_LANGUAGE

def oracle(samples, language):
    '''Return the transcript of `make_row`, with the clip number's last digit as the confidence.'''
    number, texts = round(samples[0] * 32768), TEXTS_BY_LANGUAGE.get(language)
    return texts and (texts[number % len(texts)], number % 10 / 10)
"""


def read_output_rows(output_directory):
    """Return the rows of all shards, in order."""
    files = sorted(output_directory.glob("shards/*.parquet"))
    return [row for file in files for row in pq.read_table(file).to_pylist()]


class LabelRunner:
    """Runs `triveni label` in this process, and reads its output."""

    def __init__(self, directory, capsys):
        self.directory, self.output_directory, self.capsys = directory, directory / "out", capsys
        self.labelled_shards = []
        (directory / "teacher.py").write_text(TEACHER_SOURCE)
        self.oracle = f"{directory}/teacher.py:oracle"

    def label_shards(self, tasks, shard_count, actor_arguments, host):
        actor = LabelActor(**actor_arguments, compute=CPU_FLOAT32)
        for task in tasks:
            actor.label_shard(task)
            self.labelled_shards.append(task.shard_index)

    def run_command(self, *arguments, expected_exit_code=0):
        """Run `triveni`, and return its standard output and standard error."""
        with pytest.raises(SystemExit) as exit_info:
            main([*map(str, arguments)])
        output, errors = self.capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return output, errors

    def run_label(self, source, *options, model=None, language="en", expected_exit_code=0):
        """Return the JSON result, or the message of a failure."""
        arguments = [source, "--model", model or self.oracle, "--out", self.output_directory]
        arguments += ["--language", language] * bool(language)
        output, errors = self.run_command(
            "label", *arguments, "--json", *options, expected_exit_code=expected_exit_code
        )
        return errors if expected_exit_code else json.loads(output)

    def read_rows(self):
        return read_output_rows(self.output_directory)

    def read_drop_reasons(self):
        """Return the reasons in `dropped.csv`, by row id."""
        content = (self.output_directory / "dropped.csv").read_text("utf-8-sig")
        return {row["id"]: row["reason"] for row in csv.DictReader(io.StringIO(content))}


@pytest.fixture(name="labeller")
def create_labeller(tmp_path, monkeypatch, capsys):
    runner = LabelRunner(tmp_path, capsys)
    monkeypatch.setattr(command, "label_shards", runner.label_shards)
    monkeypatch.setattr(HostSettings, "cache_dir", str(tmp_path / "cache"))
    return runner
