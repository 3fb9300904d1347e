"""Log-mel features of a pack, on the device."""

import warnings

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from triveni.model.frames import NUM_MELS
from triveni.model.tower.shift import prepend_previous_row
from triveni.pipeline.batch import MEL_HOP, MELS_PER_FRAME, SAMPLE_RATE

FFT_SIZE = 512
MEL_FLOOR = 1e-3


class LogMel(nn.Module):
    """Computes [T, R, F] log-mel features. Each window spans its hop and the previous one."""

    def __init__(self) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):  # The tower's lowest filter is empty.
            filters = melscale_fbanks(FFT_SIZE // 2 + 1, 0, SAMPLE_RATE / 2, NUM_MELS, SAMPLE_RATE)
        self.filters = nn.Buffer(filters)
        self.window = nn.Buffer(torch.hann_window(2 * MEL_HOP))

    def create_cache(self) -> tuple[Tensor, ...]:
        """Return a zeroed hop to precede a stream's first chunk."""
        return (self.window.new_zeros(1, 1, MEL_HOP),)

    def forward(self, audio: Tensor, position_T: Tensor, cache: Tensor | None = None) -> Tensor:
        hops = prepend_previous_row(audio.view(-1, MELS_PER_FRAME, MEL_HOP), position_T, cache)
        windows = torch.cat([hops[:, :-1], hops[:, 1:]], dim=-1) * self.window
        magnitude = torch.fft.rfft(windows, FFT_SIZE).abs()
        return torch.log(magnitude @ self.filters + MEL_FLOOR)
