"""Grad-CAM (Selvaraju et al., 2017): which parts of an image raise the score of the predicted class."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from harness.engine.frozen import held_still
from harness.errors import InputError
from trainables.models import Network


def grad_cam(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """A map per image, N x H x W and scaled to [0, 1], and the predicted classes that they explain."""
    if not isinstance(network, Network):
        raise InputError(f"Grad-CAM needs a trainables.models.Network, found a {type(network).__name__}.")
    with held_still(network), torch.enable_grad():
        activations, logits = _watched(network, images.detach().requires_grad_())
        (gradient,) = torch.autograd.grad(logits.max(1).values.sum(), activations)
    maps, gradient = (_as_maps(network, values.detach()) for values in (activations, gradient))
    heat = (gradient.mean((2, 3), keepdim=True) * maps).sum(1, keepdim=True).relu()
    # The floor goes first, so that a flat map is exactly zero and its rounding errors are not scaled up.
    heat = interpolate(heat - heat.amin((2, 3), keepdim=True), images.shape[2:], mode="bilinear")[:, 0]
    heat = heat - heat.amin((1, 2), keepdim=True)
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12), logits.argmax(1)


def _watched(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """The activations to explain, and the logits."""
    body, seen = network.body, []
    if not hasattr(body, "num_prefix_tokens"):
        maps = network.maps(images)
        return maps, body.forward_head(network.attention(maps))
    # A transformer may read only its class token, so the others last matter as they enter the final block.
    with body.blocks[-1].norm1.register_forward_hook(lambda _, __, output: seen.append(output)):
        logits = network(images)
    return seen[0], logits


def _as_maps(network: Network, values: Tensor) -> Tensor:
    if values.ndim == 3:
        tokens = values[:, getattr(network.body, "num_prefix_tokens", 0) :]
        return tokens.transpose(1, 2).unflatten(2, (math.isqrt(tokens.shape[1]),) * 2)
    return values.permute(0, 3, 1, 2) if getattr(network.body, "output_fmt", "") == "NHWC" else values
