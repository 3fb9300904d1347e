"""`--init-from` takes a run, a checkpoint, a package or a Hub id, and inherits its settings."""

import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from tests.support.local_job import (
    create_local_worker,
    open_local_runs,
    prepare_local_run,
    save_initial_weights,
)
from tests.support.local_loader import write_recipe
from tests.support.shards import write_stream
from triveni.errors import InputError
from triveni.jobs.run_directory.parent import is_training_data_known, read_parent_record
from triveni.model.package.package import Package
from triveni.model.settings import TowerSource
from triveni.pipeline.prep.directory import Summary
from triveni.storage.store import Store

PARENT_MODEL = {"variant": "reader+live", "reader": {"width": 16, "blocks": 1, "heads": 2}}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """A directory with the `run` of a Hindi and Bodo reader model, and its `package`."""
    directory = tmp_path_factory.mktemp("parent")
    hindi = write_stream(directory, "hindi", range(10), "hi")
    bodo = write_stream(directory, "bodo", range(20, 25)) | {"language": "brx"}
    languages = {"brx": {"name": "Bodo", "script": "latin"}}
    recipe = write_recipe(directory, [hindi, bodo], model=PARENT_MODEL, languages=languages)
    run, _ = prepare_local_run(directory / "run", recipe, "seed=5")
    save_initial_weights(run).save_to_directory(Store(str(directory / "package")))
    return directory


@pytest.fixture
def recipe(tmp_path):
    """A Tamil recipe that extends `small`, as an imported one does."""
    streams = [write_stream(tmp_path, "tamil", range(100, 110), "ta")]
    return write_recipe(tmp_path, streams, extends="small", augment={"probability": 0})


def load_package(directory):
    return Package.from_directory(Store(str(directory)))


@pytest.mark.slow
def test_every_kind_of_parent_gives_the_same_initial_model(parent, recipe, hub, tmp_path):
    commit = hub.add_repo("org/asr", parent / "package", repo_type="model")
    in_run = [parent / "run", parent / "run/package", parent / "run/checkpoints/step-0000001"]
    packages, original = [], load_package(parent / "package")
    for index, name in enumerate([*in_run, parent / "package", f"hf://org/asr@{commit}"]):
        run, _ = prepare_local_run(tmp_path / str(index), recipe, init_from=name)
        packages.append(create_local_worker(run).serialize_state(0)[0])
        assert is_training_data_known(run.directory) == (name in in_run)
        assert ("speaker::s0" in run.directory.prep.read_trained_keys()) == (name in in_run)
    assert read_parent_record(run.directory).hub_commit == commit
    child = packages[0]
    assert packages == [child] * 5
    assert (child.settings, child.added_languages) == (original.settings, original.added_languages)
    assert child.languages == ("hi", "ta", "brx", "en")
    assert child.tokenizers == original.tokenizers | {"tamil": child.tokenizers["tamil"]}
    before, after = (safetensors.torch.load(package.weights) for package in (original, child))
    inherited = [name for name in before if "reader" in name or ".pieces." in name]
    assert inherited and all(torch.equal(before[name], after[name]) for name in inherited)


def test_user_settings_take_precedence_over_the_parent(parent, recipe, tmp_path):
    def open_model(recipe, *overrides):
        [run] = open_local_runs(tmp_path / "run", recipe, *overrides, init_from=parent / "package")
        return run.recipe.model

    settings = load_package(parent / "package").settings
    assert open_model(recipe, "model.variant=reader+lora") == replace(
        settings, variant="reader+lora"
    )
    (tmp_path / "more.yaml").write_text(
        "extends: recipe.yaml\nmodel: {reader: {history_frames: 9}}"
    )
    assert open_model(tmp_path / "more.yaml").reader == replace(settings.reader, history_frames=9)
    with pytest.raises(InputError, match=r"inherit them, or add model\.reader\.width=16"):
        open_model(recipe, "model.reader.width=32")
    # A built-in recipe that the command names can add parts and unfreeze layers.
    assert open_model("full_adapted") == replace(settings, variant="reader+live+lora")
    assert open_model("hindi") == replace(settings, unfrozen_layers=2)
    assert open_model("full_warm") == settings


@pytest.mark.slow
def test_run_resumes_after_its_hub_parent_has_changed(parent, recipe, hub, tmp_path):
    hub.add_repo("org/asr", parent / "package", repo_type="model")
    run, _ = prepare_local_run(directory := tmp_path / "run", recipe, init_from="org/asr")
    save_initial_weights(run)
    hub.add_repo("org/asr", directory / "package", repo_type="model")
    for name in ("org/asr", None, parent / "package", tmp_path / "deleted"):
        [resumed] = open_local_runs(directory, recipe, init_from=name)
        assert (resumed.step, resumed.recipe) == (1, run.recipe)
        assert not is_training_data_known(resumed.directory)
    with pytest.raises(InputError, match="it did not start from --init-from"):
        open_local_runs(directory, recipe, init_from=directory)
    with pytest.raises(InputError, match="--force-new-run would move"):
        open_local_runs(directory, recipe, init_from=directory / "package", is_new=True)

    [grandchild] = open_local_runs(tmp_path / "grandchild", recipe, init_from=directory)
    assert not is_training_data_known(grandchild.directory)
    [restarted] = open_local_runs(directory, recipe, is_new=True)
    assert is_training_data_known(restarted.directory) and restarted.recipe != run.recipe
    assert (directory / "earlier/1/init_from.json").exists()


def test_prep_is_repeated_when_the_parent_changes(parent, recipe, tmp_path):
    for name, languages in [(parent / "package", 4), (None, 2), (parent / "run", 4)]:
        run, _ = prepare_local_run(tmp_path / "run", recipe, init_from=name)
        assert len(run.directory.prep.load_record(Summary).languages) == languages
        assert is_training_data_known(run.directory) == (name != parent / "package")


def test_unusable_parent_is_rejected_before_the_run_is_created(parent, recipe, tmp_path):
    shutil.rmtree(shutil.copytree(parent / "run", tmp_path / "unfinished") / "package")
    (shutil.copytree(parent / "package", tmp_path / "corrupt") / "model.safetensors").write_text("")
    package = load_package(parent / "package")
    unnamed = replace(package.settings, tower=TowerSource(name=""))
    replace(package, settings=unnamed).save_to_directory(Store(str(tmp_path / "unnamed")))
    messages = {
        "unfinished": "is not a finished run",
        "corrupt": "does not match its checksum",
        "tamil": "contains no model",
        "missing": "There is no directory",
        "unnamed": r"Set model\.tower\.name",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            open_local_runs(tmp_path / "run", recipe, init_from=tmp_path / name)
        assert not (tmp_path / "run/run.json").exists()
