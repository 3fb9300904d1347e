"""A local disk cache of an encoder's hidden states for a sequence of clips."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from triveni.model.probing.encoders import EncodeFunction
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.storage.store import Store

CLIPS_PER_FILE = 16
MIN_CLIP_SAMPLES = SAMPLE_RATE // 4
"""Shorter clips are zero-padded, so that every encoder returns at least one frame."""


@dataclass(frozen=True)
class HiddenStateCache:
    """Normalized float16 [T, L, D] states by clip index, `CLIPS_PER_FILE` clips per file."""

    directory: Store
    clip_count: int

    @property
    def file_count(self) -> int:
        """The number of files in the complete cache."""
        return -(-self.clip_count // CLIPS_PER_FILE)

    def write_missing_files(
        self,
        clips: Iterable[Samples],
        encode: EncodeFunction,
        layers: Sequence[int],
        report_progress: Callable[[str], None],
    ) -> None:
        """Encode and write the files that do not exist yet. `layers` are 1-based."""
        remaining = iter(clips)
        for file in map(self._get_file, range(self.file_count)):
            batch = list(itertools.islice(remaining, CLIPS_PER_FILE))
            if not file.exists():
                states = encode([np.pad(c, (0, max(MIN_CLIP_SAMPLES - len(c), 0))) for c in batch])
                tensors = {str(n): _compress_states(x, layers) for n, x in enumerate(states)}
                file.write_bytes(safetensors.torch.save(tensors))
            report_progress("")

    def __getitem__(self, clip_index: int) -> Tensor:
        file_index, index_in_file = divmod(clip_index, CLIPS_PER_FILE)
        with safe_open(self._get_file(file_index).url, "pt") as file:
            return file.get_tensor(str(index_in_file))

    def read_frame_counts(self) -> list[int]:
        """Return the frame count of every clip."""
        return [len(self[clip]) for clip in range(self.clip_count)]

    def _get_file(self, file_index: int) -> Store:
        return self.directory / f"{file_index:06d}.safetensors"


def _compress_states(states_TLD: Tensor, layers: Sequence[int]) -> Tensor:
    """Select `layers` and normalize each frame, so that no value overflows float16."""
    selected_TLD = states_TLD[:, [layer - 1 for layer in layers]].float()
    return F.layer_norm(selected_TLD, selected_TLD.shape[-1:]).half().cpu()
