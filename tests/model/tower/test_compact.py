"""Tower serialization round-trips every tensor bit-exactly."""

import pytest
import torch

from tests.support.models import REAL_TOWER, TINY_TOWER, load_cached_weights
from triveni.jobs.packages.model_card import DEFAULT_TOWER_FINGERPRINT
from triveni.model.tower.compact import deserialize_tower, serialize_tower
from triveni.model.tower.weights import TowerConfig, TowerWeights


@pytest.mark.parametrize(("distinct", "bits"), [(1, 2), (4, 2), (5, 4), (16, 4), (17, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_any_bit_pattern_round_trips_at_minimum_code_width(distinct, bits, seed, monkeypatch):
    monkeypatch.setattr("triveni.model.kernels.quantization.BLOCK_ELEMENTS", 3000)
    torch.manual_seed(seed)
    values = torch.randint(-(2**15), 2**15, (40, 17), dtype=torch.int16)
    values[::2, :3] = torch.tensor([0, -(2**15), -1])  # Zero, negative zero and a NaN.
    codes = torch.randint(distinct, (40, 2048))
    codes[1] = 0
    matrix = values.gather(1, codes).view(torch.bfloat16)

    data = serialize_tower(TowerWeights(TowerConfig(), {"matrix": matrix}))
    restored = deserialize_tower(data)[0].get_raw_tensor("matrix")
    assert restored.dtype == matrix.dtype
    assert torch.equal(restored.view(torch.int16), matrix.view(torch.int16))
    assert len(data) == pytest.approx(matrix.numel() * bits / 8, abs=2000)


def test_unquantized_tensors_and_config_round_trip():
    unquantized = {"narrow": torch.ones(3, 5).bfloat16(), "wide": torch.ones(4, 4)}
    tiny = load_cached_weights(TINY_TOWER)
    weights = TowerWeights(tiny.config, tiny.tensors | unquantized)
    restored, fingerprint = deserialize_tower(serialize_tower(weights))
    assert restored.compute_fingerprint() == fingerprint == weights.compute_fingerprint()
    torch.testing.assert_close(dict(restored.tensors), weights.tensors, rtol=0, atol=0)


@pytest.mark.slow
def test_pretrained_tower_round_trips_in_under_120_mb():
    data = serialize_tower(load_cached_weights(REAL_TOWER))
    restored, fingerprint = deserialize_tower(data)
    assert len(data) < 120e6
    assert restored.compute_fingerprint() == fingerprint == DEFAULT_TOWER_FINGERPRINT
