"""Each output's loss and gradients equal those of standard CTC over the full distribution."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import VOCABULARY_SIZES, make_frames, make_noise_samples
from triveni.model.heads.outputs import FactoredOutput, FlatOutput
from triveni.model.training.ctc import compute_padded_ctc
from triveni.pipeline.batch import FRAME_SAMPLES

target_strategy = st.lists(st.integers(1, sum(VOCABULARY_SIZES.values())), max_size=6)


@pytest.mark.parametrize("output_class", [FactoredOutput, FlatOutput])
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(target_strategy, st.integers(1, 5)), min_size=1, max_size=4))
def test_loss_matches_ctc_over_full_vocabulary(output_class, rows):
    targets = [pieces for pieces, _ in rows]
    clips = [
        make_noise_samples((2 * len(pieces) + extra_frames) * FRAME_SAMPLES)
        for pieces, extra_frames in rows
    ]
    frames = make_frames(clips, padding_frames=2)
    torch.manual_seed(0)
    output = output_class(6, VOCABULARY_SIZES)
    states = (3 * torch.randn(len(frames), 6)).requires_grad_()

    actual = compute_padded_ctc(output, states, targets, frames)
    log_probs = output(states)
    expected = sum(
        F.ctc_loss(
            log_probs[span],
            torch.tensor(pieces, dtype=torch.long),
            (span.stop - span.start,),
            (len(pieces),),
            reduction="sum",
        )
        for span, pieces in zip(frames.spans, targets, strict=True)
    )

    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    inputs = [states, *output.parameters()]
    gradients = (torch.autograd.grad(x, inputs, materialize_grads=True) for x in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_factored_distribution_sums_to_one():
    log_probs = FactoredOutput(6, VOCABULARY_SIZES)(torch.randn(5, 6))
    assert log_probs.shape == (5, 1 + sum(VOCABULARY_SIZES.values()))
    torch.testing.assert_close(log_probs.exp().sum(-1), torch.ones(5))
