"""Check each CUDA kernel against the PyTorch path, forward and backward, on a small random pack."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from triveni.model.frames import PackedFrames
from triveni.model.heads.outputs import FactoredOutput, FlatOutput
from triveni.model.kernels.float8 import Float8Linear
from triveni.model.tower.conformer import Attention
from triveni.model.tower.features import LogMel
from triveni.model.tower.linear import FloatLinear, build_float_linear
from triveni.model.tower.subsampler import FusedSubsampler, Subsampler
from triveni.model.tower.weights import TowerConfig, TowerWeights, create_random_weights
from triveni.model.training.ctc import compute_packed_ctc, compute_padded_ctc
from triveni.pipeline.batch import FRAME_SAMPLES

TOLERANCES = {"attention": 0.05, "subsampler": 0.02, "ctc": 0.005, "float8": 0.08}
"""The maximum relative error against float32: a few times the rounding error of each dtype."""
CLIP_FRAMES = (1, 52, 7, 190, 64)
"""One clip of a single frame, one that ends on an attention tile's edge, and one of many tiles."""
SCRIPT_SIZES = {"first": 9, "second": 7}

_Block = Callable[[Tensor], Tensor]


def find_kernel_problem(kernel: str) -> str | None:
    """Return why `kernel` is unusable on the current GPU at the full tower's sizes, or None."""
    try:
        error = measure_kernel_error(kernel, _make_layer_weights(), torch.device("cuda"))
    except Exception as failure:  # Triton, ptxas, the C compiler and CUDA share no base class.
        return f"{type(failure).__name__}: {str(failure).strip()[-500:]}"
    if error <= TOLERANCES[kernel]:
        return None
    return f"its relative error is {error:.2g}, and the limit is {TOLERANCES[kernel]}."


@cache
def _make_layer_weights() -> TowerWeights:
    return create_random_weights(TowerConfig(num_hidden_layers=1))


def measure_kernel_error(
    kernel: str,
    weights: TowerWeights,
    device: torch.device,
    dtype: torch.dtype = torch.bfloat16,
    clip_frames: Sequence[int] = CLIP_FRAMES,
    seed: int = 0,
) -> float:
    """Return the larger relative error of `kernel`'s output and of its input's gradient.

    `weights` need only one layer. The kernel runs in `dtype`, and the PyTorch path in float32.
    """
    rng = np.random.default_rng(seed)
    lengths = [count * FRAME_SAMPLES - rng.integers(400) for count in clip_frames]
    clips = [rng.integers(-3000, 3000, length, np.int16) for length in lengths]
    frames = PackedFrames.from_clips(clips, sum(clip_frames) + 3, device)
    x_TD = torch.from_numpy(rng.standard_normal((len(frames), weights.config.hidden_size), "f"))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        blocks = _BUILDERS[kernel](weights, frames, dtype)
    actual, expected = (_run_block(block, x_TD.to(device)) for block in blocks)
    errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    return torch.stack(errors).max().item()


def _run_block(block: _Block, x_TD: Tensor) -> list[Tensor]:
    x_TD = x_TD.clone().requires_grad_()
    output = block(x_TD)
    if not output.requires_grad:
        return [output]
    cotangent = torch.arange(output.numel(), device=output.device).cos().view_as(output)
    return [output.detach(), *torch.autograd.grad(output, x_TD, cotangent)]


def _build_attention(
    weights: TowerWeights, frames: PackedFrames, dtype: torch.dtype
) -> list[_Block]:
    linear_factory = partial(build_float_linear, dtype=torch.float32)
    attention = Attention(weights.select_prefix("layers.0"), linear_factory).to(frames.audio.device)

    def run_attention(x_TD: Tensor, kernel_dtype: torch.dtype | None) -> Tensor:
        attention.kernel_dtype = kernel_dtype
        return attention(x_TD, frames.position_T) - x_TD

    return [partial(run_attention, kernel_dtype=dtype), partial(run_attention, kernel_dtype=None)]


def _build_subsampler(
    weights: TowerWeights, frames: PackedFrames, dtype: torch.dtype
) -> list[_Block]:
    weights, device = weights.select_prefix("subsample_conv_projection"), frames.audio.device
    mel_TRF = LogMel().to(device)(frames.audio, frames.position_T)

    def run_subsampler(module: Subsampler, _: Tensor) -> Tensor:
        return module.to(device)(mel_TRF, frames.valid_mask_TR, frames.position_T)

    modules = FusedSubsampler(weights, dtype), Subsampler(weights, torch.float32)
    return [partial(run_subsampler, module) for module in modules]


def _build_ctc(weights: TowerWeights, frames: PackedFrames, dtype: torch.dtype) -> list[_Block]:
    """Target lengths range from 0 to half the frame count. Few classes cause many repeats."""
    width, class_count = weights.config.hidden_size, 1 + sum(SCRIPT_SIZES.values())
    outputs = [k(width, SCRIPT_SIZES).to(frames.audio.device) for k in (FactoredOutput, FlatOutput)]
    targets = [
        torch.randint(1, class_count, ((span.stop - span.start) * (index % 3) // 4,)).tolist()
        for index, span in enumerate(frames.spans, start=2)
    ]

    def compute_losses(ctc: Callable[..., Tensor], x_TD: Tensor) -> Tensor:
        inputs = [(None, x_TD.log_softmax(-1)), *((output, x_TD) for output in outputs)]
        return torch.stack([ctc(output, x, targets, frames) for output, x in inputs])

    return [partial(compute_losses, ctc) for ctc in (compute_packed_ctc, compute_padded_ctc)]


def _build_float8(weights: TowerWeights, frames: PackedFrames, dtype: torch.dtype) -> list[_Block]:
    weight_NK = weights.get_raw_tensor("layers.0.feed_forward1.ffw_layer_1.linear.weight")
    linears = Float8Linear(weight_NK), FloatLinear(weight_NK, torch.float32)
    return [linear.to(frames.audio.device) for linear in linears]


_BUILDERS = {
    "attention": _build_attention,
    "subsampler": _build_subsampler,
    "ctc": _build_ctc,
    "float8": _build_float8,
}
