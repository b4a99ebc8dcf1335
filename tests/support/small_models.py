"""Small classifiers that really learn, with test images, for testing attacks."""

from functools import cache

import torch
from torch import nn
from torch.nn import functional as F

from harness.engine.normalize import Normalize
from trainables import PGD

EPS = 6 / 255


def textures(count, classes, seed):
    """12 px images: a blotchy pattern per class, at a random strength, under noise."""
    patterns = F.interpolate(torch.randn(classes, 3, 4, 4, generator=torch.Generator().manual_seed(0)), size=12)
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % classes
    strength = 0.01 + 0.06 * torch.rand(count, 1, 1, 1, generator=generator)
    noise = 0.05 * torch.randn(count, 3, 12, 12, generator=generator)
    return (0.5 + strength * patterns[labels] + noise).clamp(0, 1), labels


@cache
def trained(robust=False, classes=4):
    """A model in eval mode, 400 test images and their labels. They are shared: copy before changing them."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = nn.Sequential(
            Normalize(),
            *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()),
            *(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(72, classes)),
        )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(50):
        images, labels = textures(48, classes, seed=step + 1)
        if robust:
            images = PGD(eps=EPS / 2, step_size=EPS / 4, steps=2).perturb(model.eval(), images, labels)
        F.cross_entropy(model.train()(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval(), *textures(400, classes, seed=1000)
