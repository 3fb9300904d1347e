"""A model's outputs and errors are the same whatever the state of the tower cache."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from filelock import FileLock

from tests.support.beep_model import save_near_identity_tower
from tests.support.models import (
    TINY_TOWER,
    compute_output_features,
    load_cached_weights,
    make_frames,
    make_model_settings,
    make_noise_samples,
)
from tests.support.random_model import save_random_model
from triveni.errors import InputError
from triveni.model.backend.device import choose_backend, has_int8
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.package.loading import load_network
from triveni.model.package.package import Package
from triveni.model.settings import Compute, TowerSource
from triveni.model.tower import cache, weights
from triveni.model.tower.weights import TowerWeights, load_tower_weights
from triveni.pipeline.audio import encode_flac
from triveni.pipeline.text.vocabulary import Vocabulary
from triveni.storage.store import Store

requires_int8 = pytest.mark.skipif(not has_int8("cpu"), reason="needs AVX2")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(weights, "TIMESTAMP_RESOLUTION_S", 0)
    return cache.get_cache_directory()


@pytest.fixture(scope="module")
def tower():
    """The lowest layer of the tiny tower."""
    tiny = load_cached_weights(TINY_TOWER)
    tensors = {name: tensor for name, tensor in tiny.tensors.items() if "layers.0." in name}
    return dataclasses.replace(tiny, tensors=tensors)


@pytest.fixture
def package(tmp_path):
    source = save_near_identity_tower(tmp_path)
    settings = make_model_settings("reader+live+lora+transducer", tower=source, unfrozen_layers=1)
    return save_random_model(tmp_path, settings)


def assert_attaches_int8_weights(tower, fingerprint=None):
    quantized = cache.attach_int8_weights(
        tower, fingerprint or tower.compute_fingerprint()
    ).quantized
    assert len(quantized) == 10
    for name, actual in quantized.items():
        assert all(map(torch.equal, actual, tower.get_quantized_weight(name)))


def list_entries(cache_directory):
    return list(cache_directory.rglob("*.safetensors"))


def fail_test(*_):
    pytest.fail("The cache was not used.")


@pytest.mark.slow
@pytest.mark.parametrize("precision", [pytest.param("int8", marks=requires_int8), "bfloat16"])
def test_cold_and_warm_loads_match_the_training_network_exactly(package, precision, monkeypatch):
    backend = choose_backend(Compute(device="cpu", precision=precision, compile=False))
    stored = Package.from_directory(Store(str(package)))
    tower = load_tower_weights(stored.settings.tower)
    heads = Heads(stored.settings, tower, Vocabulary(stored.tokenizers).piece_counts, 1)
    heads.load_state_dict(safetensors.torch.load(stored.weights))
    networks = [Network(tower, heads, backend), load_network(str(package), backend, None)[1]]
    monkeypatch.setattr(TowerWeights, "compute_fingerprint", fail_test)
    monkeypatch.setattr("triveni.model.kernels.quantization.factorize_weight", fail_test)
    networks.append(load_network(str(package), backend, None)[1])
    frames = make_frames([make_noise_samples(4000)])
    with torch.no_grad():  # The second pass prepacks the weights.
        expected, *outputs = (compute_output_features(network, frames) for network in 2 * networks)
    assert all(torch.equal(output, expected) for output in outputs)


def test_overwritten_tower_is_rejected_despite_its_size_and_modification_time(package):
    backend = choose_backend(Compute(device="cpu", compile=False))
    load_network(str(package), backend, None)
    status = (tower_file := package.parent / "model.safetensors").stat()
    data = tower_file.read_bytes()
    tower_file.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    os.utime(tower_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="is not the tower"):
        load_network(str(package), backend, None)


def test_recently_written_tower_has_no_signature(tmp_path, monkeypatch):
    source = save_near_identity_tower(tmp_path)
    assert load_tower_weights(source).file_signature
    monkeypatch.setattr(weights, "TIMESTAMP_RESOLUTION_S", 3600)
    assert load_tower_weights(source).file_signature is None


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:-100], id="truncated"),
        pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="bit flip"),
        pytest.param(lambda data: data.replace(b"sums_K", b"sums_X"), id="renamed tensor"),
        pytest.param(lambda data: data.replace(b'"F32"', b'"BF16"'), id="header length"),
    ],
)
def test_corrupt_entry_is_replaced(tower, cache_directory, corrupt):
    assert_attaches_int8_weights(tower)
    [entry] = list_entries(cache_directory)
    expected = safetensors.torch.load(data := entry.read_bytes())
    entry.write_bytes(corrupt(data))
    assert_attaches_int8_weights(tower)
    torch.testing.assert_close(safetensors.torch.load(entry.read_bytes()), expected, atol=0, rtol=0)


def test_tower_with_a_false_fingerprint_is_not_cached(tower, cache_directory):
    assert_attaches_int8_weights(tower, "0" * 64)
    assert not list_entries(cache_directory)


def test_concurrent_loads_leave_one_entry(tower, cache_directory):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_attaches_int8_weights, [tower] * 8))
    assert len(list_entries(cache_directory)) == 1


def test_load_does_not_wait_for_a_writer_and_cleans_up_after_a_killed_one(tower, cache_directory):
    (cache_directory / "staging").mkdir(parents=True)
    (partial_file := cache_directory / "staging/.partial").touch()
    with FileLock(cache_directory / "write.lock"):
        assert_attaches_int8_weights(tower)
    assert partial_file.exists() and not list_entries(cache_directory)
    assert_attaches_int8_weights(tower)
    assert not partial_file.exists() and list_entries(cache_directory)


@pytest.mark.parametrize("fault", ["unwritable", "nearly full", "full during the write"])
def test_unusable_directory_gives_a_warning(tower, cache_directory, fault, monkeypatch, caplog):
    if fault == "unwritable":  # Permissions would not stop root.
        cache_directory.parent.touch()
    elif fault == "nearly full":
        monkeypatch.setattr(cache, "MIN_FREE_BYTES", 2**70)
    else:
        save_file = safetensors.torch.save_file

        def save_and_fail(*arguments):
            save_file(*arguments)
            raise safetensors.SafetensorError("No space left on device")

        monkeypatch.setattr(safetensors.torch, "save_file", save_and_fail)
    assert cache.has_fingerprint(
        dataclasses.replace(tower, file_signature="a"), tower.compute_fingerprint()
    )
    assert_attaches_int8_weights(tower)
    assert cache.CACHE_DIRECTORY_VARIABLE in caplog.text
    assert not list_entries(cache_directory)


@pytest.mark.slow
def test_transcribe_with_a_downloaded_tower_imports_no_hub_client_or_compiler(hub, tmp_path):
    save_near_identity_tower(tmp_path)
    hub.add_repo("org/tower", tmp_path, commit="a" * 40, repo_type="model")
    settings = make_model_settings("reader", tower=TowerSource(name="org/tower", revision="a" * 40))
    package = save_random_model(tmp_path, settings)
    (clip := tmp_path / "clip.flac").write_bytes(encode_flac(make_noise_samples(4000)))
    program = """
import sys
from triveni.jobs.cli import app
app(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""
    command = [sys.executable, "-c", program, "transcribe", "--model", package, clip]
    row, modules = subprocess.check_output(command, text=True).splitlines()
    assert row.startswith(f"{clip}\t")
    assert {"ffmpeg", "httpx2", "ray", "sympy", "torch._dynamo"}.isdisjoint(modules.split())
