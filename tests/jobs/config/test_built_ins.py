"""A change to a built-in recipe or to the catalogue does not prevent a run from resuming."""

import copy

import numpy as np
import pytest

from tests.support.local_job import open_local_runs
from tests.support.released import extract_format_1_run
from triveni.errors import InputError
from triveni.jobs.config import built_ins
from triveni.jobs.config.built_ins import load_legacy_built_ins
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.experiments.variants import open_variants
from triveni.jobs.run_directory.checkpoints import Checkpoint, TrainingState
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.package.package import Package
from triveni.pipeline import catalogue
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.loader.packing import pack_rows
from triveni.storage.store import Store

RELEASE_0_3, RELEASE_0_2 = load_legacy_built_ins()
GPU_RECIPES = ["pilot", "full_warm", "full_reader", "full_adapted", "hindi"]


def save_checkpoint(run_directory, recipe):
    package = Package(
        settings=recipe.model,
        tower_fingerprint="",
        languages=(),
        tokenizers={},
        weights=b"",
        step=1,
    )
    state = TrainingState(recipe=recipe.to_dict(), digests={}, backend={}, step=1)
    run_directory.save_recipe(recipe)
    run_directory.checkpoints.save_checkpoint(Checkpoint(state, package, b""), keep_count=1)


def change_built_ins(monkeypatch):
    """Simulate a later release with other recipes and another catalogue."""
    read_yaml = built_ins.read_yaml

    def read_changed_yaml(path):
        tree = read_yaml(path)
        if path.parent == built_ins.RECIPE_DIRECTORY:
            tree["seed"] = 99
        return tree

    corpora = copy.deepcopy(catalogue.load_catalogue())
    corpora["kathbath"]["settings"]["licence"] = "changed"
    monkeypatch.setattr(built_ins, "read_yaml", read_changed_yaml)
    monkeypatch.setattr(catalogue, "load_catalogue", lambda: corpora)


@pytest.mark.slow
@pytest.mark.parametrize("is_in_pilot", [False, True])
def test_release_0_3_run_keeps_its_batch_shape(tmp_path, capsys, is_in_pilot):
    (user_recipe := tmp_path / "mine.yaml").write_text("extends: full_warm\ntrain: {lr: 1.0e-4}")
    original = load_recipe(str(user_recipe), ["seed=3"], built_ins=RELEASE_0_3)
    assert (original.data.pack_frames, original.train.packs_per_step) == (2016, 28)
    run_directory = RunDirectory.from_location(str(tmp_path / "run"))
    run_directory.save_recipe(original)
    if is_in_pilot:
        save_checkpoint(run_directory.pilot, original.build_pilot_recipe())
    else:
        save_checkpoint(run_directory, original)

    with pytest.raises(InputError, match=r"exactly:\n  seed was 3 and is now 4\nUndo"):
        open_local_runs(run_directory.store, user_recipe, "seed=4")
    for _ in range(2):  # The first resume stores the snapshot that the second reads.
        runs = open_local_runs(run_directory.store, user_recipe, "seed=3")
        assert runs[0].resume_checkpoint and runs[-1].recipe == original
    assert "data.pack_frames, train.packs_per_step" in capsys.readouterr().err


def test_release_0_2_run_keeps_its_variant(tmp_path):
    overrides = ["streams=[{name: a, language: hi, files: /data/a.parquet}]"]
    original = load_recipe("small", overrides, built_ins=RELEASE_0_2)
    save_checkpoint(RunDirectory.from_location(str(tmp_path)), original)
    [run] = open_local_runs(tmp_path, "small", *overrides)
    assert run.recipe.model.variant == "v4+lid" != load_recipe("small", overrides).model.variant


def test_release_0_1_run_resumes(tmp_path):
    [run] = open_local_runs(extract_format_1_run(tmp_path / "run"), tmp_path / "recipe.yaml")
    assert run.step == 6


@pytest.mark.slow
def test_built_ins_are_pinned_only_after_first_checkpoint(tmp_path, monkeypatch):
    overrides = ["train.lr=0.01", "eval=[{corpus: kathbath, language: hi, split: clean-known}]"]
    open_local_runs(tmp_path / "unstarted", "smoke")
    pilot, main = open_local_runs(tmp_path / "run", "full_warm", *overrides)
    save_checkpoint(pilot.directory, pilot.recipe)
    change_built_ins(monkeypatch)

    runs = open_local_runs(tmp_path / "run", "full_warm", *overrides)
    assert [run.recipe for run in runs] == [pilot.recipe, main.recipe]
    assert open_local_runs(tmp_path / "unstarted", "smoke")[0].recipe.seed == 99
    with pytest.raises(InputError, match=r"exactly:\n  train.lr was 0.01 and is now 0.00183\nUndo"):
        open_local_runs(tmp_path / "run", "full_warm", overrides[1])
    assert open_local_runs(tmp_path / "run", "full_warm", is_new=True)[-1].recipe.seed == 99


def test_variant_added_to_ablation_uses_pinned_built_ins(tmp_path, monkeypatch):
    [run] = open_local_runs(tmp_path / "v2", "smoke", "model.variant=v2")
    save_checkpoint(run.directory, run.recipe)
    change_built_ins(monkeypatch)
    variants = open_variants("smoke", [], ["v1", "v2"], Store(str(tmp_path)))
    assert [variant.recipe.seed for variant in variants] == [0, 0]


@pytest.mark.parametrize("name", GPU_RECIPES)
def test_step_divides_among_eight_gpus_with_unchanged_frame_count(name):
    recipe, previous = load_recipe(name), load_recipe(name, built_ins=RELEASE_0_3)
    for new, old in filter(
        all, [(recipe, previous), (recipe.build_pilot_recipe(), previous.build_pilot_recipe())]
    ):
        assert new.train.packs_per_step % 8 == 0
        assert (
            new.train.packs_per_step * new.data.pack_frames
            == old.train.packs_per_step * old.data.pack_frames
        )
        longest_row_frames = new.data.max_seconds * FRAME_RATE / min(new.augment.speeds)
        assert longest_row_frames < new.data.pack_frames


@pytest.mark.parametrize("min_seconds", [0.5, 10])
def test_full_recipe_packs_have_negligible_padding(min_seconds):
    data = load_recipe("full_warm").data
    seconds = np.random.default_rng(0).uniform(min_seconds, data.max_seconds, 1500)
    lengths = (seconds * FRAME_RATE).astype(int).tolist()
    packs, _ = pack_rows(lengths, data.pack_frames)
    fill = sum(lengths[row] for rows in packs for row in rows) / (len(packs) * data.pack_frames)
    assert fill > 0.999
