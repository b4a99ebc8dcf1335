"""The usual leaderboard: methods down the side, clean accuracy and attacks across the top."""

from collections.abc import Mapping, Sequence

from harness.errors import InputError
from harness.space import Cell, Score, Table
from trainables.attacks import Attack
from trainables.jobs import Evaluate, ModelJob


def model_labels(name: str, model: ModelJob) -> dict[str, object]:
    return {"dataset": model.training.data.name, "method": name, "arch": model.training.model.label}


def attack_labels(attack: Attack) -> dict[str, object]:
    eps = getattr(attack, "eps", None)
    return {"attack": attack.label, **({"eps_255": round(eps * 255, 4)} if isinstance(eps, float) else {})}


def accuracy_table(
    name: str, models: Mapping[str, ModelJob], attacks: Sequence[Attack], title: str = "", seeds: int = 1
) -> Table:
    """One row per named model: its clean accuracy, and its accuracy under each attack."""
    cells = []
    for method, model in models.items():
        if not isinstance(model, ModelJob):
            raise InputError(f"Row {method!r} of {name} must be a job such as Train(...), found {model!r:.80}.")
        job, labels = Evaluate(model=model, attacks=tuple(attacks)), model_labels(method, model)
        cells.append(Cell({**labels, "attack": "clean"}, Score(job, "clean_acc")))
        cells += [Cell({**labels, **attack_labels(attack)}, Score(job, "adv_acc", (attack,))) for attack in attacks]
    rows = ("dataset", "method") if len({model.training.data.name for model in models.values()}) > 1 else ("method",)
    return Table(name, title or name, rows, ("attack", "metric"), cells, seeds, rank_within=rows[:-1])
