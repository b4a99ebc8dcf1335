"""PGD in an l-infinity ball (Madry et al. 2018), and its one-step case, FGSM (Goodfellow et al. 2015)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional as F

from harness.config import Pixels
from harness.engine.ascent import Distance, ascend, project, signed_step
from trainables.attacks.base import Attack, in_255ths
from trainables.attacks.search import Search
from trainables.attacks.victim import Batch, Network, Outcome, Victim

cross_entropy = partial(F.cross_entropy, reduction="none")


class PGD(Attack):
    """Untargeted PGD on the cross-entropy."""

    eps: Pixels
    """The largest change to any value."""
    step_size: Pixels
    steps: PositiveInt
    random_start: bool = False
    """Start from a uniform draw in the ball."""
    restarts: PositiveInt = 1
    """Random starts per image in evaluation. An image must survive them all."""
    score: Literal["any", "last"] = "any"
    """`any`: an image is broken if it is misclassified clean or at any step. `last`: only the last iterate counts."""

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if self.restarts > 1 and not self.random_start:
            raise ValueError(f"restarts={self.restarts} would repeat one run. Set random_start=True.")
        if type(self).perturb is not PGD.perturb and (self.restarts, self.score) != (1, "any"):
            raise ValueError("`restarts` and `score` apply only to PGD's own steps. Leave them out of this subclass.")
        return self

    @property
    def label(self) -> str:
        extras = [f"α={in_255ths(self.step_size)}", f"T={self.steps}"]
        if self.random_start:
            extras.append("random start" if self.restarts == 1 else f"{self.restarts} random starts")
        if self.score == "last":
            extras.append("last iterate")
        return " ".join([super().label, *extras])

    @property
    def passes(self) -> float:
        return self.steps * self.restarts

    def smoke(self) -> Self:
        return self.replace(steps=math.ceil(self.steps / 10))

    def in_pixels(self) -> tuple[Distance, Distance]:
        """`eps` and `step_size` in [0, 1] units, for methods that climb a loss of their own."""
        return self.eps, self.step_size

    def perturb(
        self,
        network: Network,
        images: Tensor,
        labels: Tensor,
        generator: torch.Generator | None = None,
        steps: int | Tensor | None = None,
    ) -> Tensor:
        """The last iterate, for training. `network` is a FrozenCopy or in eval mode; `steps` may be one per image."""
        eps, step_size = self.in_pixels()
        return ascend(
            lambda moved: cross_entropy(network(moved), labels),
            images,
            eps=eps,
            step_size=step_size,
            steps=self.steps if steps is None else steps,
            random_start=self.random_start,
            generator=generator,
        )

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        if type(self).perturb is not PGD.perturb:  # A user's subclass, whose steps are not these.
            return super().run(victim, batch)
        return PGD.run_together([self], victim, batch)[0]

    @classmethod
    def run_together(cls, attacks: "Sequence[PGD]", victim: Victim, batch: Batch) -> list[Outcome]:
        if cls is not PGD:
            return [attack.run(victim, batch) for attack in attacks]
        same_start = defaultdict(list)
        outcomes = {}
        for attack in attacks:
            if attack.eps == 0:
                outcomes[attack] = Outcome.of(batch.prediction)
            else:
                same_start[attack.score, attack.random_start and attack.eps].append(attack)
        for group in same_start.values():
            for attack, outcome in _follow(group, victim, batch).items():
                for restart in range(1, attack.restarts):
                    outcome = outcome.retried(batch, partial(attack._restart, restart, victim))
                outcomes[attack] = outcome
        return [outcomes[attack] for attack in attacks]

    def _restart(self, restart: int, victim: Victim, batch: Batch) -> Outcome:
        return _follow([self], victim, batch, restart)[self]

    def _path(self, step: int) -> tuple[float, float | None]:
        """What decides the iterate after `step` steps: the budget does not until the steps can reach it."""
        out_of_reach = (self.step_size + 1e-6) * step < self.eps  # With room for float32 rounding.
        return self.step_size, None if out_of_reach else self.eps


def _follow(attacks: list[PGD], victim: Victim, batch: Batch, restart: int = 0) -> dict[PGD, Outcome]:
    """Walk the tree of trajectories of attacks that start at one point, taking each shared gradient once.

    Every attack sees the very passes that it would see alone, so its result does not depend on the others.
    """
    first, start = attacks[0], batch.images
    if first.random_start:
        start = project(start + first.eps * batch.noise("PGD", restart), start, first.eps)
    outcomes: dict[PGD, Outcome] = {}
    branches = [(attacks, Search(victim, batch, start, early_exit=first.score == "any"), 0)]
    while branches:
        group, search, step = branches.pop()
        if step and len(search):
            search = search.fork()
            alive = search.alive
            alive.x = signed_step(alive.x, alive.gradient, alive.images, group[0].eps, group[0].step_size)
        if ended := [attack for attack in group if attack.steps == step or not len(search)]:
            outcomes |= dict.fromkeys(ended, search.outcome())
        paths = defaultdict(list)
        for attack in group:
            if attack not in outcomes:
                paths[attack._path(step + 1)].append(attack)
        if paths:
            search.differentiate(cross_entropy, "labels")
            branches += [(members, search, step + 1) for members in paths.values()]
    return outcomes


class FGSM(Attack):
    """One step of size eps from the clean image."""

    eps: Pixels

    def _as_pgd(self) -> PGD:
        return PGD(eps=self.eps, step_size=self.eps, steps=1)

    def perturb(
        self, network: Network, images: Tensor, labels: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        return self._as_pgd().perturb(network, images, labels)

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        if type(self).perturb is not FGSM.perturb:
            return super().run(victim, batch)
        return self._as_pgd().run(victim, batch)
