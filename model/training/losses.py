"""The loss terms. Each is a sum, which the trainer divides by a normalizer of the whole step.

Axes: T frames, D model width, U utterances, S frames of the longest one, L and K classes.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from triveni.model.backend.transfer import copy_to_device
from triveni.model.frames import PackedFrames
from triveni.model.heads.heads import HeadOutputs, Heads
from triveni.model.heads.outputs import FactoredOutput, FlatOutput
from triveni.model.heads.regularizer import NO_REGULARIZER, Regularizer
from triveni.model.heads.transducer import Transducer
from triveni.model.settings import ModelPart
from triveni.model.training.ctc import CtcLossFunction
from triveni.pipeline.batch import Utterance
from triveni.pipeline.text.labels import Labels

LABEL_SMOOTHING = 0.1


class MultiTaskLoss:
    """The loss terms of a variant. `language_hours` weights utterance LID by hours ** -0.5."""

    def __init__(
        self, heads: Heads, language_hours: Sequence[float], ctc_loss: CtcLossFunction
    ) -> None:
        self.heads, self.ctc_loss = heads, ctc_loss
        # The last weight is for language index -1: non-speech rows have no language target.
        self.language_weights = [hours**-0.5 if hours else 0.0 for hours in language_hours] + [0.0]

    def compute_normalizers(self, utterances: Sequence[Utterance]) -> dict[str, float]:
        """Return the denominator of each term that this variant has."""
        parts, labels = self.heads.settings.parts, [u.labels for u in utterances]
        piece_count = sum(len(row.pieces) for row in labels if not row.is_native_only)
        totals: dict[str, float] = {"ctc": piece_count}
        if ModelPart.PHONETIC in parts:
            totals["phonetic"] = sum(len(row.phones or ()) for row in labels)
        if ModelPart.LID in parts:
            totals["utterance_lid"] = sum(self._get_language_weights(labels))
            totals["frame_lid"] = sum(u.num_frames for u in utterances)
        if ModelPart.NATIVE in parts:
            totals["native"] = sum(len(row.native_pieces or ()) for row in labels)
        if ModelPart.CR in parts:
            totals["consistency"] = piece_count
        if ModelPart.TRANSDUCER in parts:
            totals["transducer"] = piece_count
        return totals

    def compute_loss_sums(
        self,
        views: Sequence[HeadOutputs],
        frames: PackedFrames,
        labels: Sequence[Labels],
        regularizer: Regularizer = NO_REGULARIZER,
    ) -> dict[str, Tensor]:
        """Return each term's sum. `views` has two differently masked items for CR-CTC, else one."""
        encoder_outputs = [
            self.heads.apply_reader(view.hidden_TD, frames.spans, regularizer) for view in views
        ]
        pairs = zip(views, encoder_outputs, strict=True)
        view_sums = [self._compute_view_sums(*pair, frames, labels) for pair in pairs]
        if len(view_sums) == 1:
            return view_sums[0]
        means = {name: (view_sums[0][name] + view_sums[1][name]) / 2 for name in view_sums[0]}
        return means | {"consistency": self._compute_consistency(encoder_outputs, frames, labels)}

    def _compute_view_sums(
        self, view: HeadOutputs, encoded_TD: Tensor, frames: PackedFrames, labels: Sequence[Labels]
    ) -> dict[str, Tensor]:
        heads, (_, valid_mask_US) = self.heads, frames.padded_layout
        mixed = [None if row.is_native_only else row.pieces for row in labels]
        sums = {"ctc": self._sum_losses(heads.output, encoded_TD, mixed, frames)}
        if view.phone_log_probs:
            phones = [row.phones for row in labels]
            losses = [self._sum_losses(None, x_TK, phones, frames) for x_TK in view.phone_log_probs]
            sums["phonetic"] = torch.stack(losses).mean()
        if heads.utterance_lid and view.lid_features is not None and view.frame_lid is not None:
            features_USD = frames.to_padded(view.lid_features)
            logits_UL = heads.utterance_lid.classify_utterances(features_USD, valid_mask_US)
            sums["utterance_lid"] = self._compute_utterance_lid(logits_UL, labels)
            sums["frame_lid"] = self._compute_frame_lid(view.frame_lid, frames, labels)
        if heads.native:
            native = [row.native_pieces for row in labels]
            sums["native"] = self._sum_losses(heads.native, encoded_TD, native, frames)
        if heads.transducer:
            sums["transducer"] = self._sum_losses(heads.transducer, encoded_TD, mixed, frames)
        return sums

    def _compute_consistency(
        self, encoder_outputs: Sequence[Tensor], frames: PackedFrames, labels: Sequence[Labels]
    ) -> Tensor:
        """Return the symmetric KL divergence of the views, on rows that train the main output."""
        output = self.heads.output
        first, second = (
            output(output.project_features(encoded_TD)) for encoded_TD in encoder_outputs
        )
        kl_div = partial(F.kl_div, reduction="none", log_target=True)
        divergence_T = (kl_div(first, second.detach()) + kl_div(second, first.detach())).sum(-1)
        has_target_U = copy_to_device([not row.is_native_only for row in labels], first.device)
        included_US = frames.padded_layout[1] & has_target_U[:, None]
        return (frames.to_padded(divergence_T / 2) * included_US).sum()

    def _compute_utterance_lid(self, logits_UL: Tensor, labels: Sequence[Labels]) -> Tensor:
        targets = copy_to_device([row.language_index for row in labels], logits_UL.device)
        losses_U = F.cross_entropy(
            logits_UL, targets, ignore_index=-1, reduction="none", label_smoothing=LABEL_SMOOTHING
        )
        weights_U = np.array(self._get_language_weights(labels), np.float32)
        return (losses_U * copy_to_device(weights_U, losses_U.device)).sum()

    def _get_language_weights(self, labels: Sequence[Labels]) -> list[float]:
        return [self.language_weights[row.language_index] for row in labels]

    def _compute_frame_lid(
        self, log_probs_TL: Tensor, frames: PackedFrames, labels: Sequence[Labels]
    ) -> Tensor:
        """Use cross-entropy for monolingual rows, and CTC over language runs for the others."""
        targets_T = np.full(len(log_probs_TL), -1)
        for span, row in zip(frames.spans, labels, strict=True):
            if not row.language_runs:
                targets_T[span] = row.language_index + 1
        targets = copy_to_device(targets_T, log_probs_TL.device)
        losses_T = F.nll_loss(log_probs_TL, targets, ignore_index=-1, reduction="none")
        runs = [row.language_runs or None for row in labels]
        return losses_T.sum() + self._sum_losses(None, log_probs_TL, runs, frames)

    def _sum_losses(
        self,
        head: FactoredOutput | FlatOutput | Transducer | None,
        x_TD: Tensor,
        targets: Sequence[Sequence[int] | None],
        frames: PackedFrames,
    ) -> Tensor:
        """Sum over utterances with a target. Without `head`, `x_TD` is log-probabilities."""
        present = {index: target for index, target in enumerate(targets) if target is not None}
        if not present:
            return x_TD[:0].sum()
        frames, present_targets = frames.select_utterances(list(present)), list(present.values())
        if isinstance(head, Transducer):
            return head.compute_loss(x_TD, present_targets, frames.spans)
        x_TD = head.project_features(x_TD) if head else x_TD
        return self.ctc_loss(head, x_TD, present_targets, frames)
