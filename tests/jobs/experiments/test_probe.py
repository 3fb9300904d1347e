"""The probe command, on tiny random encoders."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.encoders import save_encoder
from tests.support.local_loader import prepare_test_loader, write_recipe
from tests.support.shards import make_row, write_shard, write_stream
from triveni.jobs.cli import main
from triveni.jobs.experiments.probe_dataset import ProbeDataset
from triveni.model.probing import state_cache

pytestmark = pytest.mark.slow

DEV_SETTINGS = {"fraction": 0.2, "min_hours": 0}


@pytest.fixture
def run_probe(tmp_path, capsys):
    """Every fourth English row has too many labels for an encoder of 12.5 frames a second."""
    dense_row = {"seconds": 0.6, "text": "qwzxjkvyf"}
    rows = [make_row(n, **dense_row) if n % 4 == 0 else make_row(n) for n in range(30)]
    english = {"name": "en", "language": "en", "files": write_shard(tmp_path / "en.parquet", rows)}
    recipe = write_recipe(
        tmp_path, [english, write_stream(tmp_path, "hi", range(30, 45), "hi")], dev=DEV_SETTINGS
    )

    def run_probe(*arguments, expected_exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["probe", recipe, "--run", str(tmp_path / "run"), "--epochs", "1", *arguments])
        output, errors = capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return errors if expected_exit_code else output

    return run_probe


def test_every_encoder_language_and_layer_is_scored_and_plotted(run_probe, tmp_path):
    encoder_path, run = save_encoder(tmp_path / "other", "parakeet"), tmp_path / "run"
    options = "--encoder", "tower", "--encoder", encoder_path, "--layers", "1-2", "--hours", "0.001"
    record = json.loads(run_probe(*options, "--json"))
    assert record == json.loads((run / "probe.json").read_text())
    results = {(result["encoder"], result["language"]): result for result in record["results"]}
    assert list(results) == [
        ("tower", "en"),
        ("tower", "hi"),
        (encoder_path, "en"),
        (encoder_path, "hi"),
    ]
    assert all(
        [layer["layer"] for layer in result["layers"]] == [1, 2] for result in results.values()
    )
    assert (run / "probe.png").read_bytes().startswith(b"\x89PNG")
    assert not (run / "probe/states").exists()


def test_clips_whose_labels_do_not_fit_are_counted(run_probe, tmp_path):
    encoder_path = save_encoder(tmp_path / "other", "parakeet")
    output = run_probe("--encoder", encoder_path, "--language", "en", "--pieces", "76")
    [result] = json.loads((tmp_path / "run/probe.json").read_text())["results"]
    rows = json.loads((tmp_path / "run/prep/summary.json").read_text())["streams"]["en"]["rows"]
    assert result["trained_clips"] + result["unfit_clips"] == rows
    assert rows / 6 < result["unfit_clips"] < rows / 3
    assert f"excluded {result['unfit_clips']} " in output


def test_interrupted_probe_reuses_states_and_gives_identical_results(
    run_probe, tmp_path, monkeypatch
):
    options = "--language", "en", "--layers", "2", "--json"
    original, calls = state_cache._compress_states, []

    def call_or_interrupt(*arguments):
        calls.append(None)
        if len(calls) == state_cache.CLIPS_PER_FILE + 1:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(state_cache, "_compress_states", call_or_interrupt)
    run_probe(*options, expected_exit_code=75)
    resumed = run_probe(*options)
    assert len(calls) == 30 + 1
    shutil.rmtree(tmp_path / "run/probe")
    assert run_probe(*options) == resumed


def test_dataset_excludes_dev_clips_and_samples_all_streams(tmp_path):
    streams = [write_stream(tmp_path, n, r) for n, r in (("a", range(20)), ("b", range(20, 60)))]
    loader = prepare_test_loader(
        tmp_path, streams, dev=DEV_SETTINGS, augment={"codec_probability": 1}
    )
    full_dataset = ProbeDataset(loader, "en", max_hours=1)
    numbers = [
        clip[0] for clip in (*full_dataset.read_training_audio(), *full_dataset.read_dev_audio())
    ]
    assert sorted(numbers) == list(range(60))
    assert full_dataset.training_texts == [
        make_row(int(n))["text"] for n in numbers[: len(full_dataset.training_texts)]
    ]
    half_dataset = ProbeDataset(loader, "en", max_hours=full_dataset.training_audio_seconds / 7200)
    assert half_dataset.training_audio_seconds == pytest.approx(
        full_dataset.training_audio_seconds / 2, rel=0.2
    )
    assert {clip[0] < 20 for clip in half_dataset.read_training_audio()} == {True, False}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--layers 0", "count from 1"),
        ("--layers 13", "has 12 layers"),
        ("--language ta", "No stream is in 'ta'"),
        ("--encoder towre", "Give tower, a Hub id or a directory"),
        ("--pieces 5", "Set tokenizer.pieces_by_script.latin to at least"),
        ("dev.fraction=0", "no dev clips"),
        ("--hours nan", "above 0"),
        ("--hours 1", "0.0 GB free"),
    ],
)
def test_rejects_invalid_input_before_writing_states(
    run_probe, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert message in run_probe(*arguments.split(), expected_exit_code=2)
    assert not (tmp_path / "run/probe").exists()
