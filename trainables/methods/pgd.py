"""PGD adversarial training (Madry et al., 2018), with a share of clean images and an optional curriculum."""

import math
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from harness.config import Share
from trainables.attacks import PGD
from trainables.methods.base import Batch, Method, Training


class PGDTraining(Method):
    """The attack runs against the current weights in eval mode, never on a batch's own statistics."""

    name = "PGD"

    attack: PGD
    clean_share: Share = 0.5
    """How much of the loss comes from clean images."""
    batches: Literal["split", "joined", "separate"] = "split"
    """`split` attacks part of each batch and leaves the rest clean. The others use every image both ways:
    `joined` in one forward pass, and `separate` in two, which differ in their BatchNorm statistics."""
    curriculum: NonNegativeInt = 0
    """Epochs over which the number of attack steps rises from none to all (after Cai et al., 2018). 0 is off."""

    def passes(self) -> float:
        attack = 2.0 * self.attack.steps
        if self.batches == "split" or self.clean_share == 0:
            return 3 + (1 - self.clean_share) * attack
        return 6 + attack

    def adversarial(self, training: Training, images: Tensor, labels: Tensor) -> Tensor:
        if not self.curriculum:
            return self.attack.perturb(training.frozen, images, labels)
        most = math.ceil(self.attack.steps * min(training.epoch, self.curriculum) / self.curriculum)
        if most == 0:
            return images
        return self.attack.perturb(training.frozen, images, labels, steps=torch.randint(1, most + 1, (len(images),)))

    def loss(self, training: Training, batch: Batch) -> Tensor:
        model, images, labels = training.model, batch.images, batch.labels
        if self.batches == "split" or self.clean_share in (0, 1):
            return cross_entropy(model(batch.partly(partial(self.adversarial, training), self.clean_share)), labels)
        attacked = self.adversarial(training, images, labels)
        if self.batches == "joined":
            on_clean, on_attacked = model(torch.cat([images, attacked])).chunk(2)
        else:
            on_clean, on_attacked = model(images), model(attacked)
        share = self.clean_share
        return share * cross_entropy(on_clean, labels) + (1 - share) * cross_entropy(on_attacked, labels)
