"""CTC over packed utterances, and over outputs with thousands of pieces.

A path through a target visits only the blank and the target's own pieces, so CTC reads only those
columns, and the distribution over the whole vocabulary is never stored. Class 0 is the blank.

Axes: T frames, U utterances, S frames of the longest utterance, K columns of an utterance.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import PackedFrames, get_starts_and_lengths
from triveni.model.heads.outputs import FactoredOutput, FlatOutput

Targets = Sequence[Sequence[int]]
CtcLossFunction = Callable[
    [FactoredOutput | FlatOutput | None, Tensor, Targets, PackedFrames], Tensor
]
"""Returns the summed negative log-likelihood, given an output layer and its projected input.
If the output layer is None, the tensor holds each frame's log-probabilities.
"""


class _Columns(NamedTuple):
    """Column k of utterance u, at its frame t, is `values[offsets[u, k] + t * strides[u, k]]`."""

    values: Tensor
    offsets_UK: np.ndarray
    strides_UK: np.ndarray


def select_ctc_loss(kernels: Collection[str]) -> CtcLossFunction:
    """Return the CTC implementation for the enabled `kernels`."""
    return compute_packed_ctc if "ctc" in kernels else compute_padded_ctc


def compute_packed_ctc(
    output: FactoredOutput | FlatOutput | None, x_TD: Tensor, targets: Targets, frames: PackedFrames
) -> Tensor:
    """Compute a `CtcLossFunction` with the Triton kernel, which reads the columns in place."""
    from triveni.model.kernels.ctc import compute_ctc_loss

    starts_U, lengths_U = get_starts_and_lengths(frames.spans)
    if isinstance(output, FactoredOutput):
        columns = _compute_factored_columns(output, x_TD, _pad_targets(targets), frames)
    else:
        if output:
            piece_UK, targets = _renumber_targets(targets)
            x_TD = _compute_flat_columns(output, x_TD, piece_UK, frames)
            starts_U = np.arange(len(targets)) * x_TD.shape[1]
        offsets_UK = starts_U[:, None] * x_TD.shape[-1] + _pad_targets(targets)
        columns = _Columns(x_TD, offsets_UK, np.full_like(offsets_UK, x_TD.shape[-1]))
    return compute_ctc_loss(*columns, lengths_U, np.array([len(target) for target in targets]))


def compute_padded_ctc(
    output: FactoredOutput | FlatOutput | None, x_TD: Tensor, targets: Targets, frames: PackedFrames
) -> Tensor:
    """Compute a `CtcLossFunction` with `F.ctc_loss`, on columns gathered into a padded batch."""
    if output is None:
        return call_ctc_loss(frames.to_padded(x_TD), targets, frames.spans)
    (piece_UK, targets), (index_US, valid_mask_US) = (
        _renumber_targets(targets),
        frames.padded_layout,
    )
    if isinstance(output, FactoredOutput):
        values, *addresses = _compute_factored_columns(output, x_TD, piece_UK, frames)
        offsets, strides = (copy_to_device(table[:, None], values.device) for table in addresses)
        cells_USK = offsets + (index_US - index_US[:, :1])[..., None] * strides
        log_probs_USK = values.gather(0, cells_USK.flatten()).view(cells_USK.shape)
    else:
        log_probs_USK = _compute_flat_columns(output, x_TD, piece_UK, frames)

    # torch's gradient assumes columns that sum to one. Every path takes one column a frame,
    # so scaling a frame's columns scales the likelihood by the same factor.
    log_norm_US = log_probs_USK.logsumexp(-1)
    scaled = call_ctc_loss(log_probs_USK - log_norm_US[..., None], targets, frames.spans)
    return scaled - (log_norm_US * valid_mask_US).sum()


def call_ctc_loss(log_probs_USK: Tensor, targets: Targets, spans: Sequence[slice]) -> Tensor:
    """Return the summed negative log-likelihood of a padded batch, using `F.ctc_loss`."""
    device = log_probs_USK.device
    if device.type == "mps":  # It has no CTC kernel.
        log_probs_USK = log_probs_USK.cpu()
    labels = np.fromiter(itertools.chain(*targets), np.int64)
    return F.ctc_loss(
        log_probs_USK.transpose(0, 1),
        copy_to_device(labels, log_probs_USK.device),
        torch.tensor([span.stop - span.start for span in spans]),
        torch.tensor([len(target) for target in targets]),
        reduction="sum",
    ).to(device)


def _pad_targets(targets: Targets) -> np.ndarray:
    """Return one row per target: the blank, its labels, and blanks as padding."""
    counts_U = np.array([len(target) for target in targets])
    table_UK = np.zeros((len(targets), 1 + counts_U.max()), np.int64)
    is_label = np.arange(counts_U.max()) < counts_U[:, None]
    table_UK[:, 1:][is_label] = np.fromiter(itertools.chain(*targets), np.int64)
    return table_UK


def _renumber_targets(targets: Targets) -> tuple[np.ndarray, Targets]:
    """Return the table of each target's distinct pieces, and the targets as its column indices."""
    distinct = [sorted({*target}) for target in targets]
    columns = [dict(zip(pieces, itertools.count(1))) for pieces in distinct]
    pairs = zip(columns, targets, strict=True)
    return _pad_targets(distinct), [[column[piece] for piece in target] for column, target in pairs]


def _compute_flat_columns(
    output: FlatOutput, projected_TD: Tensor, piece_UK: np.ndarray, frames: PackedFrames
) -> Tensor:
    """Return the log-probabilities of `piece_UK`, as a padded [U, S, K] tensor."""
    weight_VD, bias_V = output.concatenate_parameters()
    pieces = copy_to_device(piece_UK, projected_TD.device)
    logits_USK = frames.to_padded(projected_TD) @ F.embedding(pieces, weight_VD).mT
    log_norm_US = frames.to_padded(output.log_normalizer(projected_TD, weight_VD, bias_V))
    return logits_USK + F.embedding(pieces, bias_V[:, None]).mT - log_norm_US[..., None]


def _compute_factored_columns(
    output: FactoredOutput, projected_TD: Tensor, piece_UK: np.ndarray, frames: PackedFrames
) -> _Columns:
    """Return the log-probabilities of `piece_UK`. A script runs only on utterances that use it."""
    starts_U, lengths_U = get_starts_and_lengths(frames.spans)
    offsets_UK, strides_UK = np.zeros_like(piece_UK) + starts_U[:, None], np.ones_like(piece_UK)
    scripts, rows, value_count = {}, [], len(projected_TD)
    for script, name, in_script_UK, column_UK in output.group_by_script(piece_UK):
        used_lengths_U, size = lengths_U * in_script_UK.any(1), output.script_sizes[name]
        first_rows_U = np.cumsum(used_lengths_U) - used_lengths_U
        shifts = np.repeat(starts_U - first_rows_U, used_lengths_U)
        script_offsets_UK = value_count + first_rows_U[:, None] * size + column_UK
        offsets_UK[in_script_UK] = script_offsets_UK[in_script_UK]
        strides_UK[in_script_UK] = size
        scripts[script] = name
        rows.append(shifts + np.arange(len(shifts)))
        value_count += len(shifts) * size

    priors_TK = output.compute_script_log_probs(projected_TD)
    blocks = [priors_TK[:, 0]]
    if rows:  # One selection serves all scripts, since each has a dense [T, D] gradient.
        index = copy_to_device(np.concatenate(rows), projected_TD.device)
        row_counts = [*map(len, rows)]
        groups = (x.index_select(0, index).split(row_counts) for x in (projected_TD, priors_TK))
        for (script, name), inputs, priors in zip(scripts.items(), *groups, strict=True):
            log_probs = output.compute_piece_log_probs(name, inputs) + priors[:, script, None]
            blocks.append(log_probs.flatten())
    return _Columns(torch.cat(blocks), offsets_UK, strides_UK)
