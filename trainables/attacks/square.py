"""The Square attack in an l-infinity ball (Andriushchenko et al. 2020): random search that reads only the logits."""

import math
from bisect import bisect_left
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness.config import Pixels, Share
from trainables.attacks.base import Attack
from trainables.attacks.search import Search, margin, where
from trainables.attacks.victim import Batch, Outcome, Victim

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000)
"""The queries, out of 5000, after which the square's area halves."""


class Square(Attack):
    """With the defaults, AutoAttack's Square. It takes no gradients, so hiding them does not stop it."""

    eps: Pixels
    queries: PositiveInt = 5000
    """Per image. The squares shrink on a schedule that is stretched to this number."""
    first_area: Share = 0.8
    """The share of the image that the first squares cover."""

    @property
    def passes(self) -> float:
        return self.queries / 2

    def smoke(self) -> Self:
        return self.replace(queries=min(self.queries, 4))

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        outcome = Outcome.of(batch.prediction)
        return outcome.retried(batch, lambda correct: self._attempt(victim, correct)) if self.eps else outcome

    def _attempt(self, victim: Victim, batch: Batch) -> Outcome:
        _, channels, height, width = batch.images.shape
        stripes = batch.noise("Square stripes", shape=(channels, 1, width)).sign()
        search = Search(victim, batch, (batch.images + self.eps * stripes).clamp(0, 1))
        alive = search.alive
        alive.draws = batch.noise("Square", shape=(self.queries, 2 + channels))[alive.rows]
        alive.best_x, alive.best_margin = alive.x, alive.x.new_full((len(search),), math.inf)
        for query in range(self.queries):
            search.query()
            if not len(search):
                break
            found = margin(alive.logits, alive.labels)
            better = found < alive.best_margin
            alive.best_x, alive.best_margin = (
                where(better, alive.x, alive.best_x),
                where(better, found, alive.best_margin),
            )
            area = self.first_area / 2 ** bisect_left(_HALVINGS, query * 5000 / self.queries)
            side = min(max(round(math.sqrt(area * height * width)), 1), height, width)
            draws = alive.draws[:, query]
            inside = _span(draws[:, 0], side, height)[:, None, :, None] & _span(draws[:, 1], side, width)[:, None, None]
            painted = (alive.images + self.eps * draws[:, 2:, None, None].sign()).clamp_(0, 1)
            alive.x = torch.where(inside, painted, alive.best_x)
        alive.x = alive.best_x
        return search.outcome()


def _span(draws: Tensor, side: int, length: int) -> Tensor:
    """N x length: which positions a square covers, placed by draws in [-1, 1]."""
    first = ((draws + 1) / 2 * (length - side + 1)).long().clamp(max=length - side)
    offsets = torch.arange(length, device=draws.device) - first[:, None]
    return (offsets >= 0) & (offsets < side)
