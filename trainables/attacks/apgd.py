"""Auto-PGD in an l-infinity ball (Croce and Hein 2020): PGD with momentum that chooses its own step sizes."""

import math
from functools import partial
from types import SimpleNamespace
from typing import Literal, Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.config import Pixels
from harness.engine.ascent import project, signed_step
from trainables.attacks.base import Attack, in_255ths
from trainables.attacks.pgd import cross_entropy
from trainables.attacks.search import Search, where
from trainables.attacks.victim import Batch, Outcome, Victim


def targeted_dlr(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """The difference-of-logits ratio, which scaling the logits does not change.

    Its denominator needs four classes. With fewer this is the plain difference, whose gradient keeps its sign too.
    """
    lead = (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]
    if logits.shape[1] < 4:
        return lead
    top = logits.topk(4).values
    return lead / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def review_windows(steps: int) -> dict[int, int]:
    """The steps after which step sizes are reviewed, each with the length of the window that it ends."""
    window, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    windows, end = {}, window
    while end < steps:
        windows[end] = window
        window = max(window - shrink, shortest)
        end += window
    return windows


class APGD(Attack):
    """With the defaults, AutoAttack's APGD-CE. With `loss="targeted_dlr"`, its APGD-T."""

    eps: Pixels
    steps: PositiveInt = 100
    loss: Literal["ce", "targeted_dlr"] = "ce"
    targets: PositiveInt = 9
    """For `targeted_dlr`: how many of each image's likeliest wrong classes to aim at, as far as there are any."""
    restarts: PositiveInt = 1
    """Random starts per image and target."""

    @property
    def label(self) -> str:
        return f"APGD-{'CE' if self.loss == 'ce' else 'T'} {in_255ths(self.eps)}"

    @property
    def passes(self) -> float:
        return self.steps * self.restarts * (1 if self.loss == "ce" else self.targets)

    def smoke(self) -> Self:
        return self.replace(steps=math.ceil(self.steps / 25), targets=1, restarts=1)

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        outcome = Outcome.of(batch.prediction)
        ranks = [None] if self.loss == "ce" else range(min(self.targets, batch.logits.shape[1] - 1))
        for rank in ranks if self.eps else ():
            for restart in range(self.restarts):
                outcome = outcome.retried(batch, partial(self._attempt, victim, rank, restart))
        return outcome

    def _attempt(self, victim: Victim, rank: int | None, restart: int, batch: Batch) -> Outcome:
        start = project(batch.images + self.eps * batch.noise("APGD", rank, restart), batch.images, self.eps)
        search = Search(victim, batch, start)
        alive = search.alive
        if rank is None:
            differentiate = partial(search.differentiate, cross_entropy, "labels")
        else:
            wrong = batch.logits.scatter(1, batch.labels[:, None], -math.inf)
            alive.targets = wrong.argsort(dim=1, descending=True, stable=True)[alive.rows, rank]
            differentiate = partial(search.differentiate, targeted_dlr, "labels", "targets")
        differentiate()
        _begin(alive, self.eps)
        windows = review_windows(self.steps)
        for step in range(1, self.steps + 1):
            if not len(search):
                break
            ahead = signed_step(alive.x, alive.gradient, alive.images, self.eps, alive.step_size)
            if step > 1:
                ahead = project(
                    alive.x + 0.75 * (ahead - alive.x) + 0.25 * (alive.x - alive.last_x), alive.images, self.eps
                )
            alive.last_x, alive.last_loss, alive.x = alive.x, alive.loss, ahead
            if step < self.steps:
                differentiate()
                _note_progress(alive)
            if step in windows:
                _review(alive, windows[step])
        return search.outcome()


def _begin(alive: SimpleNamespace, eps: float) -> None:
    alive.best_x, alive.best_gradient, alive.best_loss = alive.x, alive.gradient, alive.loss
    alive.step_size = torch.full_like(alive.loss, 2 * eps)
    alive.rises, alive.reviewed_loss = torch.zeros_like(alive.loss), alive.loss
    alive.halved = torch.ones_like(alive.loss, dtype=torch.bool)


def _note_progress(alive: SimpleNamespace) -> None:
    alive.rises = alive.rises + (alive.loss > alive.last_loss)
    better = alive.loss > alive.best_loss
    alive.best_x = where(better, alive.x, alive.best_x)
    alive.best_gradient = where(better, alive.gradient, alive.best_gradient)
    alive.best_loss = where(better, alive.loss, alive.best_loss)


def _review(alive: SimpleNamespace, window: int) -> None:
    """Halve the step and go back to the best point, if the loss oscillates or the best has stalled."""
    stalled = ~alive.halved & (alive.best_loss <= alive.reviewed_loss)
    alive.halved = (alive.rises <= 0.75 * window) | stalled
    alive.step_size = where(alive.halved, alive.step_size / 2, alive.step_size)
    alive.x = where(alive.halved, alive.best_x, alive.x)
    alive.gradient = where(alive.halved, alive.best_gradient, alive.gradient)
    alive.rises, alive.reviewed_loss = torch.zeros_like(alive.rises), alive.best_loss
