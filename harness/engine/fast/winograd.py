"""3 x 3 convolutions with fewer multiplications (Lavin and Gray 2016), as plain matrix products on a CPU.

oneDNN already runs a direct float32 convolution at the processor's peak, so only less arithmetic is faster. A tile of
m x m outputs needs (m + 2)² multiplications per pair of channels instead of 9m². With m = 8 the relative error is
about 4e-5, a hundredth of bfloat16's.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from harness.engine.fast import onednn

_POINTS = (0, 1, -1, 1 / 2, -1 / 2, 2, -2, 3 / 4, -4 / 3)
"""Where polynomials are evaluated, besides infinity. Pairs of reciprocals keep the transforms well conditioned."""
_MOST_WEIGHTS = 10_000_000
"""Per layer, once transformed."""


class Tile(NamedTuple):
    size: int
    """Outputs along one side."""
    points: int
    """Multiplications along one side: size + 2, or fewer if the tile is a whole map of side 1 or 2."""


class Plan(NamedTuple):
    tile: Tile
    span: int
    """Tiles of one row that are handled together."""


@cache
def tile_matrices(tile: Tile) -> tuple[Tensor, ...]:
    """B, G and A such that, in one dimension, outputs = A (G kernel * B padded inputs)."""

    def powers(count: int) -> Tensor:
        finite = torch.tensor(_POINTS[: tile.points - 1], dtype=torch.float64)[:, None] ** torch.arange(count)
        return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])

    found: tuple[object, ...]
    if tile == (1, 1):
        found = [[0, 1, 0]], [[0, 1, 0]], [[1]]
    elif tile == (2, 3):  # The padding is zero, so this is a 2 x 2 Toeplitz product.
        found = [[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]], [[1, 1, 0], [1, 0, 1]]
    else:
        found = powers(tile.points).inverse().T, powers(3), powers(tile.size).T
    return tuple(torch.as_tensor(matrix, dtype=torch.float32).contiguous() for matrix in found)


@lru_cache(maxsize=1024)
def _banded(tile: Tile, start: int, stop: int, side: int) -> tuple[slice, Tensor, Tensor]:
    """For outputs start..stop of a side: the inputs they read, and B and A for all their tiles at once."""
    into, _, back = tile_matrices(tile)
    size, tiles = tile.size, math.ceil((stop - start) / tile.size)
    all_into, all_back = (
        into.new_zeros(tile.points, tiles, tiles * size + 2),
        into.new_zeros(tiles, size, tile.points, tiles),
    )
    for index in range(tiles):
        all_into[:, index, index * size : (index + 1) * size + 2] = into
        all_back[index, :, :, index] = back
    first, last = max(start - 1, 0), min(stop + 1, side)
    all_into = all_into.flatten(0, 1)[:, first - start + 1 : last - start + 1]
    return slice(first, last), all_into.contiguous(), all_back.view(tiles * size, -1)[: stop - start]


def _strips(images: int, height: int, size: int) -> list[tuple[int, int]]:
    """Rows of tiles that are handled together, as their top and their number.

    A few large images make narrow products, so rows that touch no padding are stacked as if they were more images.
    """
    together, (first, *others) = max(1, 16 // images), range(0, height, size)
    inner = others[:-1]
    stacks = [(inner[at], len(inner[at : at + together])) for at in range(0, len(inner), together)]
    return [(first, 1), *stacks, *((last, 1) for last in others[-1:])]


def _cost(plan: Plan, images: int, height: int, width: int, c_in: int, c_out: int) -> float:
    """In multiply-adds. The constants, fitted on an AVX2 core, stand for reading weights, moving data and calls."""
    (size, points), span = plan
    down, across = math.ceil(height / size), math.ceil(width / size)
    blocks, tiles = len(_strips(images, height, size)) * math.ceil(across / span), images * down * across
    products = points**2 * c_in * c_out * (tiles + 12 * blocks if down * across > 1 else 0.85 * tiles + 8)
    transforms = points**2 * (c_in + c_out) * tiles * (36 + min(span * size, width))
    return products + transforms + 4e6 * blocks


@lru_cache(maxsize=4096)
def plan_for(images: int, height: int, width: int, c_in: int, c_out: int) -> Plan | None:
    """The cheapest way to tile, or None where a direct convolution is as fast.

    It is worked out and never timed, so that a run repeats exactly. The tile does not depend on the number of images,
    so a layer keeps one transformed copy of its weights.
    """
    side = max(height, width)
    tiles = [Tile(side, 2 * side - 1)] if side <= 2 else [Tile(size, size + 2) for size in range(2, 9)]
    plans = [
        Plan(tile, span)
        for tile in tiles
        for span in range(1, min(math.ceil(width / tile.size), 16) + 1)
        if tile.points**2 * c_in * c_out <= _MOST_WEIGHTS
    ]
    if not plans:
        return None
    shape = height, width, c_in, c_out
    usual = min(plans, key=lambda plan: _cost(plan, 32, *shape)).tile
    best = min((plan for plan in plans if plan.tile == usual), key=lambda plan: _cost(plan, images, *shape))
    direct = 9 * c_in * c_out * (0.8 * images * height * width + 8)
    return best if _cost(best, images, *shape) < direct else None


def _transformed(weight: Tensor, tile: Tile, turned: bool, outputs_first: bool) -> Tensor:
    """One matrix of weights per point: in x out, or out x in."""
    _, kernel, _ = tile_matrices(tile)
    mix = torch.kron(kernel, kernel)
    if turned == outputs_first:  # Transposing in two dimensions is several times faster than in four.
        taps = weight.permute(0, 2, 3, 1).flatten(1).T.contiguous().view(9, -1, len(weight))
    else:
        taps = weight.permute(2, 3, 0, 1).flatten(0, 1)
    return ((mix.flip(1) if turned else mix) @ taps.flatten(1)).view(-1, *taps.shape[1:])


class Winograd:
    """A convolution with stride 1 and padding 1, channels-last. `turned` gives its transpose, for input gradients."""

    def __init__(self, weight: Tensor, bias: Tensor | None, turned: bool, tile: Tile, one_tile: bool) -> None:
        self._bias, self._tile, self._one_tile = bias, tile, one_tile
        if one_tile:
            self._products = onednn.packed(
                lambda: _transformed(weight, tile, turned, outputs_first=True).flatten(0, 1)[..., None, None],
                groups=tile.points**2,
            )
        else:
            matrices = _transformed(weight, tile, turned, outputs_first=False)
            self._products = lambda block: torch.bmm(block, matrices)
        self._c_out = weight.shape[1 if turned else 0]

    def __call__(self, images: Tensor, span: int) -> Tensor:
        shape = len(images), self._c_out, *images.shape[2:]
        result = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
        if self._one_tile:
            self._whole_map(images.permute(0, 2, 3, 1).contiguous(), result.permute(0, 2, 3, 1))
        else:
            self._tiled(images.permute(2, 3, 0, 1), result.permute(2, 3, 0, 1), span)
        return result

    def _whole_map(self, source: Tensor, target: Tensor) -> None:
        """N x H x W x C. Each image becomes one pixel of a grouped 1 x 1 convolution, with a group per point."""
        (count, height, width, _), points = source.shape, self._tile.points
        _, rows_into, rows_back = _banded(self._tile, 0, height, height)
        _, columns_into, columns_back = _banded(self._tile, 0, width, width)
        block = _each(columns_into, _each(rows_into, source.flatten(2)).view(count * points, width, -1))
        block = self._products(block.view(1, 1, count, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        block = _each(columns_back, block.reshape(count * points, points, -1))
        torch.bmm(rows_back.expand(count, -1, -1), block.view(count, points, -1), out=target.view(count, height, -1))
        if self._bias is not None:
            target += self._bias

    def _tiled(self, source: Tensor, target: Tensor, span: int) -> None:
        """H x W x N x C. With positions outermost, each product's result suits the next one as it lies."""
        (height, width, count, c_in), (size, points) = source.shape, self._tile
        for top, strips in _strips(count, height, size):
            bottom = min(top + size, height)
            rows, rows_into, rows_back = _banded(self._tile, top, bottom, height)
            read, write = _stacked(source[rows], strips, size), _stacked(target[top:bottom], strips, size)
            for left in range(0, width, size * span):
                right = min(left + size * span, width)
                columns, columns_into, columns_back = _banded(self._tile, left, right, width)
                block = rows_into @ read[:, columns].flatten(1)
                block = _each(columns_into, block.view(points, -1, strips * count * c_in))
                block = self._products(block.view(points * points, -1, c_in))
                block = _each(columns_back, block.view(points, -1, strips * count * self._c_out))
                block = (rows_back @ block.view(points, -1)).view(-1, right - left, *write.shape[2:])
                if self._bias is None:
                    write[:, left:right] = block
                else:
                    torch.add(block, self._bias, out=write[:, left:right])


def _stacked(strip: Tensor, strips: int, size: int) -> Tensor:
    """A view of a strip of rows and the next ones below it, as rows x W x strips x N x C."""
    (rows, width, *rest), (down, across, *others) = strip.shape, strip.stride()
    return strip.as_strided((rows, width, strips, *rest), (down, across, size * down, *others))


def _each(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)
