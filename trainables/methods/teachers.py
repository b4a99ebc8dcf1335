"""What the methods that learn from other models share: how those models are trained."""

from typing import TYPE_CHECKING

import torch

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.errors import InputError
from trainables.attacks import PGD
from trainables.methods.base import Method
from trainables.methods.pgd import PGDTraining
from trainables.methods.standard import Standard
from trainables.models import Classifier, Network
from trainables.models.classifier import RESNETS

if TYPE_CHECKING:
    from trainables.jobs.train import ModelJob, Train

PAPER_PGD = PGDTraining(attack=PGD(eps=0.2, step_size=0.05, steps=10, random_start=True), batches="joined")
"""The reading of the MTFM paper's adversarial training that behaves most like its tables."""


class Taught(Method):
    """A method whose parents are trained like the job itself, but for their data, network and method."""

    robust: Method = PAPER_PGD
    """How the robust parent is trained."""
    parent_recipe: Recipe | None = None
    """By default, the job's own."""

    def parent(self, job: "Train", data: Data, model: Classifier, method: Method) -> "ModelJob":
        return job.replace(data=data, model=model, method=method, recipe=self.parent_recipe or job.recipe, replica=0)

    def two_teachers(self, job: "Train", data: Data, model: Classifier | None) -> "dict[str, ModelJob]":
        methods = {"nat": Standard(), "adv": self.robust}
        return {name: self.parent(job, data, model or job.model, method) for name, method in methods.items()}

    def check_features(self, model: Classifier, trained_at: int, used_at: int) -> None:
        """Raise InputError unless a network trained at one image size gives pooled features at another."""
        if model.from_timm and (trained_at == used_at or model.arch in RESNETS):
            return
        network = model.build(2, trained_at)
        if not isinstance(network, Network):
            raise InputError(
                f"{self.label} must tell {model.label}'s features from its classifier layer. "
                "Use a timm architecture, or return a trainables.models.Network from `build`."
            )
        try:
            with torch.no_grad():
                network.eval().features(torch.zeros(2, 3, used_at, used_at))
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{self.label} would train {model.label} on {trained_at} px images, and then it fails on {used_at} px "
                f"ones: {error} Give the source and the target data the same size."
            ) from None
