"""The usual leaderboards of detectors: methods down the side, clean mAP and attacks across the top."""

from collections.abc import Iterable, Mapping, Sequence

from detection.attacks import CWA, ACls, ALoc, DetectorAttack
from detection.jobs import DetectorJob, DrawDetectors, EvaluateDetector
from harness.errors import InputError
from harness.results.layout import CLEAN
from harness.space import Cell, Score, Table, listed


def labels(method: str, model: DetectorJob, **more: object) -> dict[str, object]:
    arch = model.tags()["arch"]
    return {"dataset": model.data.name, "backbone": arch, "arch": arch, "method": method, **more}


def map_cells(method: str, job: EvaluateDetector) -> list[Cell]:
    """One row: mAP on clean images, and then under each of the job's attacks."""
    columns = [(CLEAN, ()), *((attack.label, (attack,)) for attack in job.attacks)]
    return [Cell(labels(method, job.model, attack=name), Score(job, "mAP", attacks)) for name, attacks in columns]


def method_table(
    name: str, title: str, cells: Sequence[Cell], seeds: int, figures: Sequence[DrawDetectors] = ()
) -> Table:
    """Methods as rival rows, within each dataset and backbone."""
    groups = [axis for axis in ("dataset", "backbone") if len({cell.labels[axis] for cell in cells}) > 1]
    return Table(name, title or name, [*groups, "method"], ["attack", "metric"], cells, seeds, groups, figures=figures)


def _scored(method: str, model: DetectorJob, attacks: Sequence[DetectorAttack], limit: int | None) -> EvaluateDetector:
    if not isinstance(model, DetectorJob):
        raise InputError(f"Row {method!r} must be a job such as TrainDetector(...), found {model!r:.80}.")
    return EvaluateDetector(model=model, attacks=tuple(attacks), limit=limit)


def map_table(
    name: str,
    models: Mapping[str, DetectorJob],
    attacks: Sequence[DetectorAttack],
    title: str = "",
    seeds: int = 1,
    drawn_images: int = 100,
) -> Table:
    """One row per named detector. Its figures show the first attack on `drawn_images` images; 0 draws none."""
    attacks = listed(attacks)
    rows = {method: _scored(method, model, attacks, None) for method, model in models.items()}
    cells = [cell for method, job in rows.items() for cell in map_cells(method, job)]
    figures = [
        DrawDetectors(
            rows={method: job for method, job in rows.items() if job.model.data == data},
            attack=attacks[0],
            images=drawn_images,
        )
        for data in dict.fromkeys(model.data for model in models.values())
        if drawn_images and attacks
    ]
    return method_table(name, title, cells, seeds, figures)


def audit_table(
    name: str,
    models: Mapping[str, DetectorJob] | Iterable[tuple[str, DetectorJob]],
    eps: float,
    *,
    title: str = "",
    baseline: Sequence[DetectorAttack] | None = None,
    also: Sequence[DetectorAttack] = (),
    steps: int = 20,
    images: int | None = None,
    seeds: int = 1,
) -> Table:
    """A_cls, A_loc and CWA with small steps from a random start, beside the lowest mAP of any attack within `eps`.

    `baseline` are weaker attacks, by default the same three with steps of `eps`. With `also` they run in a job of their
    own, which a table of the same attacks shares. Those that are not bound by `eps` are neither shown nor counted.
    """
    kinds = ACls, ALoc, CWA
    baseline = [kind(eps=eps, steps=steps) for kind in kinds] if baseline is None else listed(baseline)
    others = list(dict.fromkeys([*baseline, *listed(also)]))
    strong = [
        kind(eps=eps, step_size=min(eps, eps * max(1 / 4, 2.5 / steps)), steps=steps, random_start=True)
        for kind in kinds
    ]
    within = [attack for attack in others if (bound := getattr(attack, "eps", None)) is not None and bound <= eps]
    cells = []
    for method, model in models.items() if isinstance(models, Mapping) else models:
        weaker, stronger = (_scored(method, model, attacks, images) for attacks in (others, strong))
        clean, *attacked = map_cells(method, stronger)
        attacked[:0] = [cell for cell in map_cells(method, weaker)[1:] if cell.scores[0].attacks[0] in within]
        worst = Cell(labels(method, model, attack="worst_case"), [cell.scores[0] for cell in attacked], reduce="min")
        cells += [clean, *attacked, worst]
    return method_table(name, title, cells, seeds)
