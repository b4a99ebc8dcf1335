"""The l-infinity audit: attacks that know the defence, their worst case per image, and a check that they work."""

from collections.abc import Mapping, Sequence

from harness.space import Cell, Score, Table, listed
from trainables.attacks import APGD, PGD, Attack, Square
from trainables.flags import HUGE_EPS
from trainables.jobs import Evaluate, ModelJob
from trainables.tables import attack_labels, method_table, model_labels

SANITY = PGD(eps=HUGE_EPS, step_size=0.05, steps=20)
"""No model that looks at its input survives this, so one that does is flagged."""


def audit_table(
    name: str,
    models: Mapping[str, ModelJob],
    eps: float,
    *,
    title: str = "",
    baseline: Sequence[Attack] | None = None,
    also: Sequence[Attack] = (),
    steps: int = 100,
    targets: int = 9,
    queries: int = 1000,
    images: int | None = None,
    seeds: int = 1,
) -> Table:
    """Each model under `baseline` (by default PGD-20), `also`, APGD-CE, and then targeted APGD-DLR and Square.

    The last two run only on the images still standing, so their columns, marked +, are cumulative.
    """
    baseline = [PGD(eps=eps, step_size=eps / 4, steps=20, random_start=True)] if baseline is None else listed(baseline)
    first = tuple(dict.fromkeys([*baseline, *listed(also), APGD(eps=eps, steps=steps)]))
    costly = (APGD(eps=eps, steps=steps, loss="targeted_dlr", targets=targets), Square(eps=eps, queries=queries))
    then = tuple(attack for attack in costly if attack not in first)
    within = tuple(attack for attack in (*first, *then) if getattr(attack, "eps", 1) <= eps)
    cells = []
    for method, model in models.items():
        job = Evaluate(model=model, attacks=(*first, SANITY), then=then, limit=images)
        labels = model_labels(method, model)
        cells.append(Cell({**labels, "attack": "clean"}, Score(job, "clean_acc")))
        for attack in (*first, *then):
            label = f"+ {attack.label}" if attack in then else attack.label
            cells.append(Cell({**labels, **attack_labels(attack), "attack": label}, Score(job, "adv_acc", (attack,))))
        cells.append(Cell({**labels, "attack": "worst_case"}, Score(job, "adv_acc", within)))
    return method_table(name, title, cells, seeds)
