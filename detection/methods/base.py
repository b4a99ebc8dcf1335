"""What a detector's training method is, and the plain one."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from detection.augment import Augmenter
from detection.boxes import Targets
from detection.losses import detection_loss
from detection.network import Detector
from detection.ssd import SSD, Parts
from harness.config import Config
from harness.engine.recipe import Recipe
from harness.engine.train import Losses, Run
from harness.site import Site


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """N x 3 x H x W, in [0, 1]."""
    targets: Targets


class Training(Run):
    """A detector's training in progress."""

    model: Detector

    def __init__(self, model: Detector, recipe: Recipe, seed: int, augmenter: Augmenter) -> None:
        super().__init__(model, recipe, augmenter.device, seed)
        self.augmenter, self.images = augmenter, len(augmenter.split)

    def train_mode(self) -> None:
        super().train_mode()
        if (decoder := getattr(self.model.model, "decoder", None)) is not None:
            decoder.train()  # It is new, so `freeze_bn` has no statistics to keep. It never runs in evaluation.

    def batch(self, indices: Tensor) -> Batch:
        """These training images, augmented anew, with their priors matched."""
        images, objects = self.augmenter(indices.tolist())
        return Batch(images, self.model.targets(objects))


class DetectorMethod(Config):
    """Subclass it, add settings as fields, and define `loss`. Random draws use torch's global generator."""

    name: ClassVar[str] = ""
    """What tables and MLflow call it. By default, the name of the class."""
    parts: ClassVar[Parts] = Parts()

    @property
    def label(self) -> str:
        return self.name or type(self).__name__

    def passes(self) -> float:
        """Forward passes' worth of work per image of a batch, for estimates."""
        return 3.0

    def validate_model(self, model: SSD) -> None:
        """Raise InputError if this method cannot apply to the model."""

    def start(self, detector: Detector, site: Site) -> None:
        """Prepare the detector before the first update."""

    def loss(self, training: Training, indices: Tensor) -> Losses:
        """The loss of one update, or a dict that has it under `loss`. `training.batch(indices)` gives the images."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, training, indices).")


class CleanSSD(DetectorMethod):
    """SSD's own training (Liu et al., 2016), with no defence."""

    name = "Clean SSD"

    def loss(self, training: Training, indices: Tensor) -> Losses:
        batch = training.batch(indices)
        return detection_loss(training.model(batch.images), batch.targets)
