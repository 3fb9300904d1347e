"""Loading the tower from a directory or the Hub, and the model's import requirements."""

import dataclasses
import json
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch

from tests.support.models import TINY_TOWER, load_cached_weights
from triveni.errors import InputError
from triveni.jobs.runtime.tower_download import download_tower
from triveni.model.settings import TowerSource
from triveni.model.tower.weights import load_tower_weights


@pytest.fixture
def tower_directory(tmp_path):
    weights = load_cached_weights(TINY_TOWER)
    tensors = {f"audio_tower.{name}": tensor for name, tensor in weights.tensors.items()}
    tensors["language_model.weight"] = torch.ones(3)
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    config = {"audio_config": dataclasses.asdict(weights.config)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def assert_loads_tiny_tower(source):
    expected = load_cached_weights(TINY_TOWER).compute_fingerprint()
    assert load_tower_weights(source).compute_fingerprint() == expected


def test_directory_loads_only_audio_tower_tensors(tower_directory):
    assert_loads_tiny_tower(TowerSource(name=str(tower_directory)))


def test_empty_directory_error_names_required_files(tmp_path):
    with pytest.raises(InputError, match=r"config\.json and model\.safetensors"):
        load_tower_weights(TowerSource(name=str(tmp_path)))


def test_gated_tower_error_links_terms_and_token_grants_access(hub, tower_directory, monkeypatch):
    hub.add_repo("org/tower", tower_directory, commit="a" * 40, gated=True, repo_type="model")
    source = TowerSource(name="org/tower", revision="a" * 40)
    with pytest.raises(InputError, match=r"Accept its terms at https://huggingface\.co/org/tower"):
        load_tower_weights(source)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert_loads_tiny_tower(source)


def test_download_retries_transient_hub_errors(hub, tower_directory, monkeypatch):
    monkeypatch.setattr(time, "sleep", (sleep_durations := []).append)
    hub.add_repo("org/tower", tower_directory, commit="a" * 40, repo_type="model")
    hub.inject_fault(503, request_kind="resolve", fault_count=20)
    hub.inject_fault(502, request_kind="cdn")
    hub.inject_fault(403, request_kind="cdn")
    source = TowerSource(name="org/tower", revision="a" * 40)
    download_tower(source)
    assert len(sleep_durations) > 10
    hub.is_down = True
    assert_loads_tiny_tower(source)


def test_model_imports_without_data_pipeline_dependencies():
    blocked_modules = [
        "ray",
        "pyarrow",
        "av",
        "miniaudio",
        "soundfile",
        "soxr",
        "pydantic",
        "rapidfuzz",
        "ffmpeg",
    ]
    program = f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys({blocked_modules}))
import benchmarks.tower, triveni.model as model
for module in pkgutil.walk_packages(model.__path__, "triveni.model."):
    importlib.import_module(module.name)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
