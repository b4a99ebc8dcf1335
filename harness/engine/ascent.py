"""Projected gradient ascent in an l-infinity ball, for any task that gives each image a loss."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Distance = float | Sequence[float] | Tensor
"""In [0, 1] units: a number, a tuple with one per channel, or a tensor with one per image (N, or N x C x 1 x 1)."""
Loss = Callable[[Tensor], Tensor]
"""Maps N images to N losses."""


def _broadcast(distance: Distance, images: Tensor) -> float | Tensor:
    if isinstance(distance, int | float):
        return distance
    if isinstance(distance, Tensor):
        return (distance.view(-1, 1, 1, 1) if distance.ndim == 1 else distance).to(images)
    return images.new_tensor(distance).view(1, -1, 1, 1)


def project(moved: Tensor, images: Tensor, eps: Distance) -> Tensor:
    """The nearest point to `moved` that is within eps of `images` and inside [0, 1]."""
    radius = _broadcast(eps, images)
    return (moved - images).clamp_(-radius, radius).add_(images).clamp_(0, 1)  # type: ignore[arg-type]


def signed_step(current: Tensor, gradient: Tensor, images: Tensor, eps: Distance, step_size: Distance) -> Tensor:
    """One projected step along the gradient's sign. A value whose gradient is NaN stays where it is."""
    return project(gradient.sign().mul_(_broadcast(step_size, images)).add_(current), images, eps)


def uniform_start(images: Tensor, eps: Distance, generator: torch.Generator | None = None) -> Tensor:
    """A uniform draw from the ball around each image. The generator may be on any device."""
    unit = torch.rand(images.shape, generator=generator, device=generator.device if generator else images.device)
    return project(images + (2 * unit.to(images.device) - 1) * _broadcast(eps, images), images, eps)


def input_gradient(loss: Loss, images: Tensor) -> tuple[Tensor, Tensor]:
    """The losses and their gradient with respect to the images. No parameter's `.grad` changes.

    Losses are summed: a mean would shrink gradients towards underflow. The gradient is zero where the loss is cut
    off from the images, as by `detach`.
    """
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        values = loss(images)
        if not values.requires_grad:
            return values, torch.zeros_like(images)
        (gradient,) = torch.autograd.grad(values.float().sum(), images, materialize_grads=True)
    return values.detach(), gradient


def is_dead(gradient: Tensor) -> Tensor:
    """Per image, whether its gradient is all zero or anywhere not finite."""
    largest = gradient.abs().amax(dim=(1, 2, 3))
    return (largest == 0) | ~largest.isfinite()


def ascend(
    loss: Loss,
    images: Tensor,
    *,
    eps: Distance,
    step_size: Distance,
    steps: int | Tensor,
    random_start: bool = False,
    generator: torch.Generator | None = None,
    start: Tensor | None = None,
) -> Tensor:
    """Maximise `loss` within eps of `images` (N x C x H x W, float32 in [0, 1]), and return the last iterate.

    `steps` may give each image its own count; keep that tensor on the CPU, so that the loop never waits for the
    device. An image with no steps comes back unchanged. `start` replaces the clean or random starting point.
    """
    images = images.detach()
    eps, step_size = _broadcast(eps, images), _broadcast(step_size, images)
    if start is not None:
        current = project(start.detach(), images, eps)
    else:
        current = uniform_start(images, eps, generator) if random_start else images.clone()
    counts = None
    if isinstance(steps, Tensor):
        counts, steps = steps.to(images.device).view(-1, 1, 1, 1), max(steps.view(-1).tolist(), default=0)
        current = torch.where(counts > 0, current, images)
    for step in range(steps if len(images) else 0):
        _, gradient = input_gradient(loss, current)
        moved = signed_step(current, gradient, images, eps, step_size)
        current = moved if counts is None else torch.where(counts > step, moved, current)
    return current
