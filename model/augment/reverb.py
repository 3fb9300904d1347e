"""Room impulse responses: synthetic ones, and the user's measured ones.

A synthetic response follows the statistical model of a room: the direct sound, a gap until the
first reflection, then noise that decays exponentially. The room's volume and the source's distance
set the ratio of direct to reverberant energy.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.seeding import derive_rng

VOLUME_M3 = (30, 300)
DISTANCE_M = (0.5, 3.0)
FIRST_REFLECTION_SECONDS = (0.002, 0.012)


def synthesize_impulse_response(
    rt60_seconds: float, volume_m3: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Synthesize the response of one source, truncated where it has decayed by 60 dB."""
    times = np.arange(round(rt60_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / rt60_seconds)
    response[times < rng.uniform(*FIRST_REFLECTION_SECONDS)] = 0
    response /= np.sqrt(np.square(response).sum())
    # At the critical distance, the direct sound and the reflections have equal energy.
    critical_distance_m = 0.057 * np.sqrt(volume_m3 / rt60_seconds)
    response[0] = critical_distance_m / rng.uniform(*DISTANCE_M)
    return response


class ImpulseResponseBank:
    """Impulse responses on the device. A synthetic room has two: for speech and for noise."""

    def __init__(
        self,
        room_count: int,
        rt60_seconds: tuple[float, float],
        measured_responses: Sequence[Samples],
        seed: int,
        device: torch.device,
    ) -> None:
        responses: list[NDArray[np.float64] | Samples] = []
        for room in range(room_count):
            rng = derive_rng(seed, "room", room)
            rt60, volume = rng.uniform(*rt60_seconds), rng.uniform(*VOLUME_M3)
            responses += [synthesize_impulse_response(rt60, volume, rng) for _ in range(2)]
        responses += measured_responses
        table = np.zeros((len(responses), max(map(len, responses), default=0)), np.float32)
        for row, response in zip(table, responses, strict=True):
            row[: len(response)] = response
            row /= np.abs(row).max()
        self._table = copy_to_device(table, device)
        self._num_synthetic, self._num_measured = room_count, len(measured_responses)

    def sample_responses(self, rngs: Sequence[np.random.Generator]) -> tuple[Tensor, Tensor]:
        """Return [U, R] speaker responses and noise responses, with one row per generator."""
        pairs = copy_to_device([self._sample_index_pair(rng) for rng in rngs], self._table.device)
        return self._table[pairs[:, 0]], self._table[pairs[:, 1]]

    def _sample_index_pair(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Choose measured responses with probability 0.5, regardless of how many there are."""
        if self._num_measured and (not self._num_synthetic or rng.random() < 0.5):
            return 2 * self._num_synthetic + rng.integers(self._num_measured, size=2)
        return 2 * rng.integers(self._num_synthetic) + np.arange(2)
