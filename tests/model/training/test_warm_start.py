"""A warm start preserves the parent's weights at any position of new scripts and languages."""

import re

import pytest
import safetensors.torch
import torch

from tests.support.models import TINY_TOWER, load_cached_weights, make_model_settings
from triveni.model.heads.heads import Heads
from triveni.model.package.package import Package
from triveni.model.settings import ModelSettings, TrainSettings
from triveni.model.training.optimizer import Optimizer
from triveni.model.training.warm_start import load_parent_weights

SETTINGS = ModelSettings(adapter_rank=4, lid_width=4)
PARENT_TOKENIZERS = {"devanagari": b"12345", "tamil": b"123", "latin": b"1234"}
CHILD_TOKENIZERS = {"devanagari": b"12345", "bengali": b"12", "tamil": b"321", "latin": b"1234"}
CHILD_LANGUAGES = ["hi", "bn", "ta", "en"]


def make_heads(tokenizers, language_count, seed, settings=SETTINGS):
    sizes = {script: len(model) for script, model in tokenizers.items()}
    return Heads(settings, load_cached_weights(TINY_TOWER), sizes, language_count, seed)


def randomize_and_package(parent):
    for parameter in parent.parameters():
        parameter.data.normal_()
    return Package(
        settings=parent.settings,
        tower_fingerprint="",
        languages=("hi", "ta", "en"),
        tokenizers=PARENT_TOKENIZERS,
        weights=safetensors.torch.save(parent.state_dict()),
        step=1,
    )


@pytest.fixture
def parent_and_child():
    parent, child = (
        make_heads(PARENT_TOKENIZERS, 3, seed=1),
        make_heads(CHILD_TOKENIZERS, 4, seed=2),
    )
    new_scripts = load_parent_weights(
        child, randomize_and_package(parent), CHILD_TOKENIZERS, CHILD_LANGUAGES, -2
    )
    assert new_scripts == ("bengali", "tamil")
    return parent, child


def test_unchanged_scripts_keep_parent_probabilities(parent_and_child):
    parent, child = parent_and_child
    states = {6: torch.randn(5, 32)}
    parent_features, child_features = (
        heads.output.project_features(
            heads(states, lambda _layer, x, adapter: adapter(x)).hidden_TD
        )
        for heads in (parent, child)
    )
    for script in ("devanagari", "latin"):
        expected = parent.output.compute_piece_log_probs(script, parent_features)
        assert child.output.compute_piece_log_probs(script, child_features).equal(expected)
    assert not child.output.pieces["tamil"].weight.equal(parent.output.pieces["tamil"].weight)


def test_rows_are_matched_by_name_and_new_script_gets_initial_bias(parent_and_child):
    parent, child = parent_and_child
    assert child.output.script.weight[[0, 1, 3, 4]].equal(parent.output.script.weight)
    assert child.output.script.bias[2] == -2
    for head, rows in (("utterance_lid", [0, 2, 3]), ("frame_lid", [0, 1, 3, 4])):
        actual, expected = (getattr(heads, head).classify[2] for heads in (child, parent))
        assert actual.weight[rows].equal(expected.weight) and actual.bias[rows].equal(expected.bias)


def test_script_lr_factor_scales_updates_of_new_rows():
    heads = make_heads(CHILD_TOKENIZERS, 4, seed=0)
    optimizer = Optimizer(heads, TrainSettings(steps=1, weight_decay=0), {"bengali": 3})
    before = {name: tensor.clone() for name, tensor in heads.state_dict().items()}
    for parameter in heads.parameters():
        parameter.grad.fill_(1)
    optimizer.step(0.1)
    updates = {name: (before[name] - after) / 0.1 for name, after in heads.state_dict().items()}
    for rates in (updates["output.script.bias"], updates["output.script.weight"][:, 5]):
        assert rates.tolist() == pytest.approx([1, 1, 3, 1, 1], rel=1e-3)
    assert updates["output.pieces.bengali.weight"].mean() == pytest.approx(3, rel=1e-3)
    assert updates["output.pieces.latin.weight"].mean() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("variant", ["dual", "reader+native+transducer"])
def test_warm_start_with_more_unfrozen_layers_keeps_parent_weights(variant):
    first, second = (make_model_settings(variant, unfrozen_layers=count) for count in (1, 2))
    parent, child = (
        make_heads(PARENT_TOKENIZERS, 3, 1, first),
        make_heads(CHILD_TOKENIZERS, 4, 2, second),
    )
    load_parent_weights(child, randomize_and_package(parent), CHILD_TOKENIZERS, CHILD_LANGUAGES, -2)
    state, parent_state = child.state_dict(), parent.state_dict()
    changed = [name for name in parent_state if not state[name].equal(parent_state[name])]
    assert all(re.search(r"\.pieces\.tamil\.|\.script\.|classify\.2", name) for name in changed)
    assert list(child.unfrozen) == ["11", "12"]
    if variant != "dual":
        assert child.native.script.weight[[0, 1, 3]].equal(parent.native.script.weight)
