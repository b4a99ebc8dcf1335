"""The bookkeeping of an iterative attack: who is broken, and dropping them from the batch."""

import copy
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Self

import torch
from torch import Tensor

from harness.engine.ascent import is_dead
from trainables.attacks.victim import Batch, Outcome, Victim

_CONFIRM_EVERY = 4
"""Steps between confirmations, each of which waits for the device."""
_NEAR_MISS = 4
"""In half precision, a margin that rounding alone may have saved, in units of the largest logit's last place."""
_WORTH_A_PASS = 4
"""Suspects that are worth confirming at once on a CPU, where counting them costs nothing."""


def where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """Per image, its row of `these` if it is chosen and of `others` if not."""
    return torch.where(chosen.view(-1, *[1] * (these.ndim - 1)), these, others)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the true class leads the best other."""
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -math.inf).amax(1)


class Search:
    """The images that an attack is still working on.

    The fast network only nominates an iterate as a suspect. The user's model confirms it, and then the image leaves.
    `alive` holds `images`, `labels`, the iterate `x` and any other tensor that the attack puts there, with one row
    per remaining image. Replace those tensors and never write into them: forks share them.
    """

    def __init__(self, victim: Victim, batch: Batch, start: Tensor, *, early_exit: bool = True) -> None:
        self._victim, self._early_exit = victim, early_exit
        self._prediction = batch.prediction
        self._dead = self._near = torch.zeros_like(batch.labels, dtype=torch.bool)
        self._looks, self._collapsing = 0, False
        rows = torch.arange(len(batch), device=batch.labels.device)
        self.alive = SimpleNamespace(rows=rows, images=batch.images, labels=batch.labels, x=start)
        self._clear_suspects()
        if early_exit:
            self._keep(self._prediction == batch.labels)

    def __len__(self) -> int:
        return len(self.alive.rows)

    def fork(self) -> Self:
        """A search that goes on from here without affecting this one."""
        other = copy.copy(self)
        other.alive = copy.copy(self.alive)
        return other

    def differentiate(self, loss: Callable[..., Tensor], *given: str) -> None:
        """Set `alive.loss` and `alive.gradient` at `alive.x`. The loss gets logits and the named parts of `alive`."""
        alive, before = self.alive, len(self)
        if self._early_exit and (self._looks == 1 or self._collapsing):
            self._judge_all()  # Most images are about to leave, so their gradients would be wasted.
        if len(self):
            logits, alive.loss, alive.gradient = self._victim.gradient(
                loss, alive.x, *(getattr(alive, name) for name in given)
            )
            self._dead = self._marked(self._dead, is_dead(alive.gradient))
            self._nominate(logits)
        self._collapsing = 2 * len(self) < before

    def query(self) -> None:
        """Set `alive.logits` at `alive.x`, with no gradient."""
        self.alive.logits = self._victim.query(self.alive.x)
        self._nominate(self.alive.logits)

    def outcome(self) -> Outcome:
        """The result of stopping here. The user's model always judges the last iterate."""
        ended = self.fork()
        ended._judge_all()
        return Outcome(ended._prediction, ended._dead, ended._near)

    def _nominate(self, logits: Tensor) -> None:
        self._looks += 1
        if not self._early_exit:
            return
        alive = self.alive
        self._note_near_misses(logits)
        alive.suspect = where(alive.suspected, alive.suspect, alive.x)
        alive.suspected = alive.suspected | (logits.argmax(1) != alive.labels)
        if self._looks % _CONFIRM_EVERY == 0 or (logits.is_cpu and alive.suspected.sum() >= _WORTH_A_PASS):
            self._confirm()

    def _note_near_misses(self, logits: Tensor) -> None:
        if self._victim.dtype != torch.float32 and hasattr(self.alive, "gradient"):  # Queries are in float32.
            doubt = _NEAR_MISS * torch.finfo(self._victim.dtype).eps * logits.abs().amax(1)
            self._near = self._marked(self._near, margin(logits, self.alive.labels) <= doubt)

    def _marked(self, flags: Tensor, now: Tensor) -> Tensor:
        return flags.index_put((self.alive.rows,), flags[self.alive.rows] | now)

    def _confirm(self) -> None:
        alive = self.alive
        suspects = alive.suspected.nonzero()[:, 0]
        if len(suspects):
            self._record(alive.labels.index_put((suspects,), self._victim.predict(alive.suspect[suspects])))
            self._clear_suspects()

    def _judge_all(self) -> None:
        self._confirm()
        if len(self):
            logits = self._victim.logits(self.alive.x)
            self._note_near_misses(logits)
            self._record(logits.argmax(1))

    def _record(self, prediction: Tensor) -> None:
        self._prediction = self._prediction.index_put((self.alive.rows,), prediction)
        self._keep(prediction == self.alive.labels)

    def _clear_suspects(self) -> None:
        self.alive.suspect, self.alive.suspected = self.alive.x, torch.zeros_like(self.alive.labels, dtype=torch.bool)

    def _keep(self, wanted: Tensor) -> None:
        rows = wanted.nonzero()[:, 0]
        if len(rows) < len(self):
            vars(self.alive).update({name: tensor[rows] for name, tensor in vars(self.alive).items()})
