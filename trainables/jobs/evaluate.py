"""The job that attacks a stored classifier, and records the outcome for every image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator

from harness.config import Config, Precision, digest
from harness.data import Dataset
from harness.data.selection import Selection
from harness.engine.device import compute_dtype
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.flags import seen_in_training
from harness.results.layout import CLEAN
from harness.results.metrics import CLASSIFICATION
from harness.results.records import NO_TARGET, classification_records
from harness.site import Site
from trainables.attacks import Attack, Clean
from trainables.evaluation import AttackResult, evaluate
from trainables.flags import find_flags, linf_eps
from trainables.jobs.patch import check_patches
from trainables.jobs.train import ModelJob, require_images

if TYPE_CHECKING:
    from harness.graph.context import Context

STILL_STANDING = 0.3
"""The share of attack steps that run before their images break, for estimates."""


class Evaluate(Job):
    """Score a model on clean images and under each attack. The attacks share one loaded model, and their work."""

    model: ModelJob
    attacks: tuple[Attack, ...] = ()
    then: tuple[Attack, ...] = ()
    """Costly attacks to run afterwards, in order, each only on the images that every attack so far within its eps
    has left standing. Their scores are therefore cumulative."""
    split: Literal["test", "val", "val+test"] = "test"
    """`val+test` overlaps the data that choices are made on."""
    limit: PositiveInt | None = None
    """Score at most this many images, drawn evenly from the classes, the same ones for every model."""
    precision: Precision = "fast"

    @model_validator(mode="after")
    def _attacks_differ(self) -> Self:
        if len({attack.key for attack in (*self.attacks, *self.then)}) < len({*self.attacks}) + len({*self.then}):
            raise ValueError(
                "two attacks would share their records: they differ only in a path or in weights, or one is in both "
                "`attacks` and `then`. Give each its own Evaluate job."
            )
        return self

    def smoke(self) -> Self:
        return self.replace(limit=self.limit and min(self.limit, 8))

    def tags(self) -> dict[str, str]:
        kinds = ", ".join(dict.fromkeys(type(attack).__name__ for attack in (*self.attacks, *self.then)))
        return {**self.model.tags(), "attack": self.attacks[0].label if len(self.attacks) == 1 else kinds or CLEAN}

    def caveats(self, site: Site) -> tuple[str, ...]:
        return () if self.split == "test" else ("Scored on validation images, on which choices are also made.",)

    def cost(self) -> float:
        training = self.model.training
        images = sum(training.data.expected_images(name) for name in self.split.split("+"))
        passes = 1 + 2 * STILL_STANDING * sum(attack.passes for attack in (*self.attacks, *self.then))
        return min(images, self.limit or images) * passes * training.model.gflop(training.data.size)

    def memory(self) -> float:
        return self.model.training.memory()

    def check(self, site: Site) -> None:
        for split in self.split.split("+"):
            require_images(self.model.training.data, split, site)
        check_patches((*self.attacks, *self.then), self.model, site)

    def check_score(self, metric: str, attacks: tuple[Config, ...]) -> None:
        if metric not in CLASSIFICATION:
            raise unknown("metric", metric, CLASSIFICATION)
        if not attacks and metric in ("adv_acc", "ata", "asr", "acc_drop"):
            raise InputError(f"{metric} needs an attack, as in Score(job, {metric!r}, (attack,)).")
        for attack in attacks:
            if attack not in (*self.attacks, *self.then):
                raise InputError(f"A cell scores {attack!r}, which its Evaluate job does not run. Add it to `attacks`.")

    def chosen(self, dataset: Dataset) -> tuple[Selection, np.ndarray, list[str]]:
        """The images to score, with their labels and ids."""
        splits = [dataset.split(name) for name in self.split.split("+")]
        images = Selection([split.images for split in splits])
        labels, ids = np.concatenate([split.labels for split in splits]), [i for split in splits for i in split.ids]
        if self.limit is None or self.limit >= len(ids):
            return images, labels, ids
        keep = stratified(labels, ids, self.limit)
        return images.take(keep), labels[keep], [ids[at] for at in keep]

    def run(self, context: "Context") -> None:
        dataset, network = self.model.training.data.load(context.site), self.model.load(context)
        images, labels, ids = self.chosen(dataset)

        def attacked(attacks: Sequence[Attack], rows: np.ndarray | None = None) -> list[AttackResult]:
            return evaluate(
                network,
                images if rows is None else images.take(rows),
                labels if rows is None else labels[rows],
                [attack.prepared(context) for attack in attacks],
                precision=self.precision,
                seed=context.seed,
                device=context.device,
                ids=ids if rows is None else [ids[row] for row in rows],
            )

        clean, *found = attacked([Clean(), *self.attacks])
        results = dict(zip(self.attacks, found, strict=True))
        for attack in self.then:
            within = [result for earlier, result in results.items() if _no_stronger(earlier, attack)]
            results[attack] = _followed_up([clean, *within], partial(attacked, [attack]))
        outcomes: dict[str, dict[str, Any]] = {
            key: {
                "prediction": result.prediction,
                "dead_gradient": result.dead_gradient,
                "target": NO_TARGET if result.target is None else result.target,
            }
            for key, result in [(CLEAN, clean), *((attack.key, result) for attack, result in results.items())]
        }
        context.dtype = compute_dtype(context.device, self.precision)
        context.attacks |= {attack.key: attack.label for attack in results}
        context.save_table(classification_records(dataset.classes, ids, labels, outcomes))
        content = {i: d for split in (dataset.val, dataset.test) for i, d in zip(split.ids, split.digests, strict=True)}
        context.flags += find_flags(labels, clean, results)
        context.flags += seen_in_training(self.model.trained_on(context), [content[image] for image in ids])


def _no_stronger(earlier: Attack, attack: Attack) -> bool:
    """Whether what `earlier` breaks also counts as broken within the budget of `attack`."""
    first, second = linf_eps(earlier), linf_eps(attack)
    return first is not None and second is not None and first <= second


def _followed_up(earlier: list[AttackResult], attack: Callable[[np.ndarray], list[AttackResult]]) -> AttackResult:
    """The worst case of the earlier results and of one more attack, which runs only on the images still standing."""
    prediction, correct = earlier[0].prediction.clone(), earlier[0].correct.clone()
    for result in earlier[1:]:
        prediction, correct = torch.where(correct, result.prediction, prediction), correct & result.correct
    dead, standing = torch.zeros_like(correct), correct.nonzero()[:, 0]
    if len(standing):
        (last,) = attack(standing.numpy())
        prediction[standing], correct[standing], dead[standing] = last.prediction, last.correct, last.dead_gradient
    return replace(earlier[0], prediction=prediction, correct=correct, dead_gradient=dead)


def stratified(labels: np.ndarray, ids: list[str], count: int) -> np.ndarray:
    """The positions of `count` images, with the classes in proportion. They depend only on the ids."""
    place = np.empty(len(ids))
    for label in np.unique(labels):
        members = sorted(np.flatnonzero(labels == label), key=lambda at: digest(ids[at]))
        place[members] = (np.arange(len(members)) + 0.5) / len(members)
    return np.sort(np.argsort(place, kind="stable")[:count])
