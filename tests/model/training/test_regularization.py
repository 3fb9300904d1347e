"""Dropout, layer drop and weight averaging."""

import numpy as np
import pytest
import torch

from tests.support.models import make_model_settings, make_network, make_pack, make_trainer
from triveni.model.frames import PackedFrames
from triveni.model.settings import TrainSettings
from triveni.model.training.averaging import WeightAverage
from triveni.model.training.regularization import SeededRegularizer

PACKS = [make_pack(seed) for seed in range(3)]


def make_regularizer(step=1, **settings):
    frames = PackedFrames.from_packs(PACKS, torch.device("cpu"))
    settings = TrainSettings(steps=1, **settings)
    regularizer = SeededRegularizer(settings, frames, PACKS, seed=0, step=step, first_pack_index=0)
    return regularizer, torch.ones(len(frames), 256)


@pytest.mark.parametrize("probability", [0.05, 0.3])
def test_dropout_masks_are_unbiased_and_uncorrelated(probability):
    regularizer, ones_TD = make_regularizer(dropout=probability)
    first, second = (regularizer.apply_dropout(ones_TD) for _ in range(2))
    next_step = make_regularizer(2, dropout=probability)[0].apply_dropout(ones_TD)
    assert (first == 0).float().mean().item() == pytest.approx(probability, abs=0.01)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    masks = [first, second, next_step, first.roll(1, 0), first.roll(1, 1)]
    correlations = torch.corrcoef(torch.stack(masks).flatten(1))
    assert (correlations - torch.eye(len(masks))).abs().max() < 0.03


def test_dropout_of_an_update_keeps_the_residual_stream():
    regularizer, ones_TD = make_regularizer(dropout=0.5)
    assert regularizer.apply_dropout(ones_TD + 1, ones_TD).unique().tolist() == [1, 3]


def test_layer_drop_has_the_requested_rate():
    regularizer, _ = make_regularizer(layer_drop=0.2)
    skip_rate = np.mean([regularizer.should_skip_layer() for _ in range(2000)])
    assert skip_rate == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("noise", [{"dropout": 0.3}, {"layer_drop": 0.3}], ids=str)
def test_noise_changes_the_step_regardless_of_micro_batch_size(noise):
    def compute_loss(micro_batch_packs, **settings):
        model = make_model_settings("reader+lora")
        network = make_network(settings=model, micro_batch_packs=micro_batch_packs)
        return make_trainer(network, **settings).run_step(1, PACKS).loss

    loss = compute_loss(1, **noise)
    assert compute_loss(2, **noise) == pytest.approx(loss, rel=1e-5)
    assert compute_loss(1) != pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("fraction", [0.1, 1])
def test_average_lags_in_proportion_to_the_step(fraction):
    weight = torch.zeros(())
    average = WeightAverage({"weight": weight}, fraction)
    for step in range(1, 1001):
        weight.fill_(step)
        average.update_average(step)
    with average.apply_average() as iterates:
        assert weight.item() == pytest.approx(1000 / (1 + fraction), abs=1)
    assert weight == iterates["weight.iterate"] == 1000


def test_disabled_average_stores_nothing():
    weight = torch.zeros(())
    average = WeightAverage({"weight": weight}, 0)
    average.update_average(1)
    weight.fill_(2)
    with average.apply_average() as iterates:
        assert (weight, iterates) == (2, {})
