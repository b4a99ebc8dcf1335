"""A convolution in which each image has its own kernel. It serves both MAConv and RobustDet."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from harness.engine.fast.onednn import Pair
from harness.engine.fast.winograd import Tile, tile_matrices

_SIDE, _POINTS = _TILE = Tile(4, 6)
_TILES_AT_ONCE = 400
"""Enough for efficient matrix products, and few enough to stay in a CPU's cache."""


def convolve_each(
    images: Tensor, kernels: Tensor, biases: Tensor | None, stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    """`images` is N x in x H x W, `kernels` N x out x height x width x in, and `biases` N x out."""
    pixels = images.shape[2:].numel()
    if not images.is_cpu or pixels <= 64:
        # PyTorch's own CPU kernel gives a wrong weight gradient for channels-last groups in float64.
        layout = torch.contiguous_format if images.is_cpu else torch.channels_last
        weight = kernels.flatten(0, 1).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        joined = images.flatten(0, 1)[None].contiguous(memory_format=layout)
        found = F.conv2d(
            joined, weight, None if biases is None else biases.flatten(), stride, padding, dilation, groups=len(images)
        )
        return found[0].unflatten(0, (len(images), -1))
    same_size = (kernels.shape[2:4], stride, padding, dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
    plain_float32 = images.dtype == kernels.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if same_size and plain_float32 and pixels >= 256 and min(kernels.shape[1], kernels.shape[4]) >= 64:
        found = _Winograd.apply(images, kernels)
        return found if biases is None else found.add_(biases[..., None, None])
    images = images.contiguous(memory_format=torch.channels_last)
    each = zip(images.split(1), kernels, [None] * len(images) if biases is None else biases, strict=True)
    return torch.cat(
        [F.conv2d(image, kernel.permute(0, 3, 1, 2), bias, stride, padding, dilation) for image, kernel, bias in each]
    )


@cache
def _transforms() -> tuple[Tensor, ...]:
    """For flattened tiles: inputs to points, a kernel to points, and points to outputs."""
    with torch.inference_mode(False):
        return tuple(torch.kron(matrix, matrix) for matrix in tile_matrices(_TILE))


def _strips(height: int, width: int) -> Iterator[tuple[int, int, int]]:
    """Bands of whole tiles: the first row of pixels, and how many tiles lie down and across."""
    down, across = math.ceil(height / _SIDE), math.ceil(width / _SIDE)
    rows = math.ceil(down / math.ceil(down * across / _TILES_AT_ONCE))
    return ((top * _SIDE, min(rows, down - top), across) for top in range(0, down, rows))


def _tiles(image: Tensor, top: int, down: int, across: int, margin: int) -> Tensor:
    """From H x W x C, a strip's tiles with a margin around each and zeros outside: pixels of a tile x (tiles x C)."""
    first, last = top - margin, top + down * _SIDE + margin
    right = across * _SIDE + margin - image.shape[1]
    strip = F.pad(image[max(first, 0) : last], (0, 0, margin, right, max(-first, 0), max(last - len(image), 0)))
    span = _SIDE + 2 * margin
    return strip.unfold(0, span, _SIDE).unfold(1, span, _SIDE).permute(3, 4, 0, 1, 2).reshape(span * span, -1)


def _write(image: Tensor, tiles: Tensor, top: int, down: int, across: int) -> None:
    """The reverse of `_tiles` with no margin."""
    strip = tiles.view(_SIDE, _SIDE, down, across, -1).permute(2, 0, 3, 1, 4).reshape(down * _SIDE, across * _SIDE, -1)
    image[top : top + down * _SIDE] = strip[: len(image) - top, : image.shape[1]]


def _spread(padded: Tensor, tiles: Tensor, top: int, down: int, across: int) -> None:
    """The transpose of `_tiles` with a margin: overlapping tiles are added into an image with room around it."""
    tiles = tiles.view(_POINTS, _POINTS, down, across, -1)
    for row in (0, _SIDE):
        for column in (0, _SIDE):
            part = tiles[row : row + _SIDE, column : column + _SIDE].permute(2, 0, 3, 1, 4)
            region = padded[top + row : top + row + down * _SIDE, column : column + across * _SIDE]
            region.view(down, _SIDE, across, _SIDE, -1)[:, : part.shape[1], :, : part.shape[3]] += part


def _at_points(kernel: Tensor) -> Tensor:
    """From out x 3 x 3 x in, to points x out x in."""
    return (_transforms()[1] @ kernel.permute(1, 2, 0, 3).reshape(9, -1)).view(_POINTS**2, len(kernel), -1)


class _Winograd(torch.autograd.Function):
    """3 x 3, with a quarter of the multiplications (Lavin and Gray, 2016) in the pass and in both of its gradients.

    The engine's own Winograd serves fixed weights that a whole batch shares, and has no gradient for them.
    """

    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(images, kernels)
        (count, channels, height, width), (into, _, back) = images.shape, _transforms()
        found = torch.empty(count, kernels.shape[1], height, width, memory_format=torch.channels_last)
        for image, kernel, result in zip(images.permute(0, 2, 3, 1), kernels, found.permute(0, 2, 3, 1), strict=True):
            weights = _at_points(kernel)
            for strip in _strips(height, width):
                points = (into @ _tiles(image, *strip, margin=1)).view(_POINTS**2, -1, channels)
                _write(result, back @ (points @ weights.mT).flatten(1), *strip)
        return found

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", enabled=False):
            return _Winograd.both_gradients(gradients, *ctx.saved_tensors)

    @staticmethod
    def both_gradients(gradients: Tensor, images: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
        (count, channels, height, width), (into, spread_kernel, back) = images.shape, _transforms()
        room = (_SIDE * (math.ceil(side / _SIDE) + 1) for side in (height, width))
        of_images, of_kernels = images.new_zeros(count, *room, channels), torch.empty_like(kernels)
        images, gradients = images.permute(0, 2, 3, 1), gradients.permute(0, 2, 3, 1)
        for at, kernel in enumerate(kernels):
            weights = _at_points(kernel)
            of_weights = torch.empty_like(weights)
            for strip in _strips(height, width):
                of_products = (back.T @ _tiles(gradients[at], *strip, margin=0)).view(_POINTS**2, -1, len(kernel))
                points = (into @ _tiles(images[at], *strip, margin=1)).view(_POINTS**2, -1, channels)
                of_weights.baddbmm_(of_products.mT, points, beta=min(strip[0], 1))
                _spread(of_images[at], into.T @ (of_products @ weights).flatten(1), *strip)
            of_kernels[at] = (spread_kernel.T @ of_weights.flatten(1)).view(3, 3, len(kernel), -1).permute(2, 0, 1, 3)
        return of_images[:, 1 : height + 1, 1 : width + 1].permute(0, 3, 1, 2), of_kernels
