"""Steering training on a CPU clear of two faults in oneDNN's weight gradients (torch 2.14).

It works on calls, not on layers, so it also covers per-image kernels and users' own `conv2d` calls.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def _pair(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if weight.requires_grad:
        (height, width), (down, across) = weight.shape[2:], _pair(dilation)
        if padding == "same":
            rows, columns = down * (height - 1), across * (width - 1)
        else:
            rows, columns = (0, 0) if padding == "valid" else (2 * side for side in _pair(padding))
        if rows >= 2 * input.shape[-2] or columns >= 2 * input.shape[-1]:
            # In bfloat16, the gradient of a weight that meets only padding is left as whatever the memory held.
            input, padding = F.pad(input, (columns // 2, -(-columns // 2), rows // 2, -(-rows // 2))), 0
        elif (height, width) == (1, 1) and _pair(stride) != (1, 1) and weight.shape[1] < 8 and not rows + columns:
            # With AVX2, a narrow, strided, pointwise convolution in channels-last writes out of bounds.
            input, stride = input[..., :: _pair(stride)[0], :: _pair(stride)[1]], 1
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


class SoundConvolutions(TorchFunctionMode):
    """Inside, a `conv2d` that would meet either fault is replaced by an equal one that does not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))
