"""A network's first convolution, which has too few input channels to fill a vector unit or a tensor core."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.engine.fast.onednn import Pair

BLOCK = (2, 4)
"""Pixels whose gradients are computed together: with 3 channels, that fills three AVX2 registers."""


def suits(layer: Any) -> bool:
    """Whether a Conv2d is such a first layer."""
    overlaps = all(size > max(2, pad) for size, pad in zip(layer.kernel_size, layer.padding, strict=True))
    plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.stride in ((1, 1), (2, 2))
    return layer.in_channels <= 3 and overlaps and plain


def space_to_depth(images: Tensor, kernel: Pair, padding: Pair, channels: int) -> Tensor:
    """Images for the stride-1 equivalent of a stride-2 convolution: padded, with each 2 x 2 block as one pixel."""
    count, found, height, width = images.shape
    rows, columns = (
        (side + 2 * pad - size) // 2 + (size + 1) // 2
        for side, size, pad in zip((height, width), kernel, padding, strict=True)
    )
    top, left = padding
    padded = F.pad(images, (left, 2 * columns - width - left, top, 2 * rows - height - top, 0, channels - found))
    blocks = padded.reshape(count, channels, rows, 2, columns, 2).permute(0, 2, 4, 3, 5, 1)
    return blocks.reshape(count, rows, columns, 4 * channels).permute(0, 3, 1, 2)


def space_to_depth_weight(weight: Tensor, channels: int) -> Tensor:
    """The kernel that goes with `space_to_depth`."""
    c_out, c_in, height, width = weight.shape
    padded = F.pad(weight, (0, width % 2, 0, height % 2, 0, channels - c_in))
    blocks = padded.reshape(c_out, channels, (height + 1) // 2, 2, (width + 1) // 2, 2).permute(0, 2, 4, 3, 5, 1)
    return blocks.flatten(3).permute(0, 3, 1, 2)


class BlockGradient(NamedTuple):
    """An input gradient as a forward convolution, whose output channels are the pixels of one block."""

    weight: Tensor
    stride: Pair
    padding: Pair
    skip: Pair
    """Blocks at the top and left that lie in the padding."""

    @classmethod
    def of(cls, weight: Tensor, stride: Pair, padding: Pair) -> "BlockGradient":
        """For a convolution of stride 1 or 2 whose padding is smaller than its kernel."""
        taps, strides, pads, skips = [], [], [], []
        for block, size, step, pad in zip(BLOCK, weight.shape[2:], stride, padding, strict=True):
            # Pixel a of block i meets the output at i * block / step + u through tap a + pad - step * u.
            first, last = math.ceil((pad - size + 1) / step), (block - 1 + pad) // step
            tap = torch.arange(block)[:, None] + pad - step * torch.arange(first, last + 1)
            taps.append(torch.where((tap >= 0) & (tap < size), tap, size))
            strides.append(block // step)
            # Padding is the same on both sides, so the left gets whole spare blocks if the right needs more.
            missing = last - (1 + 2 * pad - size) // step
            skips.append(max(0, math.ceil((missing + first) / strides[-1])))
            pads.append(skips[-1] * strides[-1] - first)
        picked = F.pad(weight, (0, 1, 0, 1))[:, :, taps[0]][..., taps[1]]  # out, in, a, u, b, v
        kernel = picked.permute(1, 2, 4, 0, 3, 5).flatten(0, 2)
        return cls(kernel, (strides[0], strides[1]), (pads[0], pads[1]), (skips[0], skips[1]))

    def pixels(self, blocks: Tensor, height: int, width: int) -> Tensor:
        """The NCHW gradient, from the convolution's output."""
        top, left = self.skip
        blocks = blocks[:, :, top : top + math.ceil(height / BLOCK[0]), left : left + math.ceil(width / BLOCK[1])]
        pixels = blocks.unflatten(1, (-1, *BLOCK)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        return pixels[:, :, :height, :width]
