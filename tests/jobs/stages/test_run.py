"""One small end-to-end run, and the operations that its run directory allows and rejects."""

import dataclasses
import functools
import json
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
from tensorboard.compat.proto.event_pb2 import Event

from tests.support.local_loader import run_tasks_inline, write_recipe
from tests.support.models import TINY_TOWER, load_cached_weights
from tests.support.processes import read_jsonl, run_triveni, start_local_cluster
from tests.support.reference_run import compute_expected_result, read_training_result
from tests.support.shards import make_row, write_shard, write_stream
from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory import rotation
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.status import read_status
from triveni.jobs.stages.prep import prepare_run
from triveni.storage.store import Store, compute_sha256

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with `recipe.yaml`, its finished `run`, and the command's `output.json`."""
    directory = tmp_path_factory.mktemp("home")
    recipe = write_recipe(
        directory,
        [write_stream(directory, "talk", range(60))],
        eval=[write_stream(directory, "test", range(100, 106))],
        dev={"fraction": 0.1},
        train={"steps": 30, "lr": 0.01},
        host={"checkpoint_steps": 4, "dev_steps": 5, "keep_checkpoints": 2},
    )
    output, _ = run_triveni("train", recipe, "--run", directory / "run", "--json")
    (directory / "output.json").write_text(output)
    return directory


@pytest.fixture(scope="module")
def run_train():
    """A function that runs `triveni train` on one cluster that the tests share."""
    with start_local_cluster("--nodes", 1, "--no-jobs") as cluster:
        yield functools.partial(run_triveni, "train", env=cluster.env)


@pytest.fixture
def run_copy(workspace, tmp_path):
    return shutil.copytree(workspace / "run", tmp_path / "run")


def test_loss_decreases_and_every_evaluation_clip_is_scored(workspace):
    steps = read_jsonl(workspace / "run/steps.jsonl")
    assert steps[-1]["loss"] < steps[0]["loss"] / 2
    assert all(190 < step["frames"] <= 200 and step["seconds"] > 0 for step in steps)
    scores = json.loads((workspace / "run/eval/test.json").read_text())
    assert scores["clips"] == 6 and scores["cer"] > 0 and scores["wer"] > 0
    assert scores.items() <= read_jsonl(workspace / "output.json")[0].items()


def test_latest_checkpoints_are_kept_and_the_best_is_exported(workspace):
    best = min(reversed(read_jsonl(workspace / "run/dev.jsonl")), key=lambda line: line["cer"])[
        "step"
    ]
    kept = {int(path.name[5:]) for path in (workspace / "run/checkpoints").iterdir()}
    assert {28, 30, best} <= kept and len(kept) <= 4
    assert json.loads((workspace / "run/package/config.json").read_text())["step"] == best


def test_transcribe_processes_valid_files_and_reports_invalid_ones(workspace, tmp_path):
    (tmp_path / "good.flac").write_bytes(make_row(100)["audio"]["bytes"])
    (tmp_path / "bad.wav").write_text("<html>")
    arguments = ["transcribe", "--model", workspace / "run", "bad.wav", "good.flac"]
    output, stderr = run_triveni(*arguments, expected_exit_code=2, cwd=tmp_path)
    assert (
        output == f"good.flac\t{read_jsonl(workspace / 'run/eval/test.clips.jsonl')[0]['text']}\n"
    )
    assert "Cannot decode bad.wav" in stderr


def test_resume_rejects_a_changed_setting(workspace, run_copy):
    arguments = [workspace / "recipe.yaml", "--run", run_copy, "train.lr=0.02"]
    _, stderr = run_triveni("train", *arguments, expected_exit_code=2)
    assert "train.lr was 0.01 and is now 0.02" in stderr


def test_resume_rejects_a_changed_tower(run_train, workspace, run_copy, tmp_path):
    weights = load_cached_weights(TINY_TOWER)
    tensors = {f"audio_tower.{name}": 2 * tensor for name, tensor in weights.tensors.items()}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    config = {"audio_config": dataclasses.asdict(weights.config)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.rmtree(run_copy / "checkpoints/step-0000030")
    tower = f"model.tower.name={tmp_path}"
    _, stderr = run_train(workspace / "recipe.yaml", "--run", run_copy, tower, expected_exit_code=2)
    assert "model.tower has changed" in stderr


def resume_prep(workspace, run_path, *overrides):
    run = RunDirectory.from_location(str(run_path))
    recipe = load_recipe(str(workspace / "recipe.yaml"), overrides)
    state = run.checkpoints.load_latest_checkpoint().state
    return prepare_run(recipe, run, state, run_tasks_inline)


def test_resume_accepts_moved_shards_and_rejects_changed_shards(workspace, run_copy, tmp_path):
    moved = shutil.copytree(workspace / "talk", tmp_path / "moved")
    loader = resume_prep(workspace, run_copy, f"streams.talk.files={moved}")
    assert all(shard.uri.startswith(str(moved)) for shard in loader.pinned_shards.streams["talk"])
    write_shard(moved / "more.parquet", [make_row(80)])
    with pytest.raises(InputError, match=r"streams\.talk\.files has changed"):
        resume_prep(workspace, run_copy, f"streams.talk.files={moved}")


def test_resume_rejects_a_changed_exclusion_list(workspace, run_copy):
    file = run_copy / "prep/exclusion.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"eval_keys": []}))
    with pytest.raises(InputError, match="the exclusion list has changed"):
        resume_prep(workspace, run_copy)


def test_corrupt_checkpoint_is_skipped(run_copy, capsys):
    (run_copy / "checkpoints/step-0000030/model.safetensors").write_bytes(b"")
    checkpoints = RunDirectory.from_location(str(run_copy)).checkpoints
    assert checkpoints.load_latest_checkpoint().state.step == 28
    assert "Skipping the checkpoint of step 30" in capsys.readouterr().err


def test_directory_that_is_not_a_run_is_not_overwritten(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="would overwrite its checkpoints"):
        RunDirectory.from_location(str(tmp_path))


def test_consecutive_skipped_steps_stop_the_run(run_train, workspace, tmp_path):
    overrides = ["train={lr: 1e15, head_lr_factor: 1e15, weight_decay: 1e15}"]
    overrides += ["train.max_skipped_in_a_row=3"]
    _, stderr = run_train(
        workspace / "recipe.yaml", "--run", tmp_path, *overrides, expected_exit_code=1
    )
    assert "not finite in the last 3 steps" in stderr
    assert [step["skipped"] for step in read_jsonl(tmp_path / "steps.jsonl")][-4:] == [0, 1, 1, 1]


def test_warm_started_run_resumes_after_its_parent_is_deleted(
    run_train, workspace, run_copy, tmp_path
):
    streams = [{"name": "talk", "language": "en", "files": str(workspace / "talk")}]
    streams.append(write_stream(tmp_path, "tamil", range(200, 240), "ta"))
    recipe = write_recipe(tmp_path, streams, dev={"fraction": 0.1}, train={"steps": 6})
    run = tmp_path / "interrupted"
    expected = compute_expected_result(recipe, tmp_path / "expected", init_from=run_copy)
    run_train(
        recipe, "--run", run, "--init-from", run_copy, "--stop-after", 3, expected_exit_code=75
    )
    shutil.rmtree(run_copy)
    run_train(recipe, "--run", run)

    assert read_training_result(run) == expected
    weights_digest = compute_sha256((run / "package/model.safetensors").read_bytes())
    assert weights_digest == expected.tensor_digests[0]
    warm, cold = (read_jsonl(path / "steps.jsonl")[0] for path in (run, workspace / "run"))
    assert warm["phonetic"] < cold["phonetic"] / 2


@pytest.mark.parametrize(
    ("parent", "overrides", "message"),
    [("run/eval", [], "contains no model"), ("run", ["model.lid_width=9"], "lid_width=16")],
)
def test_init_from_rejects_an_incompatible_parent(workspace, tmp_path, parent, overrides, message):
    arguments = ["--run", tmp_path, "--init-from", workspace / parent, *overrides]
    _, stderr = run_triveni("train", workspace / "recipe.yaml", *arguments, expected_exit_code=2)
    assert message in stderr


def test_run_directory_records_the_command_and_a_log_per_stage(workspace):
    [command] = read_jsonl(workspace / "run/logs/commands.jsonl")
    assert command["command"].endswith(
        f"train {workspace}/recipe.yaml --run {workspace}/run --json"
    )
    expected_messages = {
        "prep": "Pieces per word",
        "train": "Dev CER",
        "export": "Exported",
        "evaluate": "Stage",
    }
    for stage, message in expected_messages.items():
        assert message in (workspace / f"run/logs/{stage}.log").read_text()


def test_tensorboard_has_each_step_once(workspace):
    events = []
    for file in sorted((workspace / "run/tensorboard").iterdir()):
        data = file.read_bytes()
        while length := int.from_bytes(data[:8], "little"):
            events.append(Event.FromString(data[12 : 12 + length]))
            data = data[16 + length :]
    scalars = [{value.tag: value.simple_value for value in e.summary.value} for e in events]
    assert [event.step for event in events] == list(range(1, 31))
    losses = [step["loss"] for step in read_jsonl(workspace / "run/steps.jsonl")]
    assert [step["train/loss"] for step in scalars] == pytest.approx(losses)
    assert sum("dev_cer/en" in step for step in scalars) == 6


def test_driver_writes_events_and_report_without_importing_torch(run_copy):
    program = f"""
import sys
import triveni.jobs.stages.runner
from triveni.jobs.report.page import write_report
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.training.history import TrainingHistory

run = RunDirectory.from_location({str(run_copy)!r})
TrainingHistory(run, 30).write_tensorboard_events(0, 30)
write_report([run], run.store)
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_status_is_derived_from_each_stages_output_files(run_copy):
    def get_status():
        return read_status(RunDirectory.from_location(str(run_copy))).to_record()

    assert {"state": "done", "step": 30, "seconds_left": 0}.items() <= get_status().items()
    stage_outputs = {
        "report": "report.html",
        "evaluate": "eval",
        "export": "package",
        "train": "checkpoints/step-0000030",
    }
    for stage, output in (stage_outputs | {"prep": "prep"}).items():
        Store(str(run_copy / output)).remove_path()
        assert (get_status()["state"], get_status()["stage"]) == ("paused", stage)


def test_single_stage_runs_only_after_earlier_stages_finish(run_train, workspace, run_copy):
    for output in ("eval", "package"):
        shutil.rmtree(run_copy / output)
    command = [workspace / "recipe.yaml", "--run", run_copy, "--stage"]
    assert (
        "export stage is not finished" in run_train(*command, "evaluate", expected_exit_code=2)[1]
    )
    run_train(*command, "export")
    assert read_status(RunDirectory.from_location(str(run_copy))).stage == "evaluate"


def test_force_new_run_preserves_the_old_run_after_an_interrupted_move(
    run_train, workspace, run_copy
):
    def read_files(root):
        return {p.relative_to(root): p.read_bytes() for p in root.rglob("*") if p.is_file()}

    run, original_files = RunDirectory.from_location(str(run_copy)), read_files(run_copy)
    rotation.schedule_run_rotation(run)
    checkpoint_path = "checkpoints/step-0000030"
    (run.store / checkpoint_path).move_to(run.store / f"earlier/1/{checkpoint_path}")
    command = [workspace / "recipe.yaml", "--run", run_copy, "--force-new-run", "--stage", "prep"]
    run_train(*command, "train.lr=0.02")
    assert read_files(run_copy / "earlier/1") == original_files
    assert (run.read_recipe().train.lr, read_status(run).step) == (0.02, 0)
    rotation.schedule_run_rotation(run)
    rotation.complete_run_rotation(run)
    assert RunDirectory.from_location(str(run_copy / "earlier/2")).read_recipe().train.lr == 0.02
    assert read_files(run_copy / "earlier/1") == original_files
