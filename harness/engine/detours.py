"""Other ways to make the calls whose gradients a CPU gets wrong, or computes slowly (torch 2.14).

It works on calls, not on layers, so it also covers per-image kernels and users' own `conv2d` calls.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from harness.engine.fast.onednn import Pair


def pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


@lru_cache(maxsize=64)
def _windows(size: Pair, kernel: Pair, stride: Pair, padding: Pair) -> Tensor:
    """Rows x columns x taps x pixels: 1 where that output's tap reads that pixel of the input."""
    with torch.inference_mode(False):
        pixels = F.pad(torch.eye(size[0] * size[1]).view(-1, *size), (*[padding[1]] * 2, *[padding[0]] * 2))
        windows = pixels.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1])
        return windows.flatten(3).permute(1, 2, 3, 0).contiguous().bfloat16()


def _as_product(images: Tensor, weight: Tensor, bias: Tensor | None, windows: Tensor) -> Tensor:
    read = torch.bmm(windows.flatten(0, 2).expand(len(images), -1, -1), images.flatten(2).mT)
    found = F.linear(read.view(len(images), *windows.shape[:2], -1), weight.permute(0, 2, 3, 1).flatten(1), bias)
    return found.permute(0, 3, 1, 2)


def _recomputed() -> bool:
    """Whether gradient checkpointing may run this call again, with no detour, and save other tensors."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _in_float32(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """For attention and strided depthwise convolutions, whose bfloat16 gradients are about ten times slower."""
    if not torch.is_autocast_enabled("cpu") or _recomputed():
        return function(*args, **kwargs)
    args, kwargs = tree_map_only(Tensor, lambda t: t.float() if t.dtype == torch.bfloat16 else t, (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        return function(*args, **kwargs).bfloat16()


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if not weight.requires_grad:
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    (height, width), (down, across), stride = weight.shape[2:], pair(dilation), pair(stride)
    if padding == "same":
        rows, columns = down * (height - 1), across * (width - 1)
    else:
        rows, columns = (0, 0) if padding == "valid" else (2 * side for side in pair(padding))
    deep = input.ndim == 4 and len(input) > 0 and weight.shape[1] >= 128 and height * width > 1
    plain = (groups, down, across) == (1, 1, 1) and not isinstance(padding, str)
    if deep and plain and input.dtype == torch.bfloat16 and input.shape[2:].numel() <= 64 and not _recomputed():
        windows = _windows(pair(input.shape[2:]), (height, width), stride, pair(padding))
        if windows.shape[:2].numel() <= 16:  # On so few pixels, a matrix product is up to three times faster.
            return _as_product(input, weight, bias, windows)
    sides = zip((rows, columns), stride, input.shape[-2:], strict=True)
    if any(padded >= 2 * side or (rows + columns and step > side) for padded, step, side in sides):
        # In bfloat16, the gradient of a weight that meets only padding is left as whatever the memory held.
        input, padding = F.pad(input, (columns // 2, -(-columns // 2), rows // 2, -(-rows // 2))), 0
    elif (height, width) == (1, 1) and stride != (1, 1) and weight.shape[1] < 8 and not rows + columns:
        # With AVX2, a narrow, strided, pointwise convolution in channels-last writes out of bounds.
        input, stride = input[..., :: stride[0], :: stride[1]], (1, 1)
    if weight.shape[1] == 1 < groups and stride != (1, 1):
        return _in_float32(torch.conv2d, input, weight, bias, stride, padding, dilation, groups)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


class CpuDetours(TorchFunctionMode):
    """Inside, such a call is replaced by an equal computation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            return _in_float32(func, *args, **(kwargs or {}))
        return (_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))
