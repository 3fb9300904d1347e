"""Masking, dropout and layer drop, as a function of the seed, the step and the pack's index.

A step's result therefore depends neither on a resume nor on how ranks and micro-batches divide it.

Axes: T frames, D model width.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import PackedFrames
from triveni.model.heads.regularizer import Regularizer
from triveni.model.settings import TrainSettings
from triveni.model.training.masking import mask_states
from triveni.pipeline.batch import FRAME_SAMPLES, Pack
from triveni.seeding import derive_rng

HASH_RANGE = 2**31


class SeededRegularizer(Regularizer):
    """The noise of one micro-batch, whose first pack is `first_pack_index` of the global batch."""

    def __init__(
        self,
        settings: TrainSettings,
        frames: PackedFrames,
        packs: Sequence[Pack],
        *,
        seed: int,
        step: int,
        first_pack_index: int,
    ) -> None:
        self._settings, self._frames, self._seed, self._step = settings, frames, seed, step
        self._packs = dict(enumerate(packs, start=first_pack_index))
        self._step_rng = derive_rng(seed, "regularization", step)
        self._utterance_rngs = []
        for index, pack in self._packs.items():
            self._utterance_rngs += [derive_rng(seed, "masks", step, index)] * len(pack.utterances)

    def mask_states(self, x_TD: Tensor) -> Tensor:
        return mask_states(x_TD, self._frames, self._settings.masking, self._utterance_rngs)

    def apply_dropout(self, x_TD: Tensor, baseline_TD: Tensor | None = None) -> Tensor:
        if not (probability := self._settings.dropout):
            return x_TD
        # A multiplicative hash gives a mask on the device, from one integer per row and column.
        odd_keys_D = self._step_rng.integers(HASH_RANGE, size=x_TD.shape[1]) | 1
        hashes_TD = self._frame_keys_T[:, None] * copy_to_device(odd_keys_D, x_TD.device)
        is_kept_TD = hashes_TD & (HASH_RANGE - 1) >= round(probability * HASH_RANGE)
        if baseline_TD is None:
            return x_TD * is_kept_TD / (1 - probability)
        return baseline_TD + (x_TD - baseline_TD) * is_kept_TD / (1 - probability)

    def should_skip_layer(self) -> bool:
        return self._step_rng.random() < self._settings.layer_drop

    @cached_property
    def _frame_keys_T(self) -> Tensor:
        keys_T, start = np.zeros(len(self._frames), np.int64), 0
        for index, pack in self._packs.items():
            rng = derive_rng(self._seed, "dropout", self._step, index)
            stop = start + len(pack.samples) // FRAME_SAMPLES
            keys_T[start:stop], start = rng.integers(HASH_RANGE, size=stop - start), stop
        return copy_to_device(keys_T, self._frames.position_T.device)
