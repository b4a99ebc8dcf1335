import random

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from harness.engine.device import compute_dtype, training_pass

CPU = torch.device("cpu")


def gradients(tensors, *settings):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    output = F.conv2d(*leaves, *settings)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(output)
    litter = [torch.full((tensors[1].numel() // share + 1,), torch.nan) for share in (1, 2)]
    del litter  # So that memory which a kernel never writes holds NaN.
    return output.detach(), *torch.autograd.grad(output, leaves, weights)


def check(shape, weight, precision, *settings):
    tensors = [torch.randn(size).contiguous(memory_format=torch.channels_last) for size in (shape, weight)]
    tensors = [tensor.bfloat16().float() for tensor in (*tensors, torch.randn(weight[0]))]
    with training_pass(CPU, precision):
        found = gradients([tensors[0].to(compute_dtype(CPU, precision)), *tensors[1:]], *settings)
    for ours, exact in zip(found, gradients([tensor.double() for tensor in tensors], *settings), strict=True):
        assert ours.shape == exact.shape
        assert (ours - exact).norm() <= 0.02 * exact.norm() + 0.05, (shape, weight, settings)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("precision", ["fast", "float32"])
def test_convolutions_of_small_maps_get_the_right_gradients(precision, cases=300):
    pick = random.Random(0).choice
    torch.manual_seed(0)
    for _ in range(cases):
        kernel, stride, dilation = pick([1, 2, 3, 3, 5, 7]), pick([1, 1, 2, 2, 3, 4]), pick([1, 1, 1, 2, 6])
        channels, groups = pick([(3, 1), (8, 1), (32, 1), (128, 1), (32, 4), (32, 32)])
        shape = (pick([1, 4, 7]), channels, pick([1, 1, 2, 3, 4, 7]), pick([1, 1, 2, 3, 4, 7]))
        padding = pick([dilation * (kernel // 2), *["same"] * (stride == 1)])
        weight = (channels * pick([1, 2]), channels // groups, kernel, kernel)
        check(shape, weight, precision, stride, padding, dilation, groups)


@pytest.mark.parametrize("channels", [2, 3, 4, 6])
def test_a_narrow_strided_pointwise_convolution_gets_the_right_gradients(channels):
    for count, side in [(4, 16), (2, 32), (8, 8), (3, 21)] * 8:
        check((count, channels, side, side), (2 * channels, channels, 1, 1), "float32", 2)


def test_a_stride_longer_than_the_map():
    check((2, 16, 2, 2), (16, 16, 3, 3), "fast", 3, 1)


def test_gradient_checkpointing_gives_the_same_gradient():
    layer = torch.nn.Conv2d(128, 128, 3, padding=1)
    images, found = torch.randn(2, 128, 4, 4).to(compute_dtype(CPU, "fast")), []
    for network in (layer, lambda maps: checkpoint(layer, maps, use_reentrant=False)):
        with training_pass(CPU, "fast"):
            loss = network(images).float().square().sum()
        found += torch.autograd.grad(loss, layer.weight)
    assert (found[0] - found[1]).norm() <= 0.02 * found[0].norm()


@pytest.mark.parametrize(
    "options", [{}, {"is_causal": True}, {"attn_mask": torch.eye(5).bool()}, {"attn_mask": torch.eye(5)}]
)
def test_attention_keeps_its_values_and_gradient(options):
    tokens = torch.randn(2, 3, 5, 8).bfloat16().float().requires_grad_()
    with training_pass(CPU, "fast"):
        found = F.scaled_dot_product_attention(*[tokens.to(compute_dtype(CPU, "fast"))] * 3, **options).float()
    exact = F.scaled_dot_product_attention(tokens, tokens, tokens, **options)
    torch.testing.assert_close(found, exact, atol=0.05, rtol=0.02)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sum(), tokens) for out in (found, exact)), atol=0.05, rtol=0.02
    )
