"""The MAConv paper's detector: SSD with MAConv, a decoder, and consistency between an image and its reconstruction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from detection.losses import consistency_loss, counted_priors, detection_loss, reconstruction_loss
from detection.methods.base import Training
from detection.methods.mtd import MTD
from detection.methods.replay import Mixed
from detection.ssd import Parts
from harness.engine.train import Losses


@contextmanager
def _statistics_kept(model: nn.Module) -> Iterator[None]:
    """BatchNorm's running statistics must describe real images, never reconstructions."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)}
    try:
        for layer in momenta:
            layer.momentum = 0.0
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class Reconstructing(MTD):
    """MTD's replay, for a detector that also learns to reconstruct the clean image."""

    reconstruction: NonNegativeFloat = 0.16
    """The weight of L_rec."""
    consistency: NonNegativeFloat = 5.0
    """The weight of L_cr. 0 leaves it out."""
    temperature: PositiveFloat = 1.0
    consistent_priors: Literal["mined", "all"] = "mined"
    """Where L_cr is averaged: over the clean image's positives and hard negatives, or over all, mostly background."""

    def passes(self) -> float:
        return 15.0 if self.consistency else 10.0

    def l_cr(self, training: Training, mixed: Mixed, logits: Tensor, reconstructed: Tensor) -> Tensor:
        """`logits` and `reconstructed` come from `mixed.images`. Gradients flow through both predictions."""
        if not self.consistency:
            return logits.new_zeros(())
        with _statistics_kept(training.model):
            more = training.model(torch.cat([mixed.originals[mixed.clean :], reconstructed])).logits
        on_clean, on_reconstructed = torch.cat([logits[: mixed.clean], more]).chunk(2)
        counted = counted_priors(on_clean, mixed.targets) if self.consistent_priors == "mined" else None
        return consistency_loss(on_clean, on_reconstructed, counted, self.temperature)


class MAConvSSD(Reconstructing):
    """L = L_det + 0.16 L_rec + 5 L_cr. The paper's tables call it Ours, and MAConv without L_cr."""

    parts = Parts(maconv=True, decoder=True)

    @property
    def label(self) -> str:
        return self.name or ("Ours" if self.consistency else "MAConv")

    def mixed_loss(self, training: Training, mixed: Mixed) -> Losses:
        trace = training.model.trace(mixed.images)
        reconstructed = training.model.reconstruct(trace.latent)
        l_det = detection_loss(trace.outputs, mixed.targets)
        l_rec = reconstruction_loss(reconstructed, mixed.originals)
        l_cr = self.l_cr(training, mixed, trace.outputs.logits, reconstructed)
        loss = l_det + self.reconstruction * l_rec + self.consistency * l_cr
        return {"loss": loss, "l_det": l_det, "l_rec": l_rec, "l_cr": l_cr}
