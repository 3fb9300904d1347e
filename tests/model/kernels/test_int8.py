"""Int8 matmuls equal float matmuls up to the quantization of the activations."""

import pytest
import torch

from tests.support.models import compute_relative_error, requires_gpu
from triveni.errors import InputError
from triveni.model.backend.device import has_int8
from triveni.model.kernels.int8 import Int8Linear
from triveni.model.kernels.quantization import fuse_quantized_weights, quantize_weight

IMPLEMENTATIONS = [
    pytest.param(True, "cpu", marks=pytest.mark.skipif(not has_int8("cpu"), reason="needs AVX2")),
    (False, "cpu"),
    pytest.param(False, "cuda", marks=requires_gpu),
]


@pytest.mark.parametrize(("onednn", "device"), IMPLEMENTATIONS)
@pytest.mark.parametrize("frame_count", [1, 17, 100])
def test_forward_and_backward_match_floats(onednn, device, frame_count):
    torch.manual_seed(frame_count)
    weight = torch.randint(-8, 8, (48, 64)) * (0.5 + torch.rand(48, 1))
    weight[3] = 0
    row_scales = 10.0 ** torch.randint(-4, 4, (frame_count, 1))
    x = ((torch.randn(frame_count, 64) + 1) * row_scales).to(device).requires_grad_()
    grad = torch.randn(frame_count, 48)

    linear = Int8Linear(quantize_weight(weight), onednn=onednn).to(device)
    y = linear(x)
    y.backward(grad.to(device))
    assert compute_relative_error(y.cpu() / row_scales, x.cpu() @ weight.T / row_scales) < 0.01
    assert compute_relative_error(x.grad, grad @ weight) < 0.01


@pytest.mark.parametrize(("onednn", "device"), IMPLEMENTATIONS)
def test_zeros_are_exact_and_nan_propagates(onednn, device):
    x = torch.zeros(2, 16, device=device)
    x[1, 3] = torch.nan
    y = Int8Linear(quantize_weight(torch.ones(8, 16)), onednn=onednn).to(device)(x)
    assert not y[0].any()
    assert y[1].isnan().all()


def test_unquantized_weights_are_rejected():
    with pytest.raises(InputError, match="--precision float32"):
        quantize_weight(torch.randn(8, 16))


@pytest.mark.parametrize(("onednn", "device"), IMPLEMENTATIONS)
def test_repeated_calls_are_bit_identical(onednn, device):
    torch.manual_seed(0)
    weight = (torch.randint(-8, 8, (80, 96)) * (0.5 + torch.rand(80, 1))).bfloat16()
    linear = Int8Linear(quantize_weight(weight), onednn=onednn).to(device)
    x = torch.randn(19, 96, device=device, requires_grad=True)
    results = [(y := linear(x), *torch.autograd.grad(y.square().sum(), x)) for _ in range(3)]
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


@pytest.mark.skipif(not has_int8("cpu"), reason="needs AVX2")
@pytest.mark.parametrize("use_convolution", [False, True])
def test_prepacked_weights_give_the_exact_integer_product(monkeypatch, use_convolution):
    monkeypatch.setattr("triveni.model.kernels.int8.USE_CONVOLUTION", use_convolution)
    torch.manual_seed(0)
    weight = quantize_weight(torch.randint(-8, 9, (200, 1024)).float())
    linear, reference = Int8Linear(weight, onednn=True), Int8Linear(weight, onednn=False)
    for frame_count in (3, 1, 5, 300):
        x = torch.randn(frame_count, 1024).sign()  # Extreme levels, which could saturate a sum.
        assert torch.equal(y := linear(x), reference(x)) and y.is_contiguous()


def test_quantization_is_independent_of_block_size_and_fusion(monkeypatch):
    torch.manual_seed(0)
    weight = (torch.randint(-8, 8, (50, 64)) * (0.5 + torch.rand(50, 1))).bfloat16()
    expected = quantize_weight(weight)
    monkeypatch.setattr("triveni.model.kernels.quantization.BLOCK_ELEMENTS", 7 * 64)
    actual = fuse_quantized_weights([quantize_weight(part) for part in weight.split(20)])
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
