"""PGD with its budget in normalised units, as in code that attacks images after normalising them."""

from pydantic import PositiveFloat

from harness.engine.ascent import Distance
from harness.engine.normalize import IMAGENET_STD
from trainables.attacks.base import Attack
from trainables.attacks.pgd import PGD
from trainables.attacks.victim import Batch, Outcome, Victim


class NormalizedPGD(PGD):
    """`eps` and `step_size` count standard deviations of each channel: 0.2 is about 11.5/255."""

    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD

    @property
    def label(self) -> str:
        return f"PGD {self.eps:g}σ α={self.step_size:g}σ T={self.steps}"

    def in_pixels(self) -> tuple[Distance, Distance]:
        return tuple(self.eps * std for std in self.std), tuple(self.step_size * std for std in self.std)

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        """It scores the last iterate of `perturb`, since PGD's own search has one budget for all channels."""
        return Attack.run(self, victim, batch)
