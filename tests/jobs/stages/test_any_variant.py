"""Commands that read a finished run also work for a model variant other than the default."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support.local_loader import run_tasks_inline
from tests.support.models import TINY_TOWER, load_cached_weights
from triveni import Compute, InputError, Recogniser
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.experiments.ablation import compare_variants
from triveni.jobs.experiments.variants import AblationVariant
from triveni.jobs.run_directory.checkpoints import Checkpoint, TrainingState
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.stages.export import export_best_checkpoint
from triveni.jobs.stages.prep import prepare_runs
from triveni.model.heads.heads import Heads
from triveni.model.package.package import Package
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.text.vocabulary import Vocabulary

STEP_RECORD = {"step": 1, "batch": "a", "frames": 500, "time": 0, "seconds": 1, "data_wait": 0}
SMALL_OVERRIDES = ["model.reader={width: 16, blocks: 1, heads: 2}", "train.steps=1"]


@pytest.fixture(scope="module")
def dual_variant(tmp_path_factory):
    """A finished `dual` run: no LID or phonetic loss, and unfrozen layers unlike the tower's."""
    directory = tmp_path_factory.mktemp("dual")
    overrides = [
        "model.variant=dual",
        "model.unfrozen_layers=2",
        f"host.cache_dir={directory / 'cache'}",
    ]
    recipe = load_recipe("smoke", [*overrides, *SMALL_OVERRIDES])
    run = RunDirectory.from_location(str(directory / "dual"))
    prepare_runs(open_runs(recipe, run, None), run_tasks_inline)
    languages, tokenizers = run.prep.load_record(Summary).languages, run.prep.read_tokenizers()
    tower_weights = load_cached_weights(TINY_TOWER)
    heads = Heads(recipe.model, tower_weights, Vocabulary(tokenizers).piece_counts, len(languages))
    for parameter in heads.unfrozen.parameters():
        parameter.data *= 1.5
    package = Package(
        settings=recipe.model,
        tower_fingerprint=tower_weights.compute_fingerprint(),
        languages=tuple(languages),
        tokenizers=tokenizers,
        weights=safetensors.torch.save(heads.state_dict()),
        step=1,
    )
    state = TrainingState(recipe=recipe.to_dict(), digests={}, backend={}, step=1)
    run.checkpoints.save_checkpoint(Checkpoint(state, package, b""), keep_count=1)
    metrics = dict.fromkeys(("loss", "ctc", "native", "lr", "grad_norm"), 1)
    (run.store / "steps.jsonl").write_jsonl([STEP_RECORD | metrics])
    export_best_checkpoint(run)
    return AblationVariant(recipe, run)


@pytest.mark.slow
def test_copy_verifies_and_offline_package_gives_identical_log_probs(
    dual_variant, tmp_path, capsys
):
    copy, offline = str(tmp_path / "copy"), str(tmp_path / "offline")
    for command in (
        ["copy", dual_variant.run_directory.store.url, copy],
        ["verify", copy],
        ["report", copy],
        ["status", copy],
        ["export", copy, "--out", offline, "--with-encoder"],
        ["verify", offline],
    ):
        with pytest.raises(SystemExit) as exit_info:
            main(command)
        assert exit_info.value.code == 0, capsys.readouterr().err
    clip, compute = np.sin(np.arange(8000.0)), Compute(device="cpu", precision="float32")
    outputs = (Recogniser.load(path, compute=compute).log_probs(clip) for path in (copy, offline))
    assert torch.equal(*(output.log_probs_TV for output in outputs))


def test_ablation_accepts_alternative_references_and_rejects_others(
    dual_variant, tmp_path, monkeypatch
):
    def make_transcribed_variant(name, text):
        path = shutil.copytree(dual_variant.run_directory.store.url, tmp_path / name)
        run = RunDirectory.from_location(str(path))
        record = {"id": item.id, "reference": text, "text": text, "language": "hi"}
        run.get_transcripts_file("hindi").write_jsonl([record])
        return AblationVariant(
            load_recipe("smoke", [f"model.variant={name}", *SMALL_OVERRIDES]), run
        )

    [eval_set] = load_run_eval_sets(dual_variant.run_directory, dual_variant.recipe.eval)
    item = eval_set.items[0]
    reference = item.reference._replace(text="नया table", alternatives=("नया टेबल",))
    eval_set.items[:] = [item._replace(reference=reference)]
    monkeypatch.setattr(
        "triveni.jobs.experiments.ablation.load_run_eval_sets", lambda *_: [eval_set]
    )
    baseline = make_transcribed_variant("v1", "नया table")
    rows = compare_variants([baseline, make_transcribed_variant("dual", "नया टेबल")])["rows"]
    assert [(row["wer"], row["sn_wer"]) for row in rows] == [(0, 0), (50, 0)]
    for name, text in {"dual+lid": "नया घर", "v2": "नया टेबल"}.items():
        with pytest.raises(InputError, match="other clips"):
            compare_variants([baseline, make_transcribed_variant(name, text)])
