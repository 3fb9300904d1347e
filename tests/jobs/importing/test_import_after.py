"""An import names its corpus, and `--after RUN` holds out no speaker that the run trained on."""

import shutil

import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support.local_job import prepare_local_run, save_initial_weights
from tests.support.shards import make_numbered_clip
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.importing.command import import_dataset
from triveni.pipeline.batch import SAMPLE_RATE

OVERRIDES = ["model={tower: {name: 'random:tiny'}, variant: v1}", "dev={fraction: 0, min_hours: 0}"]
OVERRIDES += ["augment.probability=0", "host.compile=false"]


def write_recordings(directory, speakers, splits=None):
    """Write one clip for each of `speakers`, whose text is unique to `directory`."""
    directory.mkdir(parents=True)
    lines = ["file_name,text,speaker,split"]
    for index, speaker in enumerate(speakers):
        soundfile.write(directory / f"{index}.wav", make_numbered_clip(index, 1), SAMPLE_RATE)
        text = f"{directory.name} {'a' * (index + 1)}"
        lines.append(f"{index}.wav,{text},{speaker},{(splits or {}).get(speaker, 'train')}")
    (directory / "metadata.csv").write_text("\n".join(lines))
    return directory


def run_import(source, **options):
    """Import to `out` beside `source`, and return the summary with the set of test speakers."""
    shutil.rmtree(output := source.with_name("out"), ignore_errors=True)
    arguments = {"language": "en", "columns": {}, "audio_directory": None}
    summary, _ = import_dataset(source, output, **arguments, **options)
    tables = map(pq.read_table, output.glob("en/test/*.parquet"))
    return summary | {"speakers": {s for table in tables for s in table["speaker_id"].to_pylist()}}


def prepare_import(summary, directory, init_from=None):
    overrides = [*OVERRIDES, f"host.cache_dir={directory}/cache"]
    return prepare_local_run(directory / "run", summary["recipe"], *overrides, init_from=init_from)[
        0
    ]


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A run of the corpus `calls`, trained on the speakers 0 to 8 and `long-speaker-id`."""
    directory = tmp_path_factory.mktemp("parent")
    speakers = [*range(9), "long-speaker-id", "held-out"]
    summary = run_import(write_recordings(directory / "calls", speakers, {"held-out": "test"}))
    save_initial_weights(prepare_import(summary, directory))
    return str(directory / "run")


def test_equal_ids_collide_only_within_a_corpus(parent, tmp_path):
    source = write_recordings(tmp_path / "news", range(9))
    assert (summary := run_import(source))["corpus"] == "news"
    assert prepare_import(summary, tmp_path, parent).recipe.eval[0].corpus == "news"
    with pytest.raises(InputError, match="shares a speaker or a recording"):
        prepare_import(run_import(source, corpus="calls"), tmp_path, parent)


@pytest.mark.parametrize(("name", "note"), [("calls", "9 speakers"), ("news", "--corpus 'calls'")])
def test_only_new_speakers_are_held_out(parent, tmp_path, name, note):
    source = write_recordings(tmp_path / name, [*range(9), "new"])
    assert run_import(source)["speakers"] != {"new"}
    summary = run_import(source, after=parent)
    assert summary["speakers"] == {"new"} and note in summary["notes"][-1]
    prepare_import(summary, tmp_path, parent)


def test_trained_speakers_are_not_held_out_by_recording_either(parent, tmp_path):
    source = write_recordings(tmp_path / "news", ["01", "2.0"] * 5)
    summary = run_import(source, after=parent, corpus="calls")
    assert not summary["speakers"] and "has no test rows" in summary["notes"][0]
    assert len(run_import(source, after=parent)["speakers"]) == 1


def test_trained_speakers_are_dropped_from_the_manifests_test_split(parent, tmp_path):
    splits = {1: "test", "new": "test"}
    source = write_recordings(tmp_path / "news", [1, "new", "long-speaker-id"], splits)
    summary = run_import(source, after=parent)
    assert summary["corpus"] == "calls"  # Because of the long id.
    assert (summary["speakers"], summary["dropped"]) == ({"new"}, {"parent_speaker": 1})


def test_corpus_name_skips_split_directories(tmp_path):
    source = write_recordings(tmp_path / "कॉल:2026/train", range(2))
    assert run_import(source / "metadata.csv")["corpus"] == "कॉल-2026"


def test_command_options(parent, tmp_path, capsys):
    def run_command(*options):
        with pytest.raises(SystemExit) as exit_info:
            main(["import", str(source), "--out", str(tmp_path / "out"), "--language=en", *options])
        return exit_info.value.code, "".join(capsys.readouterr())

    source = write_recordings(tmp_path / "news", ["", "a", "b"])
    status, output = run_command("--after", f"{parent}/package")
    assert status == 2 and "does not record its training speakers" in output
    status, output = run_command("--corpus", "a:b")
    assert status == 2 and "without colons" in output
    status, output = run_command("--after", parent, "--corpus", "no")
    assert status == 0 and "have no recorded speaker" in output
    assert "The corpus is 'no'" in output and f"--init-from {parent}\n" in output
