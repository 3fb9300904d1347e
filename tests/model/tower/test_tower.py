"""Each packed clip has the states that the Transformers tower computes for it alone."""

import numpy as np
import pytest
import torch

from tests.support.models import (
    REAL_TOWER,
    TINY_TOWER,
    compute_output_features,
    compute_relative_error,
    load_cached_weights,
    make_frames,
    make_network,
    make_noise_samples,
    synthesize_speech,
)
from triveni.model.backend.device import has_int8
from triveni.model.benchmark.stock import StockTower, extract_features
from triveni.pipeline.batch import FRAME_SAMPLES, MEL_HOP, count_frames

pytestmark = pytest.mark.slow

INT8 = pytest.param(
    "int8", marks=pytest.mark.skipif(not has_int8("cpu"), reason="needs an x86 CPU with AVX2")
)


def get_states_6_and_12(network, frames):
    with torch.no_grad():
        x = sixth = network.run_frozen_layers(frames)[6]
        for layer in network.tower.layers[6:]:
            x = layer(x, frames.position_T)
    return sixth, x


def get_stock_states_6_and_12(stock, clip):
    with torch.no_grad():
        states, valid_mask = stock.run_frozen_layers(*extract_features([clip]), 12)
    return states[6][valid_mask], states[12][valid_mask]


@pytest.fixture(scope="module", params=[TINY_TOWER, REAL_TOWER])
def network_and_stock(request):
    stock = StockTower(load_cached_weights(request.param), torch.float32)
    return make_network(request.param), stock


def test_packed_states_match_stock_tower(network_and_stock):
    network, stock = network_and_stock
    clips = [synthesize_speech(seconds) for seconds in (0.5, 30, 1.013, 7.48)]
    frames = make_frames(clips, padding_frames=3)
    packed = get_states_6_and_12(network, frames)
    for clip, span in zip(clips, frames.spans, strict=True):
        for actual, expected in zip(packed, get_stock_states_6_and_12(stock, clip), strict=True):
            assert compute_relative_error(actual[span], expected) < 1e-4


def test_adapter_gradients_match_stock_tower(network_and_stock):
    network, stock = network_and_stock
    clips = [synthesize_speech(seconds) for seconds in (0.5, 2.3)]
    frames = make_frames(clips, padding_frames=3)
    parameters = list(network.heads.adapters.parameters())
    width = network.tower.config.hidden_size
    cotangent = torch.randn(width, generator=torch.Generator().manual_seed(0))

    packed = compute_output_features(network, frames)
    actual = sum((packed[span] @ cotangent).sum() for span in frames.spans)
    expected = 0
    for clip in clips:
        states, valid_mask = stock.run_frozen_layers(*extract_features([clip]), 6)
        hidden = stock.run_adapted_layers(states, network.heads).hidden_TD
        expected += (network.heads.output.project_features(hidden)[valid_mask[0]] @ cotangent).sum()

    gradients = (torch.autograd.grad(total, parameters) for total in (actual, expected))
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert compute_relative_error(actual_gradient, expected_gradient) < 1e-4


def test_both_towers_are_causal(network_and_stock):
    """Some Transformers releases invert the mask silently, so the oracle is checked as well."""
    network, stock = network_and_stock
    clip = synthesize_speech(2)
    changed = np.concatenate([clip[: 30 * FRAME_SAMPLES], make_noise_samples(20 * FRAME_SAMPLES)])
    for encode_clip in (
        lambda clip: get_states_6_and_12(network, make_frames([clip]))[1],
        lambda clip: get_stock_states_6_and_12(stock, clip)[1],
    ):
        before, after = encode_clip(clip), encode_clip(changed)
        assert compute_relative_error(after[:30], before[:30]) < 1e-6
        assert compute_relative_error(after[30], before[30]) > 1e-2


def test_frame_counts_and_states_match_at_hop_and_chunk_boundaries():
    network, stock = make_network(), StockTower(load_cached_weights(TINY_TOWER), torch.float32)
    hops = [*range(2, 10), *range(46, 51), *range(95, 98)]
    clips = [make_noise_samples(hop * MEL_HOP + extra) for hop in hops for extra in (-1, 0, 1)]
    frames = make_frames(clips)
    _, packed = get_states_6_and_12(network, frames)
    for clip, span in zip(clips, frames.spans, strict=True):
        _, expected = get_stock_states_6_and_12(stock, clip)
        assert count_frames(len(clip)) == len(expected)
        assert compute_relative_error(packed[span], expected) < 1e-3


@pytest.mark.parametrize("precision", ["float32", "bfloat16", INT8])
def test_packed_clips_are_independent_at_every_precision(precision):
    network = make_network(precision=precision)
    clips = [synthesize_speech(0.5), synthesize_speech(20), np.zeros(8000, np.int16)]
    frames = make_frames(clips, padding_frames=5)
    _, packed = get_states_6_and_12(network, frames)
    assert packed.isfinite().all()
    for clip, span in zip(clips, frames.spans, strict=True):
        _, unpacked = get_states_6_and_12(network, make_frames([clip]))
        tolerance = 1e-4 if precision == "float32" else 0.03
        assert compute_relative_error(packed[span], unpacked) < tolerance


@pytest.mark.parametrize("precision", ["bfloat16", INT8])
def test_reduced_precision_is_close_to_float32_on_pretrained_tower(precision):
    frames = make_frames([synthesize_speech(1)])
    cotangent = torch.randn(1024, generator=torch.Generator().manual_seed(0))
    results = []
    for network in (make_network(REAL_TOWER, precision=precision), make_network(REAL_TOWER)):
        states = compute_output_features(network, frames)
        gradients = torch.autograd.grad(
            (states * cotangent).sum(), network.heads.adapters.parameters()
        )
        results.append((states, torch.cat([gradient.flatten() for gradient in gradients])))
    state_error, gradient_error = map(compute_relative_error, *results)
    assert state_error < 0.1
    assert gradient_error < 0.2
