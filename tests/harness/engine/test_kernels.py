import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from harness.engine.fast import onednn, stem
from harness.engine.fast.cpu import CpuKernels
from harness.engine.fast.winograd import Tile, Winograd, plan_for

pytestmark = pytest.mark.skipif(not onednn.is_available(), reason="needs oneDNN")
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
sides = st.integers(1, 21)


def assert_close(found, expected, error=2e-4):
    assert found.shape == expected.shape
    assert (found - expected).norm() <= error * expected.norm()


def assert_kernels_match(layer, images):
    kernels = CpuKernels(layer, layer.weight.detach(), layer.bias.detach())
    found, expected = kernels(images.requires_grad_()), layer(images)
    assert_close(found, expected)
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(output, images, upstream)[0] for output in (found, expected)))


@seeded
@given(st.integers(2, 8), sides, sides, st.integers(1, 3), st.sampled_from([1, 3, 7, 17]), st.booleans())
def test_every_tiling_equals_a_direct_convolution(size, height, width, span, count, turned):
    torch.manual_seed(0)
    weight, bias = torch.randn(5, 4, 3, 3), None if turned else torch.randn(5)
    images = torch.randn(count, 5 if turned else 4, height, width)
    expected = (F.conv_transpose2d if turned else F.conv2d)(images, weight, bias, padding=1)
    kernel = Winograd(weight, bias, turned, Tile(size, size + 2), one_tile=size >= max(height, width))
    assert_close(kernel(images, span), expected)


@pytest.mark.parametrize("height, width", [(1, 1), (1, 2), (2, 1), (2, 2), (4, 4), (7, 7), (14, 11)])
def test_planned_winograd_layers_match_conv2d(height, width):
    torch.manual_seed(0)
    assert plan_for(24, height, width, 256, 224) and plan_for(24, height, width, 224, 256)
    assert_kernels_match(nn.Conv2d(256, 224, 3, padding=1), torch.randn(24, 256, height, width))


@settings(seeded, max_examples=150)
@given(st.data(), st.sampled_from([1, 3, 6]), st.integers(1, 3), sides, sides)
def test_any_layer_matches_conv2d(data, channels, stride, height, width):
    torch.manual_seed(0)
    kernel, padding = (data.draw(st.tuples(values, values)) for values in (st.integers(1, 7), st.integers(0, 3)))
    dilation, groups = data.draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (1, channels)]))
    assume(all(n + 2 * p > dilation * (k - 1) for n, p, k in zip((height, width), padding, kernel, strict=True)))
    layer = nn.Conv2d(channels, 6, kernel, stride, padding, dilation, groups)
    assert_kernels_match(layer, torch.randn(2, channels, height, width))


@pytest.mark.parametrize("kernel, stride, padding", [(7, 2, 3), (3, 2, 1), (3, 1, 1), (3, 2, 0), (6, 2, 2), (5, 1, 0)])
def test_stems_match_conv2d_at_every_remainder(kernel, stride, padding):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, kernel, stride, padding)
    assert stem.suits(layer)
    for side in range(8, 13):
        assert_kernels_match(layer, torch.randn(1, 3, side, side + 1))


def test_a_patch_embedding_matches_conv2d():
    torch.manual_seed(0)
    assert_kernels_match(nn.Conv2d(3, 8, 4, 4), torch.randn(2, 3, 14, 12))
