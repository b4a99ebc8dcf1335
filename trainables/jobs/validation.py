"""Scores on validation images, for jobs that choose something."""

from collections.abc import Sequence

from numpy.typing import ArrayLike
from torch import nn

from harness.data import Dataset
from harness.results.layout import CLEAN
from harness.results.metrics import headline
from harness.results.records import NO_TARGET, classification_records
from trainables.attacks.base import Clean, Runnable
from trainables.evaluation import evaluate


def validation_scores(
    network: nn.Module, dataset: Dataset, attacks: Sequence[Runnable], seed: int
) -> tuple[float, list[dict[str, float]]]:
    """Clean accuracy, and each attack's `ata`, `asr` and other headline metrics, in percent."""
    val, keys = dataset.val, [CLEAN, *map(str, range(len(attacks)))]
    results = evaluate(network, val.images, val.labels, [Clean(), *attacks], seed=seed, ids=val.ids)
    outcomes: dict[str, dict[str, ArrayLike]] = {
        key: {"prediction": result.prediction, "target": NO_TARGET if result.target is None else result.target}
        for key, result in zip(keys, results, strict=True)
    }
    scores = headline(classification_records(dataset.classes, val.ids, val.labels, outcomes))
    return scores[CLEAN]["clean_acc"], [scores[key] for key in keys[1:]]
