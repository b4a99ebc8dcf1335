"""Your own network and attack, and the audit: python -m harness.sweep examples/own_model_and_attack.py"""

import torch
from torch import nn

from harness.config import Pixels
from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import Attack
from trainables.audit import audit_table
from trainables.jobs import Train
from trainables.models import Classifier


class SmallNet(Classifier):
    channels: int = 16

    def build(self, classes, size):
        width = self.channels
        return nn.Sequential(
            *(nn.Conv2d(3, width, 3, 2), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, 2), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)),
        )


class Stripes(Attack):
    """Sensor striping: each column is shifted up or down by eps. The harness enforces the budget."""

    eps: Pixels

    def perturb(self, network, images, labels, generator=None):
        signs = torch.randn(len(images), 1, 1, images.shape[3], generator=generator).sign()
        return images + self.eps * signs.to(images.device)


model = Train(data=Data(name="scenes", size=32, per_class=150), model=SmallNet(), recipe=Recipe(lr=1e-2, epochs=8))
tables = [audit_table("own_model", {"SmallNet": model}, 8 / 255, also=[Stripes(eps=8 / 255)], queries=200)]
