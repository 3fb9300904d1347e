"""`triveni.train` works where a notebook calls it, and leaves the process as it found it."""

import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray

import triveni
from tests.support.local_loader import TINY_RECIPE, write_recipe
from tests.support.processes import read_jsonl
from tests.support.shards import write_stream
from tests.support.untrained_run import create_untrained_run
from triveni.jobs import api
from triveni.jobs.cli.score_output import print_scores
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import UNCHECKED_LEAKAGE_NOTE
from triveni.storage.store import MANIFEST_FILENAME, Store


class EarlyStopError(Exception):
    pass


def get_process_state():
    handlers = [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))]
    return handlers, dict(os.environ), ray.is_initialized()


@pytest.mark.slow
def test_fine_tuning_stops_in_a_callback_and_resumes_on_another_thread(tmp_path, capsys):
    original = write_recipe(tmp_path, [write_stream(tmp_path, "talk", range(20))])
    package = tmp_path / "asr"
    Path(create_untrained_run(tmp_path, original).package.url).rename(package)
    recipe = TINY_RECIPE | {
        "streams": [write_stream(tmp_path, "talk-ta", range(100, 130), "ta")],
        "eval": [write_stream(tmp_path, "test", range(200, 202), "ta", shard_count=1)],
        "warm_start": {"replay": Path(original)},
    }
    overrides = {"train.steps": np.int64(4), "dev.fraction": 0.1, "host.dev_steps": 2}
    overrides["host"] = {"cache_dir": tmp_path / "cache", "threads": 1, "stream_actors": 1}
    options = {"run": tmp_path / "tuned", "overrides": overrides}
    metrics_by_step, initial_state = {}, get_process_state()

    def record_metrics(metrics, step):
        assert step not in metrics_by_step
        metrics_by_step[step] = metrics
        if step == 2:
            with pytest.raises(triveni.InputError, match="already running"):
                triveni.train("smoke", run=tmp_path / "other")
            raise EarlyStopError

    with pytest.raises(EarlyStopError):
        triveni.train(recipe, **options, init_from=package, callback=record_metrics)
    assert get_process_state() == initial_state

    async def run_cell():
        return triveni.train(recipe, **options, callback=record_metrics)

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(asyncio.run, run_cell()).result()
    assert get_process_state() == initial_state

    losses = {step: metrics["train/loss"] for step, metrics in metrics_by_step.items()}
    assert losses == {record["step"]: record["loss"] for record in result.steps}
    dev_cers = {step: m["dev_cer/mean"] for step, m in metrics_by_step.items() if "dev_cer/ta" in m}
    assert dev_cers == {record["step"]: record["cer"] for record in result.dev}
    assert ([*losses], [*dev_cers]) == ([1, 2, 3, 4], [2, 4])
    assert dev_cers[result.exported_step] == min(dev_cers.values()) and Path(result.report).exists()
    assert triveni.Recogniser.load(result.package).languages == ("ta", "en")
    commands = read_jsonl(tmp_path / "tuned/logs/commands.jsonl")
    assert commands[0]["command"].endswith(f"--run={result.run} --init-from={package}")

    stored = json.loads((tmp_path / "tuned/eval/test.json").read_text())
    assert stored.items() <= result.scores["test"].items()
    assert stored["leakage_checked"] is result.leakage_checked is False
    print_scores(RunDirectory(Store(result.run)).read_recipe(), [*result.scores.values()])
    assert UNCHECKED_LEAKAGE_NOTE in capsys.readouterr().out
    assert UNCHECKED_LEAKAGE_NOTE in Path(result.package, "README.md").read_text()


def test_reported_steps_increase_across_a_restart_and_a_pilot(tmp_path):
    directory, calls = RunDirectory(Store(str(tmp_path))), []
    reporter = api.MetricsReporter(directory, lambda metrics, step: calls.append((*metrics, step)))
    for step in (1, 2, 1, 2, 3):
        reporter.report_step(SimpleNamespace(directory=directory.pilot), step, {"loss": 0})
    for bundle in ("package", "checkpoints/step-0000003"):
        (directory.pilot.store / bundle / MANIFEST_FILENAME).write_bytes(b"")
    reporter.report_step(SimpleNamespace(directory=directory), 1, {"loss": 0})
    assert calls == [("pilot/loss", 1), ("pilot/loss", 2), ("pilot/loss", 3), ("loss", 4)]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("smoke", {"overrides": {"train.step": 1}}, "Did you mean 'steps'"),
        ("smoke", {"overrides": "train.steps"}, "is not an override"),
        ("smoke", {"overrides": {"seed": object()}}, "is not a recipe value"),
        ("smoke", {"callback": "mlflow"}, "callback must be a function"),
        ({"extends": "smoke"}, {}, "Set run"),
        (Path("missing.yaml"), {}, "neither a file nor a built-in recipe"),
    ],
)
def test_invalid_arguments_raise_input_error(recipe, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(triveni.InputError, match=message):
        triveni.train(recipe, **options)
    assert not any(tmp_path.iterdir())
