"""Subsample four log-mel rows to one frame, with two convolutions of stride 2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from triveni.model.frames import NUM_MELS
from triveni.model.tower.linear import FloatLinear
from triveni.model.tower.shift import prepend_previous_row
from triveni.model.tower.weights import TowerWeights
from triveni.pipeline.batch import MELS_PER_FRAME


class StridedConv(nn.Module):
    """A convolution, norm and ReLU. Each frame is one image, so each clip has its own padding."""

    def __init__(self, weights: TowerWeights, dtype: torch.dtype) -> None:
        super().__init__()
        self.kernel = nn.Buffer(weights["conv.weight"].to(dtype, memory_format=torch.channels_last))
        self.gain = nn.Buffer(weights["norm.weight"])
        self.eps = weights.config.rms_norm_eps

    def create_cache_row(self, frequency_count: int) -> Tensor:
        """Return a zeroed input row to precede a stream's first chunk."""
        return self.kernel.new_zeros(1, 1, frequency_count, self.kernel.shape[1])

    def forward(
        self, x_TRFC: Tensor, valid_mask_TR: Tensor, position_T: Tensor, cache: Tensor | None
    ) -> Tensor:
        x_TRFC = (x_TRFC * valid_mask_TR[..., None, None]).to(self.kernel.dtype)
        x_TCRF = prepend_previous_row(x_TRFC, position_T, cache).permute(0, 3, 1, 2)
        y_TRFC = F.conv2d(x_TCRF, self.kernel, stride=2, padding=(0, 1)).permute(0, 2, 3, 1)
        return F.layer_norm(y_TRFC.float(), self.gain.shape, self.gain, eps=self.eps).relu()


class Subsampler(nn.Module):
    """Maps [T, R, F] log-mel features to the [T, D] input of the first layer."""

    def __init__(self, weights: TowerWeights, dtype: torch.dtype) -> None:
        super().__init__()
        # The first convolution is cheap, and bfloat16 would round the log-mel coarsely.
        self.first = StridedConv(weights.select_prefix("layer0"), torch.float32)
        self.second = StridedConv(weights.select_prefix("layer1"), dtype)
        self.projection = FloatLinear(weights["input_proj_linear.weight"], dtype)

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return the initial streaming state."""
        return self.first.create_cache_row(NUM_MELS), self.second.create_cache_row(NUM_MELS // 2)

    def forward(
        self, mel_TRF: Tensor, valid_mask_TR: Tensor, position_T: Tensor, *cache: Tensor
    ) -> Tensor:
        first_cache, second_cache = cache or (None, None)
        x = self.first(mel_TRF[..., None], valid_mask_TR, position_T, first_cache)
        x = self.second(x, valid_mask_TR[:, ::2], position_T, second_cache)
        return self.projection(x.flatten(1))


class FusedSubsampler(Subsampler):
    """`Subsampler` on the Triton kernel. Its cache is the log-mel rows of one frame."""

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return one zeroed frame of log-mel rows."""
        return (self.first.gain.new_zeros(1, MELS_PER_FRAME, NUM_MELS),)

    def forward(
        self, mel_TRF: Tensor, valid_mask_TR: Tensor, position_T: Tensor, *cache: Tensor
    ) -> Tensor:
        from triveni.model.kernels.subsampler import subsample_mel

        if cache:
            mel_TRF = torch.cat([*cache, mel_TRF])
            valid_mask_TR = F.pad(valid_mask_TR, (0, 0, 1, 0), value=True)
            position_T = F.pad(position_T, (1, 0))
            cache[0].copy_(mel_TRF[-1:] * valid_mask_TR[-1:, :, None])
        weights = [self.first.kernel, self.second.kernel]
        gains = [self.first.gain, self.second.gain]
        x_TD = subsample_mel(mel_TRF, valid_mask_TR, position_T, weights, gains, self.first.eps)
        return self.projection(x_TD[len(cache) :])
