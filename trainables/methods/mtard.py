"""MTARD (Zhao et al., 2022): distil a standard and a robust teacher, both trained on the student's own dataset."""

from typing import TYPE_CHECKING, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from harness.config import Pixels, Share
from harness.engine.ascent import ascend
from harness.engine.frozen import FrozenCopy
from trainables.methods.base import Batch, Training
from trainables.methods.pgd import PGDTraining
from trainables.methods.teachers import PAPER_PGD, Taught
from trainables.methods.trades import divergence
from trainables.models import Classifier

if TYPE_CHECKING:
    from trainables.jobs.train import ModelJob, Train


class MTARD(Taught):
    """w·KL(T_nat(x) ‖ S(x)) + (1 - w)·KL(T_adv(x') ‖ S(x')), where w drifts towards the loss that has fallen less."""

    teacher: Classifier | None = None
    """By default, the student's architecture."""
    robust: PGDTraining = PAPER_PGD
    """It trains the robust teacher. The student has the same attack and `batches`."""
    start_noise: Pixels = 0.001
    """The standard deviation of the attack's Gaussian start."""
    temperature: PositiveFloat = 1.0
    over_classes: Literal["sum", "mean"] = "sum"
    """MTARD's own code takes the mean, at a rate 100 times higher."""
    beta: NonNegativeFloat = 1.0
    """The power of each loss's ratio to its first value."""
    weight_rate: Share = 0.025
    """How far w moves at each update."""

    def parents(self, job: "Train") -> "dict[str, ModelJob]":
        return self.two_teachers(job, job.data, self.teacher)

    def passes(self) -> float:
        return (7 + 2.0 * self.robust.attack.steps) / (2 if self.robust.batches == "split" else 1)

    def start(self, training: Training) -> None:
        training.cache["nat"] = training.images.map(training.teachers["nat"])
        training.cache["adv"] = FrozenCopy(training.teachers["adv"], training.recipe.precision)

    def loss(self, training: Training, batch: Batch) -> dict[str, Tensor]:
        count, split = len(batch.labels), self.robust.batches == "split"
        nat, adv = (slice((count + 1) // 2), slice(count // 2, None)) if split else (slice(None), slice(None))
        clean, attacked = batch.images[nat], self.adversarial(training, batch.images[adv], batch.labels[adv])
        with torch.no_grad():
            robust_logits = training.cache["adv"](attacked)
        if self.robust.batches == "separate":
            on_attacked, on_clean = training.model(attacked), training.model(clean)
        else:
            on_clean, on_attacked = training.model(torch.cat([clean, attacked])).chunk(2)
        loss_nat = self.divergence(training.cache["nat"][batch.indices[nat]], on_clean)
        loss_adv = self.divergence(robust_logits, on_attacked)
        weight = self.next_weight(training.memory, torch.stack([loss_nat, loss_adv]).detach())
        loss = weight * loss_nat + (1 - weight) * loss_adv
        return {"loss": loss, "loss_nat": loss_nat, "loss_adv": loss_adv, "weight_nat": weight}

    def adversarial(self, training: Training, images: Tensor, labels: Tensor) -> Tensor:
        student, (eps, step_size) = training.frozen, self.robust.attack.in_pixels()
        return ascend(
            lambda moved: cross_entropy(student(moved), labels, reduction="none"),
            images,
            eps=eps,
            step_size=step_size,
            steps=self.robust.attack.steps,
            start=images + self.start_noise * torch.randn_like(images),
        )

    def divergence(self, teacher: Tensor, student: Tensor) -> Tensor:
        """KL(teacher ‖ student) from logits, averaged over the batch."""
        total = divergence(teacher / self.temperature, student / self.temperature).mean()
        return total if self.over_classes == "sum" else total / student.shape[1]

    def next_weight(self, memory: dict[str, Tensor], losses: Tensor) -> Tensor:
        """The clean loss's weight, once it has moved for this batch's (clean, adversarial) losses."""
        losses = losses.clamp(min=1e-8)
        ratios = (losses / memory.setdefault("first_losses", losses)) ** self.beta
        weight = memory.get("weight_nat", losses.new_full((), 0.5))
        memory["weight_nat"] = weight + self.weight_rate * (ratios[0] / ratios.sum() - weight)
        return memory["weight_nat"]
