"""One training step on a fixed list of packs, over any number of ranks and micro-batches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from triveni.errors import TriveniError
from triveni.model.augment.augmenter import Augmenter
from triveni.model.backend.device import enforce_determinism
from triveni.model.backend.transfer import copy_to_device, copy_to_host_async
from triveni.model.frames import PackedFrames
from triveni.model.heads.heads import LayerStates
from triveni.model.network import Network
from triveni.model.settings import ModelPart, TrainSettings
from triveni.model.training.averaging import WeightAverage
from triveni.model.training.ctc import select_ctc_loss
from triveni.model.training.losses import MultiTaskLoss
from triveni.model.training.micro_batch import (
    balance_micro_batch_size,
    is_out_of_memory,
    measure_max_packs,
)
from triveni.model.training.optimizer import Optimizer, compute_learning_rate
from triveni.model.training.regularization import SeededRegularizer
from triveni.pipeline.batch import Pack

CR_TIME_MASK_FACTOR = 2.5
"""The multiplier of the time mask count for CR-CTC, whose views predict each other's masks."""


@dataclass(frozen=True, kw_only=True)
class StepResult:
    """The metrics of one step. `terms` are unweighted, and `grad_norm` is before clipping."""

    loss: float
    terms: dict[str, float]
    lr: float
    grad_norm: float

    @property
    def skipped(self) -> bool:
        """Whether the update was skipped because the gradient was not finite."""
        return not math.isfinite(self.grad_norm)


class _EncodedBatch(NamedTuple):
    """A micro-batch and the output of the frozen layers for it."""

    first_pack: Pack
    frames: PackedFrames
    states: LayerStates


class Trainer:
    """Runs one rank's part of each training step."""

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        *,
        language_hours: Sequence[float],
        total_steps: int,
        seed: int,
        augmenter: Augmenter | None = None,
        script_lr_factors: Mapping[str, float] = {},
        all_reduce: Callable[[Tensor], object] = lambda tensor: None,
    ) -> None:
        """`all_reduce` sums a tensor in place over all ranks."""
        self.network = network
        self.settings = settings
        self.total_steps = total_steps
        self.seed = seed
        self.augmenter = augmenter
        self.all_reduce = all_reduce
        ctc_loss = select_ctc_loss(network.backend.kernels)
        self.loss_function = MultiTaskLoss(network.heads, language_hours, ctc_loss)
        self.optimizer = Optimizer(network.heads, settings, script_lr_factors)
        self.average = WeightAverage(self.optimizer.parameters, settings.average_fraction)
        self.micro_batch_packs = network.backend.micro_batch_packs
        self._prefetched: _EncodedBatch | None = None
        self._view_count = 1
        if ModelPart.CR in network.heads.settings.parts:
            mask_rate = CR_TIME_MASK_FACTOR * settings.masking.time_masks_per_100_frames
            self._view_count = 2
            masking = replace(settings.masking, time_masks_per_100_frames=mask_rate)
            self.settings = replace(settings, masking=masking)

    def run_step(
        self,
        step: int,
        packs: Sequence[Pack],
        first_pack_index: int = 0,
        get_next_packs: Callable[[], Sequence[Pack]] = tuple,
    ) -> StepResult:
        """Run one optimizer step.

        Args:
            step: The 1-based step number.
            packs: This rank's packs.
            first_pack_index: The index of `packs[0]` in the global batch, which seeds the masks.
            get_next_packs: Returns the next step's packs if they are ready. The frozen layers do
                not depend on this step, so a GPU encodes those packs while the host reports it.
        """
        totals = self._reduce_normalizers(packs)
        host_weights = np.array([getattr(self.settings.loss, name) for name in totals], np.float32)
        weights = copy_to_device(host_weights, self.network.device)

        def run_backward(start: int, size: int) -> Tensor:
            micro_batch = packs[start : start + size]
            sums = self._compute_loss_sums(step, micro_batch, first_pack_index + start, size)
            micro_terms = torch.stack([sums[name] / total for name, total in totals.items()])
            (micro_terms * weights).sum().backward()
            return micro_terms.detach()

        lr = compute_learning_rate(self.settings, step, self.total_steps)
        with enforce_determinism(self.network.backend):
            terms = self._accumulate_gradients(run_backward, len(packs))
            self.all_reduce(self.optimizer.gradients)
            self.all_reduce(terms)
            summary = torch.stack([self.optimizer.step(lr), (terms * weights).sum()])
            self.average.update_average(step)
            read_values = copy_to_host_async(torch.cat([summary, terms]))
            self._prefetch_states(get_next_packs())
        grad_norm, loss, *term_values = read_values()
        named_terms = dict(zip(totals, term_values, strict=True))
        return StepResult(loss=loss, terms=named_terms, lr=lr, grad_norm=grad_norm)

    def _reduce_normalizers(self, packs: Sequence[Pack]) -> dict[str, float]:
        """Sum the normalizers over all ranks, on the host so that no GPU sync is needed."""
        utterances = [utterance for pack in packs for utterance in pack.utterances]
        local = self.loss_function.compute_normalizers(utterances)
        self.all_reduce(totals := torch.tensor(list(local.values()), dtype=torch.float64))
        return {name: total or 1 for name, total in zip(local, totals.tolist(), strict=True)}

    def _accumulate_gradients(
        self, run_backward: Callable[[int, int], Tensor], pack_count: int
    ) -> Tensor:
        """Run every micro-batch. On an out-of-memory error, halve their size and restart."""
        while True:
            try:
                if not (size := self.micro_batch_packs):
                    max_packs = measure_max_packs(lambda: run_backward(0, 1))
                    size = self.micro_batch_packs = balance_micro_batch_size(max_packs, pack_count)
                    self.optimizer.gradients.zero_()
                terms = [run_backward(start, size) for start in range(0, pack_count, size)]
                return torch.stack(terms).sum(0)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # Outside `except`, the traceback no longer references the failed pass's tensors.
            if not size or size == 1:
                raise TriveniError(
                    "Out of GPU memory with micro_batch_packs=1. Free GPU memory, use a larger "
                    "GPU, or start a new run with a lower data.pack_frames."
                )
            self.micro_batch_packs = balance_micro_batch_size(size // 2, pack_count)
            self.optimizer.gradients.zero_()
            torch.compiler.reset()
            torch.cuda.empty_cache()

    def _compute_loss_sums(
        self, step: int, packs: Sequence[Pack], first_pack_index: int, size: int
    ) -> dict[str, Tensor]:
        network, batch, self._prefetched = self.network, self._prefetched, None
        if not (batch and batch.first_pack is packs[0]):
            batch = self._encode_packs(packs, size)
        regularizer = SeededRegularizer(
            self.settings,
            batch.frames,
            packs,
            seed=self.seed,
            step=step,
            first_pack_index=first_pack_index,
        )
        views = [
            network.run_adapted_layers(batch.states, batch.frames, regularizer=regularizer)
            for _ in range(self._view_count)
        ]
        with network.autocast():
            labels = [u.labels for pack in packs for u in pack.utterances]
            return self.loss_function.compute_loss_sums(views, batch.frames, labels, regularizer)

    def _encode_packs(self, packs: Sequence[Pack], size: int) -> _EncodedBatch:
        padding = [Pack((), np.zeros_like(packs[0].samples)) for _ in range(len(packs), size)]
        padded_packs = [*packs, *padding]
        frames = PackedFrames.from_packs(padded_packs, self.network.device)
        if self.augmenter:
            frames = self.augmenter(frames, padded_packs)
        elif any(u.effect for pack in padded_packs for u in pack.utterances):
            raise ValueError("the packs have effects, but the Trainer has augmenter=None")
        return _EncodedBatch(packs[0], frames, self.network.run_frozen_layers(frames))

    def _prefetch_states(self, packs: Sequence[Pack]) -> None:
        """Encode the next step's first micro-batch.

        This is disabled with CUDA graphs, whose outputs a dev evaluation would overwrite.
        """
        if packs and (size := self.micro_batch_packs) and not self.network.backend.cuda_graphs:
            try:
                self._prefetched = self._encode_packs(packs[:size], size)
            except RuntimeError as error:  # The step itself will then shrink its micro-batch.
                if not is_out_of_memory(error):
                    raise
