"""Signal processing on batches of waveforms: convolution, filter design and gain."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from triveni.pipeline.batch import SAMPLE_RATE

NARROWBAND_DELAY = 128
_NARROWBAND_CUTOFF_HZ = 3_800
_MIN_NORM = 1e-9
"""Far below the norm of a row whose only nonzero sample is one least significant bit."""


def convolve_fft(x_US: Tensor, taps_UR: Tensor) -> Tensor:
    """Return the full convolution, possibly with trailing zeros, by overlap-add.

    The FFT size is a power of two that depends only on the filter. If it depended on the rows,
    cuFFT would cache a plan, with its GPU memory, for every length.
    """
    block_size = 1 << (taps_UR.shape[1] - 1).bit_length()
    blocks = F.pad(x_US, (0, -x_US.shape[1] % block_size)).unflatten(1, (-1, block_size))
    spectra = (
        torch.fft.rfft(blocks, 2 * block_size) * torch.fft.rfft(taps_UR, 2 * block_size)[:, None]
    )
    heads, tails = torch.fft.irfft(spectra).split(block_size, dim=2)
    return (F.pad(heads, (0, 0, 0, 1)) + F.pad(tails, (0, 0, 1, 0))).flatten(1)


def design_narrowband_filter() -> NDArray[np.float32]:
    """Design a low-pass FIR that simulates 8 kHz audio: flat to 3.6 kHz, -80 dB from 4 kHz."""
    times = np.arange(-NARROWBAND_DELAY, NARROWBAND_DELAY + 1) / SAMPLE_RATE
    taps = np.sinc(2 * _NARROWBAND_CUTOFF_HZ * times) * np.kaiser(len(times), 8.6)
    return (taps / taps.sum()).astype(np.float32)


def compute_l2_norm(x_US: Tensor) -> Tensor:
    """Return the L2 norm of each row, with shape [U, 1]."""
    return x_US.square().sum(1, keepdim=True).sqrt()


def scale_to_norm(x_US: Tensor, target_norm_U1: Tensor | float) -> Tensor:
    """Scale each row to its target L2 norm. An all-zero row stays zero."""
    return x_US * (target_norm_U1 / compute_l2_norm(x_US).clamp_min(_MIN_NORM))


def limit_peak(x_US: Tensor) -> Tensor:
    """Scale down each row whose peak exceeds 1. Clipping would change its spectrum and SNR."""
    return x_US / x_US.abs().amax(1, keepdim=True).clamp_min(1)
