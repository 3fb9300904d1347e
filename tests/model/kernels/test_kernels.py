"""Each kernel matches the PyTorch path, on a GPU or else in Triton's interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.support.models import (
    TINY_TOWER,
    compute_relative_error,
    load_cached_weights,
    make_model_settings,
    make_network,
    make_noise_samples,
    make_pack,
    make_trainer,
)
from triveni.model.backend.device import Backend
from triveni.model.frames import PackedFrames
from triveni.model.tower.weights import TowerConfig, create_random_weights
from triveni.model.training.kernel_checks import TOLERANCES, measure_kernel_error
from triveni.pipeline.batch import FRAME_SAMPLES

pytestmark = pytest.mark.slow

pytest.importorskip("triton")
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
PRECISION = "bfloat16" if ON_GPU else "float32"
TRITON_KERNELS = ("attention", "subsampler", "ctc")


@pytest.fixture(scope="module")
def weights():
    if ON_GPU:
        return create_random_weights(TowerConfig(num_hidden_layers=1))
    return load_cached_weights(TINY_TOWER)


def make_network_pair(monkeypatch, **options):
    """Yield a network on the PyTorch path, and then one on the kernels."""
    yield make_network(**options)
    monkeypatch.setattr(Backend, "kernels", TRITON_KERNELS)
    yield make_network(device=DEVICE, precision=PRECISION, **options)


@pytest.mark.parametrize("kernel", TOLERANCES)
@pytest.mark.parametrize(
    "clip_frames",
    [
        (1,),
        (1, 1, 40, 1, 10, 1),
        (53, 31, 22),
        *(tuple(np.random.default_rng(seed).integers(1, 40, 3).tolist()) for seed in range(2)),
    ],
    ids=str,
)
def test_kernel_matches_pytorch_forward_and_backward(kernel, clip_frames, weights):
    """Forward tiles write 53 frames and backward tiles 42, so these clips end on both edges."""
    arguments = weights, torch.device(DEVICE), getattr(torch, PRECISION), clip_frames
    error = measure_kernel_error(kernel, *arguments, seed=sum(clip_frames))
    assert error < (TOLERANCES[kernel] if ON_GPU or kernel == "float8" else 2e-4)


@pytest.mark.slow
def test_unfrozen_layer_gradients_match_pytorch(monkeypatch):
    settings, packs = make_model_settings("v4+lid+native", unfrozen_layers=1), [make_pack(0)]
    results = []
    for network in make_network_pair(monkeypatch, settings=settings):
        trainer = make_trainer(network)
        results.append((trainer.run_step(1, packs).terms, trainer.optimizer.state_dict()))
    (expected_terms, expected), (terms, actual) = results
    assert terms == pytest.approx(expected_terms, rel=0.05 if ON_GPU else 1e-4)
    for name in ("delay_keys", "query_scale", "qkv.product.weight"):
        key = f"unfrozen.12.attention.{name}.exp_avg"
        assert compute_relative_error(actual[key], expected[key]) < (0.3 if ON_GPU else 1e-3)


def test_streaming_cache_matches_full_clip(monkeypatch):
    clip, device = make_noise_samples(30 * FRAME_SAMPLES + 1), torch.device(DEVICE)
    reference, network = make_network_pair(monkeypatch)
    frames = PackedFrames.from_clips([clip], 30, torch.device("cpu"))
    expected = reference.run_frozen_layers(frames)[6]
    cache, chunks = network.tower.create_cache(), []
    for start, stop in [(0, 3), (3, 4), (4, 30)]:
        samples = clip[start * FRAME_SAMPLES : stop * FRAME_SAMPLES + 1]
        frames = PackedFrames.from_clips([samples], stop - start, device, start)
        chunks.append(network.run_frozen_layers(frames, cache)[6])
    assert compute_relative_error(torch.cat(chunks), expected) < (0.05 if ON_GPU else 1e-4)


def test_kernels_compile_for_every_supported_architecture():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compile_kernels"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    shared_bytes = [int(line.split()[-1]) for line in result.stdout.splitlines()]
    assert len(shared_bytes) == 4 * 4
    assert max(shared_bytes) <= 99 * 1024  # The limit of sm_89 and sm_120.
