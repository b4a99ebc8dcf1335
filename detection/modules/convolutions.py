"""Convolutions that mix several kernels anew for each image: MAConv, and RobustDet's."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from detection.per_image import convolve_each
from harness.engine.detours import pair
from harness.engine.fast.onednn import Pair

KERNELS = 4


class _SeveralKernels(nn.Module):
    """It takes the arguments of `nn.Conv2d`, and loads a plain convolution's weights as the start of every kernel."""

    transposed, output_padding, groups = False, (0, 0), 1  # mmcv's ConvModule reads these.
    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        groups: int = 1,
        bias: bool = True,
        num_kernels: int = KERNELS,
    ) -> None:
        super().__init__()
        if groups != 1:
            raise ValueError(f"{type(self).__name__} replaces dense convolutions only, but groups={groups}.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding, self.dilation = map(pair, (kernel_size, stride, padding, dilation))
        self.kernels = nn.Parameter(torch.empty(num_kernels, out_channels, *self.kernel_size, in_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.init_weights()

    @classmethod
    def replacing(cls, plain: Any, **options: Any) -> Self:
        """A layer of the shape of a plain convolution."""
        shape = plain.in_channels, plain.out_channels, plain.kernel_size, plain.stride, plain.padding, plain.dilation
        return cls(*shape, plain.groups, plain.bias is not None, **options)

    @torch.no_grad()
    def init_weights(self) -> None:
        kernel = torch.randn_like(self.kernels[0]) * math.sqrt(2 / self.kernels[0, 0].numel())
        self.kernels.copy_(self._copies(kernel))

    def _copies(self, kernel: Tensor) -> Tensor:
        return kernel.expand_as(self.kernels)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}weight" in state_dict:
            state_dict[f"{prefix}kernels"] = self._copies(state_dict.pop(f"{prefix}weight").permute(0, 2, 3, 1))
            if self.bias is not None and f"{prefix}bias" in state_dict:
                state_dict[f"{prefix}bias"] = state_dict[f"{prefix}bias"].expand_as(self.bias)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _mixed(self, shares: Tensor) -> Tensor:
        return (shares @ self.kernels.flatten(1)).unflatten(1, self.kernels.shape[1:])

    def _convolve(self, images: Tensor, kernels: Tensor, bias: Tensor | None) -> Tensor:
        biases = None if bias is None else bias.expand(len(images), -1)
        return convolve_each(images, kernels, biases, self.stride, self.padding, self.dilation)


@MODELS.register_module()
class MAConv(_SeveralKernels):
    """Multi-dimensional attention convolution. In an mmdet config: `conv_cfg=dict(type="MAConv")`.

    Each image is convolved with W[o,i,u,v] = a_out[o] a_in[i] a_space[u,v] Σ_j a_kernel[j] W_j[o,i,u,v]. The sigmoids
    are scaled so that a new layer equals the plain convolution that it was loaded from.
    """

    def __init__(self, *shape: Any, **options: Any) -> None:
        super().__init__(*shape, **options)
        hidden = max(self.in_channels // 16, 16)
        self.sizes = len(self.kernels), self.in_channels, self.out_channels, math.prod(self.kernel_size)
        self.squeeze = nn.Linear(self.in_channels, hidden)
        self.branches = nn.Linear(hidden, sum(self.sizes))
        nn.init.zeros_(self.branches.weight)
        nn.init.zeros_(self.branches.bias)

    def _copies(self, kernel: Tensor) -> Tensor:
        """Exact copies would get equal gradients for ever, so they differ by noise that sums to zero."""
        noise = 0.01 * kernel.std(correction=0) * torch.randn(self.kernels.shape).to(kernel)
        return kernel + (noise - noise.mean(0))

    def attention(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """a_kernel, a_in, a_out and a_space, each with a row per image."""
        # Never in half precision, which would round a gate near 1 to the nearest 1/128.
        with torch.autocast(images.device.type, enabled=False):
            # By columns first, so that no gradient is written out for every pixel. Their rounding averages out.
            columns = images.permute(0, 2, 3, 1).sum(1)
            pooled = columns.mean(1, dtype=self.kernels.dtype) / images.shape[2]
            gates = 2 * self.branches(self.squeeze(pooled).relu()).sigmoid()
        kernel, into, out, space = gates.split(self.sizes, 1)
        return kernel / len(self.kernels), into, out, space

    def forward(self, images: Tensor) -> Tensor:
        kernel, into, out, space = self.attention(images)
        mixed = self._mixed(kernel)
        taps = space.view(-1, 1, *self.kernel_size, 1) * into[:, None, None, None]
        kernels = mixed * taps.to(mixed.dtype) * out.to(mixed.dtype)[..., None, None, None]
        return self._convolve(images, kernels, self.bias)


class Mixture:
    """The shares, N x kernels, by which all of a network's MixedConv layers mix. They are set for one pass."""

    shares: Tensor | None = None


class MixedConv(_SeveralKernels):
    """RobustDet's adversarially aware convolution: Σ_j π_j W_j and Σ_j π_j b_j, with one π for all layers."""

    def __init__(self, *shape: Any, mixture: Mixture, **options: Any) -> None:
        super().__init__(*shape, **options)
        self.mixture = mixture
        if self.bias is not None:
            self.bias = nn.Parameter(torch.zeros(len(self.kernels), self.out_channels))

    def forward(self, images: Tensor) -> Tensor:
        shares = self.mixture.shares
        assert shares is not None, "MixedConv runs only inside its detector's pass."
        return self._convolve(images, self._mixed(shares), None if self.bias is None else shares @ self.bias)


def replace_convolutions(network: nn.Module, names: Iterable[str], make: Callable[[nn.Module], nn.Module]) -> None:
    """Swap the named layers for others that start from the same weights."""
    for name in list(names):
        plain = network.get_submodule(name)
        layer = make(plain)
        layer.load_state_dict(plain.state_dict(), strict=False)
        network.set_submodule(name, layer)
