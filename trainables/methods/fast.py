"""Single-step adversarial training (Wong et al., 2020), which watches for its own collapse."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from harness.config import Pixels, Share
from trainables.attacks import FGSM, PGD
from trainables.evaluation import evaluate
from trainables.methods.base import Batch, Method, Training

_SOUND = "sound."


class FastTraining(Method):
    """One step from a random start.

    Such training can suddenly learn to defeat only single steps. After each epoch FGSM and PGD-10 attack some
    training images; if FGSM leaves far more standing, training stops and the previous epoch's weights are kept.
    """

    name = "Fast"

    eps: Pixels
    step: PositiveFloat = 1.25
    """The step size, as a multiple of eps."""
    probe_images: PositiveInt = 64
    collapse_gap: Share = 0.25
    """How far accuracy under FGSM may exceed that under PGD."""

    def passes(self) -> float:
        return 5.0

    def loss(self, training: Training, batch: Batch) -> Tensor:
        attack = PGD(eps=self.eps, step_size=min(self.step * self.eps, 1.0), steps=1, random_start=True)
        return cross_entropy(training.model(attack.perturb(training.frozen, batch.images, batch.labels)), batch.labels)

    def after_epoch(self, training: Training) -> dict[str, float] | None:
        probe = training.batch(torch.arange(min(self.probe_images, len(training.images))))
        attacks = [FGSM(eps=self.eps), PGD(eps=self.eps, step_size=self.eps / 4, steps=10, random_start=True)]
        single, iterated = (
            result.accuracy
            for result in evaluate(training.model, probe.images, probe.labels, attacks, device=training.device)
        )
        if single - iterated <= self.collapse_gap:
            training.memory |= {_SOUND + name: value.clone() for name, value in training.model.state_dict().items()}
            return {"fgsm_acc": 100 * single, "pgd_acc": 100 * iterated}
        sound = {name.removeprefix(_SOUND): value for name, value in training.memory.items() if name.startswith(_SOUND)}
        if sound:
            training.model.load_state_dict(sound)
        kept = "The epoch before it was kept." if sound else "There was no earlier epoch to keep."
        training.flags["collapsed"] = (
            f"Single-step training collapsed in epoch {training.epoch + 1}: {single:.0%} accuracy under FGSM, but "
            f"{iterated:.0%} under PGD. {kept}"
        )
        return None
