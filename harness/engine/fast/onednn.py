"""oneDNN convolutions whose weights are reordered once, where `conv2d` reorders them at every call.

These are the private operators that torch.compile emits. Where they are missing, FrozenCopy uses `conv2d`.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

Pair = tuple[int, int]
Convolve = Callable[[Tensor], Tensor]


def is_available() -> bool:
    needed = "_convolution_pointwise", "_reorder_convolution_weight", "_get_mkldnn_serialized_md"
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in needed)


@lru_cache(maxsize=16384)
def _layout(
    weight: torch.Size, images: torch.Size, dtype: torch.dtype, settings: tuple[object, ...], threads: int
) -> int:
    """Names the layout that oneDNN wants. Given another, it would reorder at every call, and a hundred times slower."""
    blank = torch.empty(weight, dtype=dtype, memory_format=torch.channels_last)
    reordered = torch.ops.mkldnn._reorder_convolution_weight(blank, *settings, images)
    return hash(torch.ops.mkldnn._get_mkldnn_serialized_md(reordered).numpy().tobytes())


def packed(
    weight: Callable[[], Tensor],
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Convolve:
    """A direct, channels-last convolution. `weight` is called once per layout, so that no dense copy need be kept."""
    settings = padding, stride, dilation, groups
    shape: torch.Size | None = None
    layouts: dict[int, Tensor] = {}

    def convolve(images: Tensor) -> Tensor:
        nonlocal shape
        images, dense = images.contiguous(memory_format=torch.channels_last), None
        if shape is None:
            shape = (dense := weight()).shape
        if (layout := _layout(shape, images.shape, images.dtype, settings, torch.get_num_threads())) not in layouts:
            dense = (weight() if dense is None else dense).contiguous(memory_format=torch.channels_last)
            layouts[layout] = torch.ops.mkldnn._reorder_convolution_weight(dense, *settings, images.shape)
        return torch.ops.mkldnn._convolution_pointwise(images, layouts[layout], bias, *settings, "none", [], "")

    return convolve
