"""An exported package is complete, documented, free of local paths, and loads from any location.

Every test starts from a run directory of format 1, as the first release wrote it.
"""

import dataclasses
import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import yaml
from huggingface_hub import constants
from markdown_it import MarkdownIt

from tests.support.hub_uploads import HubUploadApi
from tests.support.models import (
    TINY_TOWER,
    compute_output_features,
    load_cached_weights,
    make_frames,
    make_noise_samples,
)
from tests.support.released import extract_format_1_run
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.packages.model_card import DEFAULT_TOWER_FINGERPRINT
from triveni.jobs.packages.run_package import write_model_card
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.export import export_best_checkpoint
from triveni.model.backend.device import choose_backend
from triveni.model.package.loading import load_network
from triveni.model.package.package import PACKAGE_FORMAT_VERSION, Package
from triveni.model.settings import Compute, TowerSource
from triveni.storage.store import Store, compute_sha256

CHECKPOINT = "checkpoints/step-0000006"
LM_FILES = {"lm/words.arpa": b"phrases"}


@pytest.fixture(autouse=True)
def isolated_environment(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys):
    def run_command(command, expected_exit_code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        output, errors = capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return output + errors

    return run_command


@pytest.fixture
def unfinished_run(tmp_path):
    return extract_format_1_run(tmp_path / "run")


@pytest.fixture
def run(unfinished_run):
    export_best_checkpoint(RunDirectory.from_location(str(unfinished_run)))
    scores = {"cer": 12.34, "wer": 45.67, "lid_accuracy": None, "clips": 9}
    Store(str(unfinished_run / "eval/hindi.json")).write_json(scores)
    return unfinished_run


@pytest.fixture
def uploads(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    return HubUploadApi(hub, tmp_path / "uploads")


@pytest.fixture
def local_tower(run, tmp_path):
    """Copy the tower to a local directory, and make the run's package reference it."""
    weights, directory = load_cached_weights(TINY_TOWER), tmp_path / "secret"
    directory.mkdir()
    tensors = {f"audio_tower.{name}": tensor for name, tensor in weights.tensors.items()}
    safetensors.torch.save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"audio_config": vars(weights.config)}))
    settings = Package.from_directory(Store("run")).settings
    update_package(settings=dataclasses.replace(settings, tower=TowerSource(name=str(directory))))
    return directory


def update_package(directory="run/package", **changes):
    package = Package.from_directory(Store(directory))
    dataclasses.replace(package, **changes).save_to_directory(Store(directory))


def edit_json(file, mutate):
    value = json.loads(Path(file).read_bytes())
    mutate(value)
    Path(file).write_text(json.dumps(value))


def read_files(directory):
    files = (file for file in Path(directory).rglob("*") if file.is_file())
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def compute_features(model, tower=None):
    backend = choose_backend(Compute(device="cpu", compile=False))
    _, network = load_network(model, backend, tower)
    frames = make_frames([make_noise_samples(4000)])
    with torch.no_grad():
        return compute_output_features(network, frames)


def test_unfinished_format_1_run_exports_best_checkpoint(unfinished_run, run_cli):
    assert "files match their checksums" in run_cli("verify run")
    assert "has not finished" in run_cli("export run --out out")
    assert not (unfinished_run / "package").exists()
    files, checkpoint = read_files("out"), read_files(unfinished_run / CHECKPOINT)
    assert files["model.safetensors"] == checkpoint["model.safetensors"]
    assert json.loads(files["manifest.json"])["format"] == PACKAGE_FORMAT_VERSION
    assert b"No scores are recorded" in files["README.md"]
    assert torch.equal(compute_features("out"), compute_features(f"run/{CHECKPOINT}"))


def test_run_without_checkpoint_is_rejected(unfinished_run, run_cli):
    shutil.rmtree(unfinished_run / "checkpoints")
    assert "no checkpoint yet" in run_cli("export run --out out", 2)
    assert "nothing was checked" in run_cli("verify run", 2)


def test_package_with_encoder_is_self_contained(local_tower, hub, run_cli):
    update_package(extra_files=LM_FILES)
    expected = compute_features("run")
    run_cli("export run --out out --with-encoder")
    shutil.rmtree(local_tower)
    assert torch.equal(compute_features("out"), expected)
    assert not hub.requests
    assert json.loads(Path("out/manifest.json").read_bytes())["format"] == PACKAGE_FORMAT_VERSION

    run_cli("export out --out again")
    assert read_files("again") == read_files("out")
    assert Package.from_directory(Store("again")).extra_files == LM_FILES
    update_package("out", tower_fingerprint="another")
    with pytest.raises(InputError, match="is not the tower"):
        compute_features("out")


def test_export_rejects_tower_fingerprint_mismatch(run, run_cli):
    update_package(tower_fingerprint="another")
    assert "is not the tower" in run_cli("export run --out out --with-encoder", 2)
    assert not Path("out").exists()


def test_no_local_path_is_uploaded(local_tower, uploads, run_cli, tmp_path):
    private = {"files": f"{local_tower}/*.parquet"}
    edit_json("run/run.json", lambda run: run["recipe"]["streams"][0].update(private))
    assert "--with-encoder" in run_cli("export run --push me/asr")
    for data in uploads.files["me/asr"].values():
        assert b"secret" not in data and str(tmp_path).encode() not in data
    with pytest.raises(InputError, match="--tower"):
        compute_features("me/asr")
    assert torch.equal(compute_features("me/asr", str(local_tower)), compute_features("run"))


def test_local_copy_of_default_tower_exports_with_hub_id_and_licence(local_tower, run_cli):
    update_package(tower_fingerprint=DEFAULT_TOWER_FINGERPRINT)
    run_cli("export run --out out")
    assert Package.from_directory(Store("out")).settings.tower == TowerSource()
    card = Path("out/README.md").read_text()
    assert "Apache 2.0" in card and "Prohibited Use Policy" in card


def test_card_lists_scores_and_licences_with_markdown_escaped(run):
    licence = "<script>*a* | [b](http://c) `d` &amp; \\ ~~e~~ www.f.org"
    fleurs = {"files": "hf://datasets/google/fleurs@abc/hi/*.parquet", "licence": f"{licence}\n# g"}
    edit_json(run / "run.json", lambda run: run["recipe"]["streams"][0].update(fleurs))
    edit_json(run / "run.json", lambda run: run["recipe"]["eval"][0].update(name="_a_/__b__"))
    Store("run/eval/_a_/__b__.json").write_bytes((run / "eval/hindi.json").read_bytes())
    before = read_files(run / "package")
    for _ in range(2):
        write_model_card(RunDirectory.from_location("run"))
    after = read_files(run / "package")
    _, front_matter, page = after.pop("README.md").decode().split("---\n", 2)

    assert after == before
    metadata = yaml.safe_load(front_matter)
    assert (metadata["language"], metadata["datasets"]) == (["hi", "en"], ["google/fleurs"])
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(page)
    texts = {b.children[0].content for b in blocks if len(b.children or ()) == 1}
    assert {"_a_/__b__", "12.3", "45.7", f"{licence} # g", "unknown", "Limits of use"} <= texts


def test_card_lists_pilot_data_and_mentions_unknown_parent(run, run_cli):
    shutil.copytree(run, "pilot")
    edit_json("pilot/run.json", lambda run: run["recipe"]["streams"][0].update(licence="CC0-1.0"))
    (run / "prep/trained/(parent).json").write_text("[]")
    run_cli("export run --out out")
    assert "began from another model" in Path("out/README.md").read_text()
    shutil.move("pilot", run)
    run_cli("export run --out out")
    card = Path("out/README.md").read_text()
    assert "CC0-1.0" in card and "began from another model" not in card


def test_export_keeps_edited_card_and_replaces_unrelated_readme(run, run_cli):
    run_cli("export run --out out")
    card = Path("out/README.md")
    card.write_text(card.read_text() + "My own words.")
    run_cli("verify out")
    run_cli("export out --out second")
    assert Path("second/README.md").read_text().endswith("My own words.")
    card.unlink()
    card.symlink_to(run / "run.json")
    run_cli("export out --out third")
    assert "not recorded in this package" in Path("third/README.md").read_text()


@pytest.mark.parametrize(
    "out", ["notes", "notes/a.txt", "notes/a.txt/b", "run", "run/package", f"run/{CHECKPOINT}"]
)
def test_export_overwrites_only_exported_packages(run, run_cli, out):
    Store("notes/a.txt").write_bytes(b"mine")
    before = read_files(".")
    assert out in run_cli(f"export run --out {out}", 2)
    assert read_files(".") == before


def test_replacing_package_removes_only_stale_package_files(run, run_cli):
    run_cli("export run --out out --with-encoder")
    Path("out/notes.txt").write_text("mine")
    run_cli("export run --out out")
    assert read_files("out").keys() == {*read_files("run/package"), "README.md", "notes.txt"}


@pytest.mark.parametrize("is_replacing", [False, True])
def test_export_can_be_retried_after_full_disk_at_any_write(
    run, run_cli, monkeypatch, is_replacing
):
    run_cli("export run --out expected")
    if is_replacing:
        update_package(extra_files=LM_FILES, step=5)
    run_cli("export run --out first")
    for successful_writes in itertools.count():
        out, writes = f"out-{successful_writes}", itertools.count()
        if is_replacing:
            shutil.copytree("first", out)

        def fail_fsync(descriptor, writes=writes, limit=successful_writes):
            if Path(f"/dev/fd/{descriptor}").is_file() and next(writes) >= limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(os, "fsync", fail_fsync)
            main(["export", "expected", "--out", out])
        if exit_info.value.code == 0:
            break
        assert exit_info.value.code == 1
        run_cli(f"export expected --out {out}")
        assert read_files(out) == read_files("expected")
    assert successful_writes > len(read_files("expected"))


def test_package_round_trips_through_object_store(run, run_cli, tmp_path):
    url = f"memory://{tmp_path.name}/asr"
    run_cli(f"export run --out {url}")
    run_cli(f"verify {url}")
    assert torch.equal(compute_features(url), compute_features("run"))


def test_verify_reports_every_corrupt_or_missing_file(run, run_cli):
    corrupt = ["package/model.safetensors", f"{CHECKPOINT}/optimiser.safetensors"]
    missing = ["package/tokenizers/latin.model", f"{CHECKPOINT}/state.json"]
    for name in corrupt:
        (run / name).write_bytes((run / name).read_bytes()[:-1] + b"?")
    for name in missing:
        (run / name).unlink()
    expected = {f"run/{name} does not match its checksum" for name in corrupt}
    expected |= {f"run/{name} is missing" for name in missing}
    assert set(run_cli("verify run", 2).splitlines()[:-1]) == expected
    assert len(json.loads(run_cli("verify run/package --json", 2).splitlines()[0])["problems"]) == 2
    (run / "package/manifest.json").unlink()
    assert "manifest.json is missing" in run_cli("verify run/package", 2)


@pytest.mark.parametrize("text", ["", "[]", '{"format": "1"}', '{"format": 1, "sha256": {}}'])
def test_invalid_manifest_is_an_input_error(run, run_cli, text):
    (run / "package/manifest.json").write_text(text)
    assert "manifest" in run_cli("verify run/package", 2)
    assert "run/package" in run_cli("export run --out out", 2)


def test_newer_format_version_is_rejected(run, run_cli):
    edit_json(
        run / "package/manifest.json",
        lambda manifest: manifest.update(format=PACKAGE_FORMAT_VERSION + 1),
    )
    assert "Upgrade Triveni" in run_cli("verify run/package", 2)


@pytest.mark.parametrize("name", ["../mine/a", "lm/../../mine/a", "{tmp}/mine/a", "lm/a", "*"])
def test_manifest_paths_outside_package_are_rejected(run, run_cli, hub, tmp_path, name):
    Store("mine/a").write_bytes(b"mine")
    run_cli("export run --out theirs")
    Path("theirs/lm").symlink_to(tmp_path / "mine")
    entry = {name.format(tmp=tmp_path): compute_sha256(b"mine")}
    edit_json("theirs/manifest.json", lambda manifest: manifest["sha256"].update(entry))
    for command in ("verify theirs", "export theirs --out out"):
        assert "outside its directory" in run_cli(command, 2)
    run_cli("export run --out theirs", 2)
    assert read_files("mine") == {"a": b"mine"}
    hub.add_repo("they/asr", "theirs", repo_type="model")
    with pytest.raises(InputError, match=r"outside its directory|has no lm/a"):
        compute_features("they/asr")


def test_export_does_not_write_through_symlink(run, run_cli, tmp_path):
    Store("mine/a").write_bytes(b"mine")
    run_cli("export run --out theirs")
    Path("theirs/lm").symlink_to(tmp_path / "mine")
    update_package(extra_files=LM_FILES)
    assert "resolves outside" in run_cli("export run --out theirs", 2)
    assert read_files("mine") == {"a": b"mine"}


def test_cached_hub_model_loads_offline(run, hub, monkeypatch):
    hub.add_repo("they/asr", "run/package", repo_type="model")
    expected = compute_features("they/asr")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(compute_features("they/asr"), expected)
    with pytest.raises(InputError, match="could not be downloaded"):
        compute_features("they/other")


@pytest.mark.slow
def test_push_is_private_by_default_and_loads_by_hub_id(run, uploads, run_cli):
    update_package(extra_files=LM_FILES)
    assert "which is private" in run_cli("export run --out out --push me/asr --with-encoder")
    assert uploads.is_private["me/asr"]
    assert read_files("out").items() < uploads.files["me/asr"].items()
    assert torch.equal(compute_features("me/asr"), compute_features("run"))
    run_cli("export me/asr --out back")
    assert read_files("back") == read_files("out")

    first = uploads.commits[-1]
    update_package(extra_files={}, step=7)
    assert "which is private" in run_cli("export run --push me/asr --public")
    assert not {"tower.safetensors", *LM_FILES} & uploads.files["me/asr"].keys()
    for model, step in [("hf://me/asr", 7), (f"me/asr@{first}", 6)]:
        assert json.loads(run_cli(f"export {model} --out out --json"))["step"] == step


def test_push_to_public_repository_requires_public_flag(run, uploads, run_cli):
    assert "which is public" in run_cli("export run --push me/asr --public")
    before = list(uploads.commits)
    update_package(step=7)
    assert "exists and is public" in run_cli("export run --push me/asr", 2)
    assert uploads.commits == before


def test_non_package_repository_is_neither_overwritten_nor_loaded(run, uploads, run_cli):
    uploads.create_repo("me/bert", private=True, files={"config.json": b"{}"})
    assert "not a package" in run_cli("export run --push me/bert", 2)
    assert uploads.files["me/bert"]["config.json"] == b"{}"
    assert "has no manifest.json" in run_cli("verify me/bert", 2)


def test_hub_errors_contain_no_token(run, uploads, run_cli, monkeypatch):
    uploads.create_repo("me/asr", private=True)
    assert "has no revision v9" in run_cli("verify me/asr@v9", 2)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    message = run_cli("export run --push me/asr", 2)
    assert "HF_TOKEN" in message and "hf_wrong" not in message
    with pytest.raises(
        InputError, match="neither a local directory nor an accessible model"
    ) as error_info:
        compute_features("me/asr")
    assert error_info.value.__context__ is None and "hf_wrong" not in str(error_info.value)


@pytest.mark.parametrize("path", ["run/pakage", "runs/a", "./a/b", "/a/b", "~/a-b", "a/b/c", "a"])
def test_missing_local_path_makes_no_hub_request(unfinished_run, hub, path):
    with pytest.raises(InputError, match="There is no directory"):
        compute_features(path)
    assert not hub.requests


@pytest.mark.parametrize("flags", ["", "--push a", "--out out --public", "--out out --tower a"])
def test_invalid_flag_combinations_are_rejected(run, hub, run_cli, flags):
    assert "--" in run_cli(f"export run {flags}", 2)
    assert not hub.requests and not Path("out").exists()
