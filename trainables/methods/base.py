"""What a training method is: a loss, and what that loss needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from harness.config import Config
from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from harness.engine.train import Losses, Run

if TYPE_CHECKING:
    from trainables.jobs.train import ModelJob, Train


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """N x 3 x H x W, in [0, 1]."""
    labels: Tensor
    indices: Tensor
    """Positions in the training split, on the CPU, for looking up anything computed once per image."""

    def partly(self, attack: Callable[[Tensor, Tensor], Tensor], clean_share: float) -> Tensor:
        """The images, with all but a share replaced by `attack(images, labels)`.

        The batch is shuffled, so its first images are a random choice. Rounding is at random too, so that any share is
        met on average at any batch size.
        """
        clean = int(clean_share * len(self.images) + torch.rand((), dtype=torch.float64))
        if clean >= len(self.images):
            return self.images
        return torch.cat([self.images[:clean], attack(self.images[clean:], self.labels[clean:])])


class Training(Run):
    """A classifier's training in progress."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Recipe,
        seed: int,
        images: Images,
        labels: Tensor,
        teachers: Mapping[str, nn.Module] | None = None,
    ) -> None:
        super().__init__(model, recipe, images.device, seed)
        self.images, self.labels = images, labels.to(images.device)
        self.teachers = dict(teachers or {})
        """The trained models of `Method.parents`, by the same names: frozen, and in eval mode."""
        self.cache: dict[str, Any] = {}
        """What `Method.start` works out once. It is not checkpointed, since `start` runs again on resume."""
        self.flags: dict[str, str] = {}
        """Reasons to doubt the trained model, by name, for `Method.finish` to fill in."""

    def batch(self, indices: Tensor) -> Batch:
        return Batch(self.images[indices], self.labels[indices.to(self.device, non_blocking=True)], indices)


class Method(Config):
    """Subclass it, add settings as fields, and define `loss`. Random draws use torch's global generator."""

    name: ClassVar[str] = ""
    """What tables and MLflow call it. By default, the name of the class."""

    @property
    def label(self) -> str:
        return self.name or type(self).__name__

    def parents(self, job: "Train") -> "dict[str, ModelJob]":
        """Models that must be trained first. They arrive as `training.teachers`."""
        return {}

    def validate_job(self, job: "Train") -> None:
        """Raise InputError if this method cannot apply to the job's model or data."""

    def passes(self) -> float:
        """Forward passes' worth of work per image, for estimates: 3 for a plain update, 2 more per attack step."""
        return 3.0

    def start(self, training: Training) -> None:
        """Prepare the model, or compute something once, before the first update."""

    def loss(self, training: Training, batch: Batch) -> Losses:
        """The loss to minimise. Or a dict that has it under `loss`, beside other values to plot."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, training, batch).")

    def after_epoch(self, training: Training) -> dict[str, float] | None:
        """More values to plot, or None to stop training here."""
        return {}

    def finish(self, training: Training) -> None:
        """Adjust the trained model before it is stored."""


@torch.no_grad()
def clean_accuracy(model: nn.Module, images: Images, labels: Tensor) -> float:
    """In percent. It leaves the model in eval mode."""
    predictions = images.map(model.eval()).argmax(1).cpu()
    return 100 * float((predictions == labels.cpu()).float().mean())
