"""PGD with its budget in normalised units, as in code that attacks images after normalising them."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from harness.engine.ascent import Distance, ascend
from harness.engine.normalize import IMAGENET_STD
from trainables.attacks.pgd import PGD, cross_entropy
from trainables.attacks.victim import Network


class NormalizedPGD(PGD):
    """`eps` and `step_size` count standard deviations of each channel: 0.2 is about 11.5/255."""

    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD

    @property
    def label(self) -> str:
        return f"PGD {self.eps:g}σ α={self.step_size:g}σ T={self.steps}"

    def perturb(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        generator: torch.Generator | None = None,
        steps: int | Tensor | None = None,
    ) -> Tensor:
        eps, step_size = in_pixels(self)
        return ascend(
            lambda moved: cross_entropy(network(moved), labels),
            images,
            eps=eps,
            step_size=step_size,
            steps=self.steps if steps is None else steps,
            random_start=self.random_start,
            generator=generator,
        )


def in_pixels(attack: PGD) -> tuple[Distance, Distance]:
    """An attack's eps and step size, in [0, 1] units."""
    if not isinstance(attack, NormalizedPGD):
        return attack.eps, attack.step_size
    return tuple(attack.eps * std for std in attack.std), tuple(attack.step_size * std for std in attack.std)
