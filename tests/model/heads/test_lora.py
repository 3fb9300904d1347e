"""LoRA starts as the frozen tower, and its gradients match the Transformers tower's."""

import pytest
import torch

from tests.support.models import (
    LANGUAGE_COUNT,
    TINY_TOWER,
    VOCABULARY_SIZES,
    compute_output_features,
    compute_relative_error,
    load_cached_weights,
    make_frames,
    make_model_settings,
    make_network,
    make_noise_samples,
)
from triveni.model.backend.device import has_int8
from triveni.model.benchmark.stock import StockTower, extract_features
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.settings import LoraSettings, find_warm_start_overrides

CLIP = make_noise_samples(9000)
SETTINGS = make_model_settings("v1+lora")


def test_untrained_lora_changes_no_output():
    weights, backend = load_cached_weights(TINY_TOWER), make_network().backend
    outputs = []
    for variant in ("reader", "reader+lora"):
        heads = Heads(make_model_settings(variant), weights, VOCABULARY_SIZES, LANGUAGE_COUNT)
        network = Network(weights, heads, backend)
        outputs.append(compute_output_features(network, make_frames([CLIP])))
    assert torch.equal(*outputs)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("int8", 0.25)])
def test_gradients_match_stock_tower(precision, tolerance):
    """int8 rounds activations and gradients in all 12 layers, so its tolerance is wide."""
    if precision == "int8" and not has_int8("cpu"):
        pytest.skip("needs an x86 CPU with AVX2")
    network = make_network(settings=SETTINGS, precision=precision)
    heads, stock = network.heads, StockTower(load_cached_weights(TINY_TOWER), torch.float32)
    stock.attach_lora(heads)
    frames = make_frames([CLIP])
    actual = network.run_adapted_layers(network.run_frozen_layers(frames), frames).hidden_TD
    states, valid_mask = stock.run_frozen_layers(*extract_features([CLIP]), 0)
    expected = stock.run_adapted_layers(states, heads).hidden_TD[valid_mask[0]]
    cotangent = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    parameters = list(heads.lora.parameters())
    gradients = [torch.autograd.grad(y, parameters, cotangent) for y in (actual, expected)]
    assert all(gradient.any() for gradient in gradients[0])
    flattened = (torch.cat([gradient.flatten() for gradient in each]) for each in gradients)
    assert compute_relative_error(*flattened) < tolerance


def test_only_layers_from_first_layer_are_adapted():
    settings = make_model_settings("v1+lora", lora=LoraSettings(rank=2, first_layer=11))
    heads = make_network(settings=settings).heads
    assert (list(heads.lora), heads.frozen_depth) == (["11", "12"], 10)


def test_warm_start_may_add_lora_but_not_reshape_it():
    assert not find_warm_start_overrides(SETTINGS, make_model_settings("v1"))
    larger = make_model_settings("v1+lora", lora=LoraSettings(rank=8))
    assert find_warm_start_overrides(larger, SETTINGS) == {"lora.rank": 4}
