"""MTFM: match the pooled features of a standard and a robust teacher that were trained on another dataset."""

from typing import TYPE_CHECKING, Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy

from harness.data import Data
from trainables.attacks import PGD
from trainables.methods.base import Batch, Training
from trainables.methods.teachers import Taught
from trainables.models import Classifier

if TYPE_CHECKING:
    from trainables.jobs.train import ModelJob, Train

TEACHERS = ("nat", "adv")


class MTFM(Taught):
    """0.2·CE + λ_nat·L_nat + λ_adv·L_adv, where L = 1 - cos(student, teacher) after a projection head each."""

    source: Data
    teacher: Classifier | None = None
    """By default, the student's architecture."""
    ce_weight: NonNegativeFloat = 0.2
    first_weight: NonNegativeFloat = 0.4
    """Each λ at the first update."""
    weight_scale: NonNegativeFloat = 1.0
    """What the two λ add up to afterwards. Eq. 17 of the paper gives 1, and its starting values suggest 0.8."""
    detach_weights: bool = True
    """Differentiating the λ pushes the student away from a teacher whose loss is under 0.41 of the other's."""
    projection: PositiveInt = 512
    """The width of the heads' outputs."""
    train_teacher_heads: bool = False
    """Then all heads can agree on one constant vector. The curve `cos_others` nears 1 when they do."""
    attack: PGD | None = None
    """Show the student attacked images. The teachers always see clean ones."""

    def parents(self, job: "Train") -> "dict[str, ModelJob]":
        return self.two_teachers(job, self.source, self.teacher)

    def validate_job(self, job: "Train") -> None:
        self.check_features(job.model, job.data.size, job.data.size)
        self.check_features(self.teacher or job.model, self.source.size, job.data.size)

    def passes(self) -> float:
        return 3.0 + (2 * self.attack.steps if self.attack else 0)

    def start(self, training: Training) -> None:
        networks: dict[str, Any] = {**training.teachers, "student": training.model.eval()}
        with torch.no_grad():
            width = networks["student"].features(training.images[torch.arange(1)]).shape[1]
        training.extras["student"] = nn.Linear(width, self.projection)
        for name in TEACHERS:
            features = training.cache[name] = training.images.map(networks[name].features)
            head = training.extras[name] = nn.Linear(features.shape[1], self.projection, bias=False)
            nn.init.orthogonal_(head.weight).requires_grad_(self.train_teacher_heads)

    def loss(self, training: Training, batch: Batch) -> dict[str, Tensor]:
        network: Any = training.model
        images = self.attack.perturb(training.frozen, batch.images, batch.labels) if self.attack else batch.images
        maps = network.attention(network.maps(images))
        ce = cross_entropy(network.body.forward_head(maps), batch.labels)
        student = training.extras["student"](network.body.forward_head(maps, pre_logits=True)).float()
        teachers = torch.stack(
            [training.extras[name](training.cache[name][batch.indices]) for name in TEACHERS]
        ).float()
        losses = 1 - cosine_similarity(student, teachers, dim=-1).mean(1)
        weights = self.weights(losses, training.step)
        return {
            "loss": self.ce_weight * ce + (weights * losses).sum(),
            "ce": ce,
            "loss_nat": losses[0],
            "loss_adv": losses[1],
            "weight_nat": weights[0],
            "cos_others": cosine_similarity(student.detach(), teachers.detach().roll(1, 1), dim=-1).mean(),
        }

    def weights(self, losses: Tensor, step: int) -> Tensor:
        """Eq. 17: each teacher's share of the two losses."""
        if step == 0:
            return torch.full_like(losses, self.first_weight)
        shares = self.weight_scale * losses / (losses.sum() + 1e-6)
        return shares.detach() if self.detach_weights else shares
