"""White-box attacks on a detector, which know the true boxes: A_cls, A_loc, CWA and DAG."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Self

import torch
from pydantic import PositiveInt
from torch import Generator, Tensor

from detection.boxes import Outputs, Targets
from detection.losses import box_loss, class_loss, class_wise_loss
from harness.config import Config, Pixels
from harness.engine.ascent import ascend, input_gradient, project, uniform_start
from harness.errors import InputError

Network = Callable[[Tensor], Outputs]
"""A FrozenCopy of a Detector, or one in eval mode."""


class DetectorAttack(Config):
    """Your own attack defines `perturb`, and an `eps` field if it has an l-infinity budget."""

    name: ClassVar[str] = ""

    @property
    def label(self) -> str:
        """Its name in the paper's tables, and any settings that differ from the defaults."""
        kind = type(self)
        changed = [(name, value) for name, value in self if value != kind.model_fields[name].default]
        return " ".join([kind.name or kind.__name__, *(_setting(*each) for each in changed)])

    @property
    def passes(self) -> float:
        """Forward and backward passes per image, for cost estimates."""
        return float(getattr(self, "steps", 1))

    def perturb(self, network: Network, images: Tensor, targets: Targets, generators: Sequence[Generator]) -> Tensor:
        """Perturbed copies of `images` (NCHW in [0, 1]). Each image has its own generator, on the CPU."""
        raise InputError(f"{type(self).__name__} must define perturb(self, network, images, targets, generators).")

    def run(self, network: Network, images: Tensor, targets: Targets, generators: Sequence[Generator]) -> Tensor:
        """`perturb`, held to the range and the budget. An image without objects comes back unchanged."""
        result, chosen = images.clone(), targets.counts.nonzero()[:, 0]
        if len(chosen):
            moved = self.perturb(network, images[chosen], targets.take(chosen), [generators[at] for at in chosen])
            if not isinstance(moved, Tensor) or moved.shape != images[chosen].shape or not moved.isfinite().all():
                raise InputError(f"{type(self).__name__}.perturb must return finite images of the shape it was given.")
            eps = getattr(self, "eps", None)
            result[chosen] = project(moved.detach().to(images), images[chosen], 1.0 if eps is None else eps)
        return result


def _setting(name: str, value: object) -> str:
    symbol = {"eps": "ε", "step_size": "α", "steps": "T"}.get(name, name)
    if symbol in ("ε", "α") and isinstance(value, float):
        return f"{symbol}={255 * value:g}/255"
    return name.replace("_", " ") if value is True else f"{symbol}={value}"


class LossAscent(DetectorAttack):
    """PGD on a loss. Subclasses define `loss`. Priors are matched once, and hard negatives are mined at every step."""

    eps: Pixels = 8 / 255
    step_size: Pixels | None = None
    """By default `eps` itself, as in the paper. Smaller steps from a random start make a stronger attack."""
    steps: PositiveInt = 20
    random_start: bool = False

    @property
    def step(self) -> float:
        return self.eps if self.step_size is None else self.step_size

    def loss(self, outputs: Outputs, targets: Targets) -> Tensor:
        """What to maximise, per image."""
        raise InputError(f"{type(self).__name__} must define loss(self, outputs, targets).")

    def smoke(self) -> Self:
        return self.replace(steps=math.ceil(self.steps / 10))

    def advance(self, network: Network, images: Tensor, targets: Targets, start: Tensor | None, steps: int) -> Tensor:
        """So many steps from `start`, within `eps` of `images`."""

        def loss(moved: Tensor) -> Tensor:
            return self.loss(network(moved), targets)

        return ascend(loss, images, eps=self.eps, step_size=self.step, steps=steps, start=start)

    def perturb(self, network: Network, images: Tensor, targets: Targets, generators: Sequence[Generator]) -> Tensor:
        start = None
        if self.random_start:
            pairs = zip(images.split(1), generators, strict=True)
            start = torch.cat([uniform_start(image, self.eps, generator) for image, generator in pairs])
        return self.advance(network, images, targets, start, self.steps)


class ACls(LossAscent):
    """A_cls maximises the classification loss (Zhang and Wang, 2019)."""

    name = "A_cls"

    def loss(self, outputs: Outputs, targets: Targets) -> Tensor:
        return class_loss(outputs, targets)


class ALoc(LossAscent):
    """A_loc maximises the box loss (Zhang and Wang, 2019). The MAConv paper's tables call it A_reg."""

    name = "A_reg"

    def loss(self, outputs: Outputs, targets: Targets) -> Tensor:
        return box_loss(outputs, targets)


class CWA(LossAscent):
    """The class-wise attack gives every class in an image the same weight (Chen et al., 2021)."""

    def loss(self, outputs: Outputs, targets: Targets) -> Tensor:
        return class_wise_loss(outputs, targets)


class DAG(DetectorAttack):
    """Dense adversary generation (Xie et al., 2017) pushes every prior towards a random wrong label."""

    step_size: Pixels = 0.5 / 255
    """The largest change to any value in one step."""
    steps: PositiveInt = 150
    eps: Pixels | None = None
    """The paper sets no bound, so the change can reach `steps` x `step_size`."""
    positives_only: bool = False
    """Leave the background priors alone."""
    accumulate: bool = True
    """False takes each gradient at the image plus only the previous step, as RobustDet's code does."""

    def smoke(self) -> Self:
        return self.replace(steps=math.ceil(self.steps / 50))

    def perturb(self, network: Network, images: Tensor, targets: Targets, generators: Sequence[Generator]) -> Tensor:
        draws = torch.stack([torch.rand(targets.labels.shape[1], generator=each) for each in generators])
        loss = partial(self._margin, network, targets, draws.to(images.device))
        eps = 1.0 if self.eps is None else self.eps
        current, total = images, torch.zeros_like(images)
        for done in range(1, self.steps + 1):
            gradient = input_gradient(loss, current)[1]
            # An image with no active prior has no gradient, and stays where it is.
            step = (self.step_size * gradient / gradient.abs().amax((1, 2, 3), keepdim=True)).nan_to_num_(0, 0, 0)
            total += step
            current = project((current if self.accumulate else images) + step, images, eps)
            if self.accumulate and done % 10 == 0 and not step.any():
                break
        return current if self.accumulate else project(images + total, images, eps)

    def _margin(self, network: Network, targets: Targets, draws: Tensor, images: Tensor) -> Tensor:
        logits, true = network(images).logits, targets.labels
        others = logits.shape[2] - 1
        wrong = (true + 1 + (draws * others).long().clamp_(max=others - 1)) % (others + 1)
        active = logits.argmax(2) != wrong
        margins = (logits.gather(2, wrong[..., None]) - logits.gather(2, true[..., None]))[..., 0]
        return (margins * (active & targets.positive if self.positives_only else active)).sum(1)
