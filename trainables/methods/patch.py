"""Training against patches, after meta adversarial training (Metzen et al., 2021).

A universal patch takes hundreds of steps to find, which is too dear for each update. So a pool of patches lives through
the training: each attacked image sharpens a copy of one for a few steps, and the pool moves towards those copies.
"""

from functools import partial
from typing import TYPE_CHECKING, Self

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from harness.config import Pixels, Share
from harness.engine.ascent import ascend
from trainables.attacks.patch import smoke_side
from trainables.attacks.patch_placement import DRAWS, Placement, paste
from trainables.methods.base import Batch, Method, Training

if TYPE_CHECKING:
    from trainables.jobs.train import Train


class PatchTraining(Method):
    name = "Patch training"

    size: PositiveInt = 64
    """The patches' side, in pixels."""
    placement: Placement = Placement()
    steps: PositiveInt = 5
    step_size: Pixels = 0.1
    """Of the signed steps that sharpen a patch on one image."""
    per_class: PositiveInt = 2
    """Patches in the pool that aim at each class. They start as shrunken training images of that class."""
    pull: Share = 0.5
    """How far a patch of the pool moves towards its sharpened copies."""
    clean_share: Share = 0.5
    """The part of each batch that gets no patch."""

    def smoke(self) -> Self:
        return self.replace(size=smoke_side(self.size), steps=1)

    def validate_job(self, job: "Train") -> None:
        self.placement.check_fit(self.size, job.data.size)

    def passes(self) -> float:
        return 3 + 2 * (1 - self.clean_share) * self.steps

    def start(self, training: Training) -> None:
        labels = training.labels.cpu()
        classes = labels.unique()
        members = [(labels == label).nonzero()[:, 0] for label in classes]
        examples = torch.cat([rows[torch.randint(len(rows), (self.per_class,))] for rows in members])
        training.cache["classes"] = classes.to(training.device)
        training.memory["pool"] = interpolate(training.images[examples], self.size, mode="area").contiguous()

    def loss(self, training: Training, batch: Batch) -> Tensor:
        images = batch.partly(partial(self.patched, training), self.clean_share)
        return cross_entropy(training.model(images), batch.labels)

    def patched(self, training: Training, images: Tensor, labels: Tensor) -> Tensor:
        """Each image with a sharpened patch that aims at another class. This also moves the pool."""
        pool, classes, network = training.memory["pool"], training.cache["classes"], training.frozen
        aims = (torch.searchsorted(classes, labels) + torch.randint_like(labels, 1, len(classes))) % len(classes)
        slots = aims * self.per_class + torch.randint_like(labels, self.per_class)
        grid = self.placement.grid(torch.rand(len(images), DRAWS, device=images.device), self.size, *images.shape[2:])
        sharpened = ascend(
            lambda patches: -cross_entropy(network(paste(images, patches, grid)), classes[aims], reduction="none"),
            pool[slots],
            eps=1.0,
            step_size=self.step_size,
            steps=self.steps,
        )
        sharing = (slots == slots[:, None]).sum(1).view(-1, 1, 1, 1)
        pool.index_add_(0, slots, (sharpened - pool[slots]) / sharing, alpha=self.pull)
        return paste(images, sharpened, grid)
