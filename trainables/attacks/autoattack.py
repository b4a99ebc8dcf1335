"""The full AutoAttack (Croce and Hein 2020), run by its own library on the model as written."""

from importlib.util import find_spec
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.config import Pixels
from harness.errors import InputError
from harness.site import Site
from trainables.attacks.base import Attack
from trainables.attacks.victim import Network


class AutoAttack(Attack):
    """APGD-CE, APGD-T, FAB-T and Square in turn. APGD-T needs four classes, and is left out with fewer."""

    eps: Pixels
    steps: PositiveInt = 100
    targets: PositiveInt = 9
    """Wrong classes to aim at, as far as there are any."""
    queries: PositiveInt = 5000

    @property
    def passes(self) -> float:
        return self.steps * (1 + 2.5 * self.targets) + self.queries / 2

    def smoke(self) -> Self:
        return self.replace(steps=2, targets=1, queries=4)

    def check(self, site: Site) -> None:
        if find_spec("pyautoattack") is None:
            raise InputError("AutoAttack needs its library. Run `pip install pyautoattack`, or use APGD and Square.")

    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        self.check(Site())
        import pyautoattack

        with torch.no_grad():
            classes = network(images[:1]).shape[1]
        seed = int(torch.randint(2**31, (), generator=generator))
        suite = pyautoattack.AutoAttack(network, eps=self.eps, seed=seed, device=images.device)
        if classes < 4:
            suite.attacks_to_run.remove("apgd-t")
        suite.apgd_targeted.n_target_classes = suite.fab.n_target_classes = min(self.targets, classes - 1)
        suite.fab.n_iter, suite.square.n_queries = self.steps, self.queries
        suite.apgd.n_iter = suite.apgd_targeted.n_iter = self.steps
        for apgd in (suite.apgd, suite.apgd_targeted):  # It works its review windows out when it is made.
            apgd.n_iter_2, apgd.size_decr, apgd.n_iter_min = (max(int(s * self.steps), 1) for s in (0.22, 0.03, 0.06))
        return suite.run_standard_evaluation(images, labels, batch_size=len(images))[0]
