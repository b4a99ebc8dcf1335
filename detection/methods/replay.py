"""Adversarial training by replay, which every defence here shares: one attack step per update, not a whole attack."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from detection.attacks import Network
from detection.boxes import Targets
from detection.losses import detection_loss
from detection.methods.base import DetectorMethod, Training
from harness.config import Pixels
from harness.engine.train import Losses


@dataclass(frozen=True)
class Mixed:
    """The images of one update: fresh clean ones, and then the adversarial ones."""

    images: Tensor
    originals: Tensor
    """The same images without perturbation."""
    targets: Targets
    clean: int
    """How many are clean."""


class Replay(DetectorMethod):
    """Half of each batch is fresh and clean. The other half stays for `replays` updates, attacked further in each."""

    eps: Pixels = 8 / 255
    step_size: Pixels | None = None
    """By default `eps` itself."""
    replays: PositiveInt = 20

    def advance(self, network: Network, images: Tensor, targets: Targets, current: Tensor) -> Tensor:
        """One attack step from `current`, within `eps` of `images`."""
        raise NotImplementedError(
            f"{type(self).__name__} must define advance(self, network, images, targets, current)."
        )

    def mixed_loss(self, training: Training, mixed: Mixed) -> Losses:
        return detection_loss(training.model(mixed.images), mixed.targets)

    def loss(self, training: Training, indices: Tensor) -> Losses:
        half, memory = max(1, training.recipe.batch_size // 2), training.memory
        if training.step % self.replays == 0:
            drawn = training.batch(torch.randperm(training.images)[:half])
            memory.update(drawn.targets._asdict(), originals=drawn.images, adversarial=drawn.images)
        # A checkpoint restores every tensor to the device, and in the default layout.
        targets = Targets(memory["labels"], memory["offsets"], memory["positive"], memory["counts"].cpu())
        originals, current = (
            memory[name].contiguous(memory_format=torch.channels_last) for name in ("originals", "adversarial")
        )
        memory["adversarial"] = self.advance(training.frozen, originals, targets, current)
        fresh = training.batch(indices[:half])
        images, originals = (torch.cat([fresh.images, second]) for second in (memory["adversarial"], originals))
        return self.mixed_loss(training, Mixed(images, originals, fresh.targets.join(targets), len(fresh.images)))
