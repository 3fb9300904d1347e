"""A step's result depends on its number and packs, not on the micro-batch size or the backend."""

import contextlib
import itertools
import math
from dataclasses import replace
from unittest.mock import MagicMock, Mock

import pytest
import torch

from tests.support.models import (
    compute_relative_error,
    make_frames,
    make_model_settings,
    make_network,
    make_noise_samples,
    make_pack,
    make_trainer,
    requires_gpu,
)
from triveni.errors import TriveniError
from triveni.model.backend.device import Backend, has_int8
from triveni.model.benchmark.step import SCRIPT_VOCABULARY_SIZES
from triveni.model.heads.heads import Heads
from triveni.model.settings import (
    KERNELS,
    LossWeights,
    MaskingSettings,
    ModelSettings,
    TrainSettings,
)
from triveni.model.tower.weights import TowerConfig, TowerWeights
from triveni.model.training.masking import mask_states
from triveni.model.training.optimizer import compute_learning_rate
from triveni.pipeline.batch import Pack, Utterance, concatenate_clips
from triveni.pipeline.text.labels import Labels
from triveni.seeding import derive_rng

PACKS = [make_pack(seed) for seed in range(3)]
GPU = {"device": "cuda", "compile": True}
requires_avx2 = pytest.mark.skipif(not has_int8("cpu"), reason="needs an x86 CPU with AVX2")


def flatten_parameters(module):
    return torch.cat([torch.zeros(0), *(p.detach().flatten() for p in module.parameters())])


def get_first_moments(trainer):
    state = trainer.optimizer.state_dict()
    return torch.cat([value.flatten() for key, value in state.items() if key.endswith("exp_avg")])


def test_head_parameter_counts_match_published():
    heads = Heads(ModelSettings(), TowerWeights(TowerConfig(), {}), SCRIPT_VOCABULARY_SIZES, 12)
    millions = {
        name: round(len(flatten_parameters(part)) / 1e6, 2) for name, part in heads.named_children()
    }
    assert millions == {
        "unfrozen": 0,
        "lora": 0,
        "adapters": 1.59,
        "phonetic": 0.34,
        "output": 9.20,
        "utterance_lid": 0.40,
        "frame_lid": 0.27,
    }
    assert round(len(flatten_parameters(heads)) / 1e6, 1) == 11.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compute", "tolerance"),
    [
        ({"micro_batch_packs": 2}, 1e-4),
        ({"micro_batch_packs": 3}, 1e-4),
        ({"precision": "float8"}, 0.3),
        pytest.param({"precision": "int8", "compile": True}, 0.2, marks=requires_avx2),
        pytest.param({"device": "cuda"}, 0.02, marks=requires_gpu),
        pytest.param(GPU | {"precision": "bfloat16"}, 0.2, marks=requires_gpu),
        pytest.param(GPU | {"precision": "float8"}, 0.3, marks=requires_gpu),
        pytest.param(GPU | {"precision": "int8"}, 0.3, marks=requires_gpu),
        pytest.param(GPU | {"precision": "bfloat16", "cuda_graphs": True}, 0.2, marks=requires_gpu),
    ],
    ids=str,
)
def test_step_is_independent_of_compute_settings(compute, tolerance):
    reference, trainer = make_trainer(make_network()), make_trainer(make_network(**compute))
    assert trainer.run_step(1, PACKS).loss == pytest.approx(
        reference.run_step(1, PACKS).loss, rel=tolerance
    )
    assert (
        compute_relative_error(get_first_moments(trainer), get_first_moments(reference)) < tolerance
    )


@requires_gpu
@pytest.mark.parametrize("variant", ["dual", "reader+live+cr+transducer", "reader+lora"])
def test_reader_gradients_on_gpu_match_cpu(variant):
    settings = make_model_settings(variant, unfrozen_layers=2)
    reference = make_trainer(make_network(settings=settings))
    trainer = make_trainer(make_network(settings=settings, **GPU, precision="bfloat16"))
    assert trainer.run_step(1, PACKS).terms == pytest.approx(
        reference.run_step(1, PACKS).terms, rel=0.05
    )
    assert compute_relative_error(get_first_moments(trainer), get_first_moments(reference)) < 0.2


@pytest.mark.slow
def test_prefetch_preserves_results_without_recomputation(monkeypatch):
    reference, prefetching = (make_trainer(make_network(micro_batch_packs=2)) for _ in range(2))
    monkeypatch.setattr(
        prefetching.network, "run_frozen_layers", Mock(wraps=prefetching.network.run_frozen_layers)
    )
    steps = [PACKS, PACKS[::-1], PACKS[1:]]
    predictions = [steps[1], PACKS, []]  # The second is a misprediction.
    for step, (packs, next_packs) in enumerate(zip(steps, predictions, strict=True), start=1):
        assert prefetching.run_step(
            step, packs, get_next_packs=next_packs.copy
        ) == reference.run_step(step, packs)
    assert prefetching.network.run_frozen_layers.call_count == 2 + 2 + 1 + 1


def limit_memory(network, max_packs, monkeypatch):
    """Simulate out-of-memory errors from the second pass on, after gradients have accumulated."""
    run_frozen_layers, passes = network.run_frozen_layers, itertools.count()

    def run_with_limit(frames):
        if next(passes) and len(frames) > 96 * max_packs:
            raise torch.OutOfMemoryError if max_packs else RuntimeError("CUFFT_ALLOC_FAILED")
        return run_frozen_layers(frames)

    monkeypatch.setattr(network, "run_frozen_layers", run_with_limit)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)


def test_out_of_memory_shrinks_micro_batch_and_retries_step(monkeypatch):
    reference, trainer = (make_trainer(make_network(micro_batch_packs=n)) for n in (1, 2))
    limit_memory(trainer.network, 1, monkeypatch)
    assert trainer.run_step(1, PACKS) == reference.run_step(1, PACKS)
    assert trainer.micro_batch_packs == 1
    assert flatten_parameters(trainer.network.heads).equal(
        flatten_parameters(reference.network.heads)
    )

    limit_memory(trainer.network, 0, monkeypatch)
    with pytest.raises(TriveniError, match="Out of GPU memory with micro_batch_packs=1"):
        trainer.run_step(2, PACKS)


@pytest.mark.parametrize(("free_gb", "pack_count"), [(16, 1), (40, 2), (46, 3)])
def test_first_step_sizes_micro_batch_from_free_memory(monkeypatch, free_gb, pack_count):
    mock_results = {
        "memory_allocated": 2,
        "max_memory_allocated": 12,
        "mem_get_info": (free_gb, 100),
    }
    for name, value in (mock_results | {"reset_peak_memory_stats": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    reference, tuned = (make_trainer(make_network(micro_batch_packs=pack_count)) for _ in range(2))
    tuned.micro_batch_packs = None
    assert tuned.run_step(1, PACKS) == reference.run_step(1, PACKS)
    assert tuned.micro_batch_packs == pack_count


@requires_gpu
def test_micro_batch_size_is_measured_on_gpu():
    trainer = make_trainer(make_network(device="cuda"))
    assert trainer.micro_batch_packs is None
    trainer.run_step(1, PACKS)
    assert trainer.micro_batch_packs == len(PACKS)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["v4+lid", "dual+cr+lora"])
def test_step_synchronizes_only_to_read_its_result(monkeypatch, variant):
    """A meta tensor has no values, so any operation that would synchronize raises."""
    pytest.importorskip("triton")
    monkeypatch.setattr(Backend, "kernels", KERNELS)
    monkeypatch.setattr("triveni.model.kernels.ctc.loss_kernel", MagicMock())
    network = make_network(settings=make_model_settings(variant), precision="float8")
    network.device = torch.device("meta")
    network.tower.to("meta")
    network.heads.to("meta")
    monkeypatch.setattr(network, "autocast", contextlib.nullcontext)
    trainer = make_trainer(network)
    monkeypatch.setattr("triveni.model.training.optimizer.adamw", lambda *_, **__: None)
    with pytest.raises(NotImplementedError, match="meta tensor") as raised:
        trainer.run_step(1, PACKS)
    assert "grad_norm, loss" in str(raised.traceback[-1].statement)


@requires_gpu
@pytest.mark.parametrize("variant", ["v4+lid", "dual", "reader+live+cr", "reader+lora"])
def test_gpu_steps_are_deterministic_and_do_not_synchronize(variant):
    settings, weights = make_model_settings(variant, unfrozen_layers=1), []
    for _ in range(2):
        network = make_network(settings=settings, device="cuda", precision="bfloat16")
        trainer = make_trainer(network)
        trainer.run_step(1, PACKS)
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.run_step(2, PACKS, get_next_packs=PACKS.copy)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        weights.append(flatten_parameters(network.heads))
    assert weights[0].equal(weights[1])


@pytest.mark.slow
def test_every_loss_term_decreases_on_repeated_batch():
    trainer = make_trainer(make_network(), lr=0.01)
    first, *_, last = (trainer.run_step(step, PACKS[:1]) for step in range(1, 16))
    assert all(last.terms[name] < 0.9 * first.terms[name] for name in first.terms)
    weighted = sum(getattr(LossWeights, name) * term for name, term in last.terms.items())
    assert last.loss == pytest.approx(weighted)


def test_lid_losses_update_only_lid_heads():
    network = make_network()
    before = {name: flatten_parameters(part) for name, part in network.heads.named_children()}
    make_trainer(network, loss=LossWeights(ctc=0, phonetic=0), weight_decay=0).run_step(1, PACKS)
    parts = network.heads.named_children()
    changed = {name for name, part in parts if not flatten_parameters(part).equal(before[name])}
    assert changed == {"utterance_lid", "frame_lid"}


@pytest.mark.slow
def test_non_finite_gradient_skips_update():
    network = make_network()
    trainer = make_trainer(network)
    trainer.run_step(1, PACKS)
    weights, moments = flatten_parameters(network.heads), get_first_moments(trainer)
    with network.heads.output.script.bias.register_hook(lambda grad: grad * math.nan):
        assert trainer.run_step(2, PACKS).skipped
    assert flatten_parameters(network.heads).equal(weights)
    assert get_first_moments(trainer).equal(moments)
    assert not trainer.run_step(3, PACKS).skipped


@pytest.mark.parametrize(
    "labels",
    [
        Labels((1, 1, 1, 2), (3,), 0, ()),
        Labels((1,), (4, 4, 5, 5), 0, ()),
        Labels((1,), (3,), 0, (1, 3, 1, 3, 1, 3)),
        Labels((), (), -1, ()),
    ],
)
def test_minimum_length_clip_has_finite_gradient(labels):
    clip = make_noise_samples(640 * max(labels.min_frames, 1))
    pack = Pack((Utterance(len(clip), labels),), concatenate_clips([clip], 10))
    result = make_trainer(make_network()).run_step(1, [pack])
    assert math.isfinite(result.loss)
    assert not result.skipped


def test_learning_rate_warms_up_then_decays_to_final_factor():
    settings = TrainSettings(steps=110, lr=1, warmup_steps=10, final_lr_factor=0.1)
    rates = [compute_learning_rate(settings, step, 110) for step in (1, 10, 60, 110)]
    assert rates == pytest.approx([0.1, 1, 0.55, 0.1])
    assert compute_learning_rate(replace(settings, warmup_steps=300), 55, 110) == 1


def test_masked_states_equal_utterance_mean():
    frames = make_frames([make_noise_samples(100_000), make_noise_samples(70_000)])
    states = torch.randn(len(frames), 200)
    masked = mask_states(states, frames, MaskingSettings(), [derive_rng(0)] * 2)
    for span in frames.spans:
        changed = masked[span] != states[span]
        assert changed.all(0).any() and changed.all(1).any() and changed.float().mean() < 0.8
        means = states[span].mean(0).expand_as(changed)
        torch.testing.assert_close(masked[span][changed], means[changed])
