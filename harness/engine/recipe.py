"""How weights are updated: the optimiser, its rate over time, and the length of training."""

import math
from collections.abc import Iterable
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from harness.config import Config, Precision, Share


class Recipe(Config):
    optimizer: Literal["sgd", "adam", "adamw"] = "adam"
    lr: PositiveFloat = 1e-4
    momentum: Share = 0.9
    """For SGD."""
    weight_decay: NonNegativeFloat = 0.0
    batch_size: PositiveInt = 32
    epochs: PositiveInt = 10
    steps: PositiveInt | None = None
    """A number of updates to run instead of `epochs`."""
    warmup: NonNegativeInt = 0
    """Updates over which the rate rises linearly."""
    schedule: Literal["constant", "cosine", "step"] = "constant"
    """`cosine` decays to 0. `step` divides the rate by 10 at 2/3 and at 5/6 of training."""
    clip_norm: PositiveFloat | None = None
    """The largest norm of an update's gradient."""
    freeze_bn: bool = False
    """Keep BatchNorm's statistics as they start. Its scales and shifts still train."""
    precision: Precision = "fast"

    def smoke(self) -> Self:
        return self.replace(steps=2, batch_size=min(self.batch_size, 4), warmup=0)

    def batches_per_epoch(self, images: int) -> int:
        """A last batch of one image joins the one before, since BatchNorm cannot train on it."""
        whole, rest = divmod(images, self.batch_size)
        return max(1, whole + (rest > 1))

    def updates(self, images: int) -> int:
        return self.steps or self.epochs * self.batches_per_epoch(images)

    def images_seen(self, images: int) -> int:
        return self.steps * min(self.batch_size, images) if self.steps else self.epochs * images

    def rate(self, step: int, updates: int) -> float:
        """The learning rate of update `step`, counted from 0."""
        factor = min(1.0, (step + 1) / self.warmup) if self.warmup else 1.0
        if self.schedule == "cosine":
            factor *= (1 + math.cos(math.pi * step / updates)) / 2
        elif self.schedule == "step":
            factor *= 0.1 ** ((3 * step >= 2 * updates) + (6 * step >= 5 * updates))
        return self.lr * factor

    def build(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        if self.optimizer == "sgd":
            sgd = torch.optim.SGD(parameters, self.lr, self.momentum, weight_decay=self.weight_decay, fused=True)
            # The fused step makes these only at the first update, and so fails on a weight that is first used later.
            for weight in sgd.param_groups[0]["params"] if self.momentum else ():
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            return sgd
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return kind(parameters, self.lr, weight_decay=self.weight_decay, fused=True)
