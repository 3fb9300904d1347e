"""An RNN-T head: the script-factored output, given a frame and the last two emitted pieces.

Axes: T frames, U utterances, S target positions, J joiner width, N lattice cells, K script classes.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import rnnt_loss

from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import get_starts_and_lengths
from triveni.model.heads.outputs import FactoredOutput
from triveni.pipeline.text.vocabulary import BLANK_ID

PREDICTOR_CONTEXT_SIZE = 2


class Transducer(nn.Module):
    """A transducer with a stateless predictor."""

    def __init__(self, input_width: int, width: int, script_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.LayerNorm(input_width), nn.Linear(input_width, width))
        context_width = PREDICTOR_CONTEXT_SIZE * width
        self.remember = nn.Sequential(nn.LayerNorm(context_width), nn.Linear(context_width, width))
        self.output = FactoredOutput(width, script_sizes)

    def get_embeddings(self) -> Tensor:
        """Return the piece embeddings. They are tied to the output, so they grow with it."""
        rows = [next(layer.parameters()) for layer in self.output.pieces.values()]
        return torch.cat([self.output.script.weight[:1], *rows])

    def run_predictor(self, contexts: Tensor, embeddings: Tensor) -> Tensor:
        """Return the predictor output for `contexts`, [..., PREDICTOR_CONTEXT_SIZE] piece ids."""
        return self.remember(F.embedding(contexts, embeddings).flatten(-2))

    def run_joiner(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        """Combine encoder and predictor outputs into the input of `output`."""
        return self.output.project_features(torch.tanh(encoded + predicted))

    def compute_loss(
        self, encoder_output_TD: Tensor, targets: Sequence[Sequence[int]], spans: Sequence[slice]
    ) -> Tensor:
        """Return the summed negative log-likelihood.

        A path leaves a cell by the blank or by the target's next piece, so each cell computes one
        script's block, and the lattice has two columns instead of the whole vocabulary.
        """
        device = encoder_output_TD.device
        starts_U, frame_counts_U = get_starts_and_lengths(spans)
        position_counts_U = np.array([len(target) + 1 for target in targets])
        shape = len(spans), int(frame_counts_U.max()), max(int(position_counts_U.max()), 2)
        history_US = np.full((len(spans), PREDICTOR_CONTEXT_SIZE + shape[2]), BLANK_ID)
        for row, target in zip(history_US, targets, strict=True):
            row[PREDICTOR_CONTEXT_SIZE:][: len(target)] = target
        contexts = copy_to_device(history_US, device).unfold(1, PREDICTOR_CONTEXT_SIZE, 1)
        predicted = self.run_predictor(contexts[:, : shape[2]], self.get_embeddings()).flatten(0, 1)

        valid_UT = np.arange(shape[1]) < frame_counts_U[:, None]
        valid_US = np.arange(shape[2]) < position_counts_U[:, None]
        cells = np.flatnonzero(valid_UT[:, :, None] & valid_US[:, None])
        utterance, frame, position = np.unravel_index(cells, shape)
        frame_N = copy_to_device(starts_U[utterance] + frame, device)
        context_N = copy_to_device(utterance * shape[2] + position, device)
        encoded_NJ = self.encode(encoder_output_TD).index_select(0, frame_N)
        joined_NJ = self.run_joiner(encoded_NJ, predicted.index_select(0, context_N))
        next_piece_N = history_US[utterance, PREDICTOR_CONTEXT_SIZE + position]
        arcs_N2 = self._compute_arc_log_probs(joined_NJ, next_piece_N)
        lattice = arcs_N2.new_zeros(math.prod(shape), 2)
        lattice = lattice.index_copy(0, copy_to_device(cells, device), arcs_N2)
        return _sum_over_paths(lattice.view(*shape, 2), frame_counts_U, position_counts_U)

    def _compute_arc_log_probs(self, joined_NJ: Tensor, piece_N: np.ndarray) -> Tensor:
        """Return the log-probabilities of the blank and of each cell's next piece."""
        device, priors_NK = joined_NJ.device, self.output.compute_script_log_probs(joined_NJ)
        next_N = priors_NK.new_zeros(len(piece_N))
        for script, name, in_script_N, column_N in self.output.group_by_script(piece_N):
            rows = copy_to_device(np.flatnonzero(in_script_N), device)
            block = self.output.compute_piece_log_probs(name, joined_NJ.index_select(0, rows))
            columns = copy_to_device(column_N[in_script_N, None], device)
            log_probs = block.gather(1, columns)[:, 0] + priors_NK[:, script].index_select(0, rows)
            next_N = next_N.index_copy(0, rows, log_probs)
        return torch.stack([priors_NK[:, BLANK_ID], next_N], 1)


def _sum_over_paths(
    lattice_UTS2: Tensor, frame_counts_U: np.ndarray, position_counts_U: np.ndarray
) -> Tensor:
    """Return the summed loss. Empty targets have one path, and bypass torchaudio's kernels.

    Those kernels are unreliable for an empty target.
    """
    device, has_pieces_U = lattice_UTS2.device, position_counts_U > 1
    empty_rows = copy_to_device(np.flatnonzero(~has_pieces_U), device)
    nonempty_rows = copy_to_device(np.flatnonzero(has_pieces_U), device)
    loss = -lattice_UTS2.index_select(0, empty_rows)[..., 0, BLANK_ID].sum()
    if not len(nonempty_rows):
        return loss
    frames, pieces = frame_counts_U[has_pieces_U], position_counts_U[has_pieces_U] - 1
    lattice = lattice_UTS2.index_select(0, nonempty_rows)[:, : frames.max()].contiguous()
    lattice = lattice.cpu() if device.type == "mps" else lattice
    ones = lattice.new_ones(len(pieces), pieces.max(), dtype=torch.int32)
    lengths = (copy_to_device(n.astype(np.int32), lattice.device) for n in (frames, pieces))
    nonempty_loss = rnnt_loss(
        lattice, ones, *lengths, blank=BLANK_ID, reduction="sum", fused_log_softmax=False
    )
    return loss + nonempty_loss.to(device)
