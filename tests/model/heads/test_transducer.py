"""The transducer's two-column loss equals the sum over paths of its full distribution."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.models import DEVICES, VOCABULARY_SIZES
from triveni.model.heads.transducer import Transducer

target_strategy = st.lists(st.integers(1, sum(VOCABULARY_SIZES.values())), max_size=4)


def compute_reference_loss(head, encoded, pieces):
    history = torch.tensor([0, 0, *pieces], device=encoded.device)
    predicted = head.run_predictor(history.unfold(0, 2, 1), head.get_embeddings())
    log_probs = head.output(head.run_joiner(head.encode(encoded)[:, None], predicted))
    alphas = {(0, 0): encoded.new_zeros(())}
    for frame in range(len(encoded)):
        for position in range(len(pieces) + 1):
            arcs = []
            if frame:
                arcs.append(alphas[frame - 1, position] + log_probs[frame - 1, position, 0])
            if position:
                arcs.append(
                    alphas[frame, position - 1]
                    + log_probs[frame, position - 1, pieces[position - 1]]
                )
            if arcs:
                alphas[frame, position] = torch.stack(arcs).logsumexp(0)
    return -(alphas[len(encoded) - 1, len(pieces)] + log_probs[-1, -1, 0])


@pytest.mark.parametrize("device", DEVICES)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(target_strategy, st.integers(1, 5)), min_size=1, max_size=3))
@example([([3, 3, 20], 1), ([], 5), ([12], 4)])
def test_loss_and_gradients_match_reference(device, rows):
    torch.manual_seed(0)
    head = Transducer(6, 8, VOCABULARY_SIZES).to(device)
    encoded = torch.randn(7 * len(rows), 6, device=device, requires_grad=True)
    targets = [pieces for pieces, _ in rows]
    spans = [slice(7 * row + 1, 7 * row + 1 + frames) for row, (_, frames) in enumerate(rows)]

    actual = head.compute_loss(encoded, targets, spans)
    expected = sum(
        compute_reference_loss(head, encoded[s], t) for s, t in zip(spans, targets, strict=True)
    )

    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    inputs = [encoded, *head.parameters()]
    gradients = (torch.autograd.grad(x, inputs, materialize_grads=True) for x in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
