"""A convolution with fixed weights on a CPU, forwards and back to its input, each by its fastest kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from harness.engine.fast import onednn, stem
from harness.engine.fast.onednn import Convolve, packed
from harness.engine.fast.winograd import Winograd, plan_for


def suits(layer: nn.Conv2d, dtype: torch.dtype) -> bool:
    """Whether CpuKernels can run this layer in this dtype."""
    if not (layer.weight.is_cpu and onednn.is_available()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _same_size(weight: Tensor, bias: Tensor | None, turned: bool) -> Convolve:
    """A 3 x 3 convolution with stride 1 and padding 1. `turned` gives its transpose, which is one too."""
    c_out, c_in = weight.shape[1::-1] if turned else weight.shape[:2]
    made: dict[object, Any] = {}

    def convolve(images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        # Winograd's transforms would magnify bfloat16's rounding.
        if weight.dtype != torch.float32 or (plan := plan_for(count, height, width, c_in, c_out)) is None:
            if None not in made:
                made[None] = packed(lambda: _turned(weight, 1) if turned else weight, bias, padding=(1, 1))
            return made[None](images)
        if (key := (plan.tile, plan.tile.size >= max(height, width))) not in made:
            made[key] = Winograd(weight, bias, turned, *key)
        return made[key](images, plan.span)

    return convolve


def _turned(weight: Tensor, groups: int) -> Tensor:
    """The kernel with which a stride-1 convolution of the output's gradient gives the input's."""
    return weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)


def _is_same_size(layer: Any) -> bool:
    return (layer.kernel_size, layer.groups) == ((3, 3), 1) and layer.stride == layer.padding == layer.dilation == (
        1,
        1,
    )


def _forward(layer: Any, weight: Tensor, bias: Tensor | None) -> Convolve:
    kernel, padding, channels = layer.kernel_size, layer.padding, layer.in_channels
    if stem.suits(layer) and layer.stride == (2, 2):
        convolve = packed(lambda: stem.space_to_depth_weight(weight, channels), bias)
        return lambda images: convolve(stem.space_to_depth(images, kernel, padding, channels))
    if _is_same_size(layer):
        return _same_size(weight, bias, turned=False)
    return packed(lambda: weight, bias, layer.stride, padding, layer.dilation, layer.groups)


def _backward(layer: Any, weight: Tensor) -> Callable[[Tensor, torch.Size], Tensor]:
    """Maps the output's gradient and the input's shape to the input's gradient."""
    kernel, stride, padding, dilation, groups = (
        layer.kernel_size,
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups,
    )

    if groups > 1 and stride != (1, 1):
        weight = weight.float()  # In bfloat16, such a depthwise layer's gradient is ten times slower.

    def strided(gradient: Tensor, shape: torch.Size) -> Tensor:
        images = torch.empty(shape, dtype=weight.dtype, memory_format=torch.channels_last)  # Its values go unread.
        return torch.ops.aten.convolution_backward(
            gradient.to(weight.dtype),
            images,
            weight,
            None,
            stride,
            padding,
            dilation,
            False,
            (0, 0),
            groups,
            (True, False, False),
        )[0]

    if stem.suits(layer):
        blocks = stem.BlockGradient.of(weight, stride, padding)
        convolve = packed(lambda: blocks.weight, None, blocks.stride, blocks.padding)
        return lambda gradient, shape: blocks.pixels(convolve(gradient), *shape[2:])
    if kernel == stride and min(kernel) > 2 and (padding, dilation, groups) == ((0, 0), (1, 1), 1):
        convolve = packed(lambda: weight.flatten(1).T[..., None, None])  # A transformer's patches do not overlap.
        return lambda gradient, shape: F.fold(convolve(gradient).flatten(2), shape[2:], kernel, stride=stride)
    margin = dilation[0] * (kernel[0] - 1) - padding[0], dilation[1] * (kernel[1] - 1) - padding[1]
    if _is_same_size(layer):
        convolve = _same_size(weight, None, turned=True)
    elif stride == (1, 1) and min(margin) >= 0:
        convolve = packed(lambda: _turned(weight, groups), None, stride, margin, dilation, groups)
    else:
        return strided
    return lambda gradient, _: convolve(gradient)


class CpuKernels:
    """Runs `layer` with another weight and bias. Make a new one when they change.

    It keeps no reference to the layer, so its weights are freed with the layer and need no garbage collection.
    """

    def __init__(self, layer: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> None:
        self.forward, self.backward = _forward(layer, weight, bias), _backward(layer, weight)

    def __call__(self, images: Tensor) -> Tensor:
        return _Convolution.apply(images, self)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: CpuKernels) -> Tensor:
        ctx.kernels, ctx.shape = kernels, images.shape
        return kernels.forward(images)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        with torch.autocast("cpu", enabled=False):
            return ctx.kernels.backward(gradient, ctx.shape), None
