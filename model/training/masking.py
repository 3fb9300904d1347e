"""Time and feature masking of hidden states.

Axes: T frames, D model width, U utterances.
"""

import numpy as np
import torch
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import PackedFrames
from triveni.model.settings import MaskingSettings


def mask_states(
    x_TD: Tensor, frames: PackedFrames, masking: MaskingSettings, rngs: list[np.random.Generator]
) -> Tensor:
    """Replace masked values by their utterance's mean. `rngs` has one generator per utterance."""
    width = x_TD.shape[1]
    padding_index = len(frames.spans)  # The utterance index of padding frames.
    utterance_T = np.full(len(frames), padding_index)
    time_T = np.zeros(len(frames), bool)
    feature_UD = np.zeros((padding_index + 1, width), bool)
    for index, (span, rng) in enumerate(zip(frames.spans, rngs, strict=True)):
        utterance_T[span] = index
        count = round((span.stop - span.start) * masking.time_masks_per_100_frames / 100)
        _sample_masks(time_T[span], count, masking.time_width, rng)
        _sample_masks(feature_UD[index], masking.feature_masks, masking.feature_width, rng)

    sizes_U = np.bincount(utterance_T, minlength=padding_index + 1).clip(min=1)
    utterance, time, feature, sizes = (
        copy_to_device(values, x_TD.device) for values in (utterance_T, time_T, feature_UD, sizes_U)
    )
    mean_UD = x_TD.new_zeros(feature.shape).index_add_(0, utterance, x_TD.detach()) / sizes[:, None]
    return torch.where(time[:, None] | feature[utterance], mean_UD[utterance], x_TD)


def _sample_masks(mask: np.ndarray, count: int, max_width: int, rng: np.random.Generator) -> None:
    for width in rng.integers(min(max_width, len(mask) // 2) + 1, size=count):
        start = rng.integers(len(mask) - width + 1)
        mask[start : start + width] = True
