"""Access to previous frames, within a pack and across streaming chunks."""

from collections.abc import Mapping
from types import MappingProxyType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

StreamingCache = Mapping[nn.Module, tuple[Tensor, ...]]
"""The last rows of the previous chunk, for each module with left context. Updated in place."""
NO_CACHE: StreamingCache = MappingProxyType({})


def get_delayed_views(x: Tensor, delay_count: int, cache: Tensor | None = None) -> list[Tensor]:
    """Return views of `x` delayed by 0 to `delay_count - 1` frames, which the compiler can fuse.

    Frames before the first come from `cache`, which is then updated, or are zero without it.
    """
    if cache is None:
        padded = F.pad(x, (0, 0) * (x.dim() - 1) + (delay_count - 1, 0))
    else:
        padded = torch.cat([cache, x])
        cache.copy_(padded[len(x) :])
    frame_count = len(x)
    return [padded[start : start + frame_count] for start in reversed(range(delay_count))]


def prepend_previous_row(x: Tensor, position_T: Tensor, cache: Tensor | None) -> Tensor:
    """Prepend to each frame the previous frame's last row, or zeros at an utterance's start."""
    has_previous = (position_T > 0).view(-1, *[1] * (x.dim() - 1))
    return torch.cat([get_delayed_views(x[:, -1:], 2, cache)[1] * has_previous, x], dim=1)
