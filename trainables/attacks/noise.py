"""Uniform noise: the baseline that any working attack must beat."""

from harness.config import Pixels
from harness.engine.ascent import project
from trainables.attacks.base import Attack
from trainables.attacks.victim import Batch, Outcome, Victim


class Noise(Attack):
    """One uniform draw from the l-infinity ball around each image."""

    eps: Pixels

    @property
    def passes(self) -> float:
        return 0.5

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        def attempt(correct: Batch) -> Outcome:
            noisy = project(correct.images + self.eps * correct.noise("Noise"), correct.images, self.eps)
            return Outcome.of(victim.predict(noisy))

        outcome = Outcome.of(batch.prediction)
        return outcome.retried(batch, attempt) if self.eps else outcome
