"""The base of every attack on a classifier. It enforces the range and the budget, and judges success."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from harness.config import Config
from harness.engine.ascent import project
from harness.errors import InputError
from trainables.attacks.victim import Batch, Network, Outcome, Victim

if TYPE_CHECKING:
    from harness.graph.context import Context


@runtime_checkable
class Runnable(Protocol):
    """What `evaluate` accepts: an Attack, or whatever its `prepared` returned. It may also have an int `target`."""

    def run(self, victim: Victim, batch: Batch) -> Outcome: ...


def in_255ths(distance: float) -> str:
    """A distance as people write it: "8/255", or "0.004" if it is no neat fraction."""
    levels = distance * 255
    return (
        f"{levels:g}/255"
        if abs(levels * 4 - round(levels * 4)) < 1e-6 and round(distance, 3) != distance
        else f"{distance:g}"
    )


class Attack(Config):
    """An attack on a classifier. Your own defines `perturb`, and an `eps` field if it has an l-infinity budget.

    Attacks that need more, such as image ids or an early exit, define `run` instead.
    """

    @property
    def label(self) -> str:
        """Its name for people, such as "PGD 8/255"."""
        eps = getattr(self, "eps", None)
        return type(self).__name__ + (f" {in_255ths(eps)}" if isinstance(eps, int | float) else "")

    @property
    def passes(self) -> float:
        """Rough forward and backward passes per image, for cost estimates."""
        return float(getattr(self, "steps", 1))

    def prepared(self, context: "Context") -> Runnable:
        """What to hand to `evaluate`, once any results of parent jobs are loaded."""
        return self

    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        """Perturbed copies of `images` (float32 NCHW in [0, 1]). Draw random numbers from `generator`, on the CPU."""
        raise InputError(f"{type(self).__name__} must define perturb(self, network, images, labels, generator).")

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        """Attack a batch. An image is broken if it is misclassified clean or perturbed."""

        def attempt(correct: Batch) -> Outcome:
            parts = torch.arange(len(correct)).split(victim.batch_size)
            return Outcome.of(torch.cat([victim.predict(self._within_rules(victim, correct.take(p))) for p in parts]))

        outcome = Outcome.of(batch.prediction)
        return outcome if getattr(self, "eps", None) == 0 else outcome.retried(batch, attempt)

    @classmethod
    def run_together(cls, attacks: Sequence[Self], victim: Victim, batch: Batch) -> list[Outcome]:
        """What `run` gives for each of several attacks of this class. Override it to share work between them."""
        return [attack.run(victim, batch) for attack in attacks]

    def _within_rules(self, victim: Victim, batch: Batch) -> Tensor:
        generator = batch.generator(type(self).__name__, batch.ids)
        # Draws from the global generator repeat too, and leave the caller's stream alone.
        with torch.random.fork_rng([batch.images.device] if batch.images.is_cuda else []), torch.enable_grad():
            torch.default_generator.manual_seed(generator.initial_seed() // 2)
            if batch.images.is_cuda:
                torch.cuda.default_generators[batch.images.get_device()].manual_seed(generator.initial_seed() // 2)
            moved = self.perturb(victim.model, batch.images.clone(), batch.labels.clone(), generator)
        if not isinstance(moved, Tensor) or moved.shape != batch.images.shape:
            found = f"shape {tuple(moved.shape)}" if isinstance(moved, Tensor) else type(moved).__name__
            raise InputError(
                f"{type(self).__name__}.perturb must return images of shape {tuple(batch.images.shape)}, found {found}."
            )
        moved = moved.detach().to(batch.images)
        if not moved.isfinite().all():
            raise InputError(f"{type(self).__name__}.perturb returned NaN or infinite pixels. Check its divisions.")
        eps = getattr(self, "eps", None)
        return moved.clamp(0, 1) if eps is None else project(moved, batch.images, eps)


class Clean(Attack):
    """No attack: the predictions for the clean images."""

    @property
    def passes(self) -> float:
        return 0.5

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        return Outcome.of(batch.prediction)
