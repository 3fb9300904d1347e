"""The probes of all layers as one batched matmul. Each trains independently of the others."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from triveni.model.probing.state_cache import HiddenStateCache
from triveni.model.training.ctc import call_ctc_loss
from triveni.pipeline.text.vocabulary import BLANK_ID
from triveni.seeding import derive_rng

BATCH_CLIPS = 4
LEARNING_RATE = 2e-3
STATISTICS_CLIPS = 32

ProbeTargets = Mapping[int, Sequence[int]]
"""Label sequences by clip index."""


class LinearProbes(nn.Module):
    """One linear CTC classifier per layer, on standardized features.

    The mean and standard deviation are fixed, because the linear layer can absorb any change.
    """

    def __init__(self, mean_LD: Tensor, std_LD: Tensor, prior_K: Tensor) -> None:
        super().__init__()
        self.mean_LD, self.std_LD = nn.Buffer(mean_LD), nn.Buffer(std_LD)
        self.weight_LDK = nn.Parameter(torch.zeros(*mean_LD.shape, len(prior_K)))
        self.bias_LK = nn.Parameter(prior_K.log().repeat(len(mean_LD), 1))

    def forward(self, states_TLD: Tensor) -> Tensor:
        x_TLD = (states_TLD.to(self.mean_LD.device) - self.mean_LD) / self.std_LD
        return torch.einsum("tld,ldk->tlk", x_TLD, self.weight_LDK) + self.bias_LK

    def compute_loss(self, clips: Sequence[Tensor], targets: Sequence[Sequence[int]]) -> Tensor:
        """Return the CTC loss per label, summed over the layers."""
        lengths, layer_count = [len(clip) for clip in clips], len(self.mean_LD)
        log_probs_TLK = self(torch.cat(list(clips))).log_softmax(-1)
        log_probs_SULK = pad_sequence(list(log_probs_TLK.split(lengths)))
        total = call_ctc_loss(
            log_probs_SULK.flatten(1, 2).transpose(0, 1),
            [target for target in targets for _ in range(layer_count)],
            [slice(0, length) for length in lengths for _ in range(layer_count)],
        )
        return total / max(sum(map(len, targets)), 1)

    @torch.no_grad()
    def decode_greedy(self, states_TLD: Tensor) -> list[list[int]]:
        """Return each layer's greedy path, with repeats merged and blanks kept."""
        return [path.unique_consecutive().tolist() for path in self(states_TLD).argmax(-1).cpu().T]


def count_steps(targets: ProbeTargets, epochs: int) -> int:
    """Return the number of optimizer steps that `train_probes` takes."""
    return epochs * -(-len(targets) // BATCH_CLIPS)


def train_probes(
    states: HiddenStateCache,
    targets: ProbeTargets,
    *,
    class_count: int,
    epochs: int,
    seed: int,
    device: str,
    report_progress: Callable[[str], None],
) -> LinearProbes:
    """Train the probes with Adam and linear decay. Every target must fit its clip's frames."""
    orders = [
        derive_rng(seed, "probe", n).permutation(list(targets)).tolist() for n in range(epochs)
    ]
    probes = _initialize_probes(states, targets, orders[0][:STATISTICS_CLIPS], class_count).to(
        device
    )
    optimizer = torch.optim.Adam(probes.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, count_steps(targets, epochs))
    for order in orders:
        for batch in itertools.batched(order, BATCH_CLIPS):
            optimizer.zero_grad()
            probes.compute_loss([states[n] for n in batch], [targets[n] for n in batch]).backward()
            optimizer.step()
            schedule.step()
            report_progress("")
    return probes


def _initialize_probes(
    states: HiddenStateCache, targets: ProbeTargets, clip_indices: Sequence[int], class_count: int
) -> LinearProbes:
    """Build probes that predict the class priors, with feature statistics from `clip_indices`."""
    frame_count = sum(len(states[n]) for n in clip_indices)
    mean_LD = torch.stack([states[n].float().sum(0) for n in clip_indices]).sum(0) / frame_count
    squares_LD = torch.stack([(states[n] - mean_LD).square().sum(0) for n in clip_indices]).sum(0)
    labels = np.fromiter(itertools.chain(*targets.values()), np.int64)
    counts_K = np.bincount(labels, minlength=class_count) + 1.0
    counts_K[BLANK_ID] = max(frame_count / len(clip_indices) * len(targets) - len(labels), 1)
    prior_K = torch.from_numpy(counts_K / counts_K.sum()).float()
    return LinearProbes(mean_LD, (squares_LD / frame_count + 1e-6).sqrt(), prior_K)
