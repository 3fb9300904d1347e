"""Store the CTC emissions of one recording in a file, so that memory is independent of its length.

Axes: T frames, V the blank and the pieces, K the best pieces of a frame, C selected pieces.
"""

from collections.abc import Collection, Iterator
from typing import IO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triveni.model.decoding.pieces import LOG_PROB_FLOOR, Float32Array
from triveni.pipeline.text.vocabulary import BLANK_ID, Vocabulary

TOP_K = 64
READ_BLOCK_FRAMES = 4096


class Emissions(NamedTuple):
    """The log-probabilities of consecutive frames. A frame's pieces are in descending order."""

    blank_T: Float32Array
    scores_TK: Float32Array
    piece_ids_TK: NDArray[np.int32]

    def select_pieces(self, piece_ids_C: NDArray[np.int64]) -> Float32Array:
        """Return the [T, C] scores of sorted, distinct ids. One below the top K gets the Kth."""
        scores_TC = np.repeat(self.scores_TK[:, -1:], len(piece_ids_C), axis=1)
        frames, ranks = np.nonzero(np.isin(self.piece_ids_TK, piece_ids_C))
        columns = np.searchsorted(piece_ids_C, self.piece_ids_TK[frames, ranks])
        scores_TC[frames, columns] = self.scores_TK[frames, ranks]
        return scores_TC


class EmissionStore:
    """Appends the top `TOP_K` pieces of each frame to `file`, and reads ranges of frames.

    Args:
        file: An empty, seekable binary file.
        vocabulary: The vocabulary of the network's output.
        scripts: The transcript's scripts. The probability of the others is redistributed over
            them, so that Hindi that the model writes as Urdu still matches.
    """

    def __init__(self, file: IO[bytes], vocabulary: Vocabulary, scripts: Collection[str]) -> None:
        self.frame_count = 0
        self._file = file
        self._piece_ids = torch.tensor(
            [index for index, script in enumerate(vocabulary.script_by_id) if script in scripts]
        )
        self._top_k = top_k = min(TOP_K, len(self._piece_ids))
        self._record = np.dtype([("blank", "f2"), ("scores", "f2", top_k), ("ids", "i4", top_k)])

    def append_frames(self, log_probs_TV: Tensor) -> None:
        """Store the next frames. They are reduced on their own device."""
        self._piece_ids = piece_ids = self._piece_ids.to(log_probs_TV.device)
        log_probs_TV = log_probs_TV.float().nan_to_num(LOG_PROB_FLOOR).clamp(min=LOG_PROB_FLOOR)
        allowed_TC = log_probs_TV.index_select(1, piece_ids)
        gain_T = log_probs_TV[:, BLANK_ID + 1 :].logsumexp(1) - allowed_TC.logsumexp(1)
        best = allowed_TC.topk(self._top_k)
        records = np.empty(len(log_probs_TV), self._record)
        records["blank"] = log_probs_TV[:, BLANK_ID].cpu().numpy()
        records["scores"] = (best.values + gain_T[:, None]).cpu().numpy()
        records["ids"] = piece_ids[best.indices].cpu().numpy()
        self._file.seek(self.frame_count * self._record.itemsize)
        self._file.write(records.tobytes())
        self.frame_count += len(records)

    def read_frames(self, start: int, stop: int) -> Emissions:
        """Return the frames from `start` up to `stop`, or up to the last."""
        self._file.seek(start * self._record.itemsize)
        data = self._file.read((stop - start) * self._record.itemsize)
        records = np.frombuffer(data, self._record)
        blank_T, scores_TK = (records[name].astype(np.float32) for name in ("blank", "scores"))
        return Emissions(blank_T, scores_TK, records["ids"])

    def compute_greedy_path(self) -> NDArray[np.int32]:
        """Return each frame's most probable symbol."""
        paths = (
            np.where(block.scores_TK[:, 0] > block.blank_T, block.piece_ids_TK[:, 0], BLANK_ID)
            for block in self._read_blocks()
        )
        return np.concatenate(list(paths), dtype=np.int32)

    def _read_blocks(self) -> Iterator[Emissions]:
        for start in range(0, max(self.frame_count, 1), READ_BLOCK_FRAMES):
            yield self.read_frames(start, start + READ_BLOCK_FRAMES)
