"""The usual leaderboard: methods down the side, clean accuracy and attacks across the top."""

from collections.abc import Mapping, Sequence

from harness.errors import InputError
from harness.space import Cell, Score, Table, listed
from trainables.attacks import Attack
from trainables.jobs import Evaluate, ModelJob


def model_labels(name: str, model: ModelJob) -> dict[str, object]:
    if not isinstance(model, ModelJob):
        raise InputError(f"The row {name!r} must be a job such as Train(...), found {model!r:.80}.")
    return {"dataset": model.training.data.name, "method": name, "arch": model.training.model.label}


def attack_labels(attack: Attack) -> dict[str, object]:
    eps = getattr(attack, "eps", None)
    return {"attack": attack.label, **({"eps_255": round(eps * 255, 4)} if isinstance(eps, float) else {})}


def accuracy_table(
    name: str, models: Mapping[str, ModelJob], attacks: Sequence[Attack], title: str = "", seeds: int = 1
) -> Table:
    """One row per named model: its clean accuracy, and its accuracy under each attack."""
    cells, attacks = [], listed(attacks)
    for method, model in models.items():
        labels, job = model_labels(method, model), Evaluate(model=model, attacks=attacks)
        cells.append(Cell({**labels, "attack": "clean"}, Score(job, "clean_acc")))
        cells += [Cell({**labels, **attack_labels(attack)}, Score(job, "adv_acc", (attack,))) for attack in attacks]
        cells += [Cell({**labels, "attack": "chosen"}, Score(model, setting)) for setting in model.searched()]
    return method_table(name, title, cells, seeds)


def method_table(name: str, title: str, cells: Sequence[Cell], seeds: int) -> Table:
    """Methods as rival rows, within each dataset."""
    rows = ("dataset", "method") if len({cell.labels["dataset"] for cell in cells}) > 1 else ("method",)
    return Table(name, title or name, rows, ("attack", "metric"), cells, seeds, rank_within=rows[:-1])
