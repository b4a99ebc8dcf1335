"""Forward and backward through the nine MAConv layers of VGG16, as training runs them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detection.extra import require
from harness.engine.device import compute_dtype, training_pass
from ops.bench.case import Bench, Measurement

GOALS = {"cpu": 2, "cuda": 3}


def run(bench: Bench) -> Iterator[Measurement]:
    require()
    for pixels in bench.pick(tiny=(32,), cpu=(160, 300), gpu=(160, 300)):
        yield _at_size(bench, pixels)


def _grouped(layer: Any, images: Tensor) -> Tensor:
    """The usual form: a_in and a_out scale the activations, and the batch is one convolution with a group per image."""
    kernel, into, out, space = layer.attention(images)
    count, (_, outputs, height, width, inputs) = len(images), layer.kernels.shape
    mixed = (kernel @ layer.kernels.flatten(1)).view(count, outputs, height, width, inputs)
    weight = (mixed * space.view(count, 1, height, width, 1)).flatten(0, 1).permute(0, 3, 1, 2).contiguous()
    found = F.conv2d((images * into[..., None, None]).flatten(0, 1)[None], weight, padding=1, groups=count)
    return found.view(count, outputs, *images.shape[2:]) * out[..., None, None] + layer.bias[:, None, None]


def _at_size(bench: Bench, pixels: int) -> Measurement:
    from detection.modules import SSDVGG16, MAConv

    layers = SSDVGG16(width=8 if bench.tiny else 64, maconv=True).features[:21].to(bench.device)
    for layer in layers:
        if isinstance(layer, MAConv):
            nn.init.normal_(layer.branches.weight, std=0.02)  # The images' kernels differ, and no gate saturates.
    images = torch.randn(
        bench.pick(tiny=4, cpu=16 if pixels < 300 else 8, gpu=64), 3, pixels, pixels, device=bench.device
    )

    def peer(maps: Tensor) -> Tensor:
        for layer in layers:
            maps = _grouped(layer, maps) if isinstance(layer, MAConv) else layer(maps)
        return maps

    def ours(maps: Tensor) -> Tensor:
        with training_pass(bench.device, "fast"):
            return layers(maps.contiguous(memory_format=torch.channels_last))

    def gradients(network: Callable[[Tensor], Tensor], chosen: Tensor, batch_size: int) -> Tensor:
        layers.zero_grad()
        for batch in chosen.split(batch_size):
            network(batch).float().square().sum().backward()
        return torch.cat([parameter.grad.flatten() for parameter in layers.parameters() if parameter.grad is not None])

    def steady(network: Callable[[Tensor], Tensor], batch_size: int) -> tuple[float, Tensor]:
        gradients(network, images[:batch_size], batch_size)
        return bench.timed(partial(gradients, network, images, batch_size))

    sizes = bench.pick(tiny=(2, 4), cpu=(4, 8), gpu=(16, 32))
    tried = {size: steady(peer, size) for size in sizes}
    batch_size = min(tried, key=lambda size: tried[size][0])
    (peer_seconds, expected), (seconds, found) = tried[batch_size], steady(ours, batch_size)
    error = float((found - expected).norm() / expected.norm())
    return Measurement(
        size=f"VGG16 {pixels} px",
        peer="grouped convolution",
        peer_seconds=peer_seconds,
        seconds=seconds,
        as_good=error <= (5e-3 if compute_dtype(bench.device, "fast") == torch.float32 else 0.05),
        check=f"the parameters' gradients differ from the peer's by {error:.1e} of their norm",
        note=f"{len(images)} images at batch {batch_size}, with the ReLUs and poolings between the layers.",
    )
