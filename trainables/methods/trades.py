"""TRADES (Zhang et al., 2019): fit the clean labels, and keep predictions steady within the ball."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from harness.engine.ascent import ascend
from trainables.attacks import PGD
from trainables.methods.base import Batch, Method, Training


def divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax reference ‖ softmax logits) for each image."""
    logs = logits.float().log_softmax(1), reference.float().log_softmax(1)
    return kl_div(*logs, reduction="none", log_target=True).sum(1)


class TRADES(Method):
    """CE(f(x), y) + β·KL(f(x) ‖ f(x')), where x' maximises that KL."""

    attack: PGD
    """Gives eps, step size and steps. The start is the image plus faint noise, as the KL is flat at the image."""
    beta: NonNegativeFloat = 6.0

    def passes(self) -> float:
        return 7 + 2.0 * self.attack.steps

    def loss(self, training: Training, batch: Batch) -> dict[str, Tensor]:
        frozen, images, attack = training.frozen, batch.images, self.attack
        with torch.no_grad():
            reference = frozen(images)
        # Half precision can round the start's noise away. Equal logits would give no gradient, and so no attack.
        reference = reference + 1e-5 * torch.randn_like(reference)
        eps, step_size = attack.in_pixels()
        attacked = ascend(
            lambda moved: divergence(reference, frozen(moved)),
            images,
            eps=eps,
            step_size=step_size,
            steps=attack.steps,
            start=images + 0.001 * torch.randn_like(images),
        )
        logits = training.model(images)
        natural, robust = cross_entropy(logits, batch.labels), divergence(logits, training.model(attacked)).mean()
        return {"loss": natural + self.beta * robust, "natural": natural, "robust": robust}
