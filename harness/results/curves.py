"""The line and scatter plots that a table's cells allow, as plain data."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from harness.results.grid import as_number, axes, named, printable
from harness.results.scored import ScoredCell, ScoredTable, place

STRENGTHS = {"eps_255": "ε (/255)", "patch_size": "patch size (px)"}
"""Axes along which an attack gets stronger."""
ACCURACIES = ("clean_acc", "adv_acc", "ata", "accuracy", "mAP", "mAP_area")
MOST_SERIES = 12


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Panel:
    title: str
    x: str
    y: str
    series: dict[str, list[Point]]
    ticks: list[float] | None = None
    """On the x axis. By default, round numbers."""
    markers: bool = True


def _point(x: float, cell: ScoredCell) -> Point:
    return Point(x, cell.value or 0.0, cell.ci_low, cell.ci_high)


def _varying(cells: list[ScoredCell], names: list[str]) -> list[str]:
    return [axis for axis in names if len({place(cell, [axis]) for cell in cells}) > 1]


def _name(cell: ScoredCell, names: list[str]) -> str:
    return printable(", ".join(named(axis, cell.labels[axis]) for axis in names if cell.labels.get(axis)))


def _arranged(
    cells: list[ScoredCell], by: list[str], names: list[str]
) -> Iterator[tuple[str, dict[str, list[ScoredCell]]]]:
    """Cells in panels by some axes, and in series by the others. A crowded panel is split further."""
    panels = defaultdict(list)
    for cell in cells:
        panels[place(cell, by)].append(cell)
    for members in panels.values():
        varying = _varying(members, [axis for axis in names if axis not in by])
        series = defaultdict(list)
        for cell in members:
            series[_name(cell, sorted(varying, key=lambda axis: axis != "method"))].append(cell)
        if len(series) > MOST_SERIES and len(varying) > 1:
            fewest = min(varying, key=lambda axis: len({place(cell, [axis]) for cell in members}))
            yield from _arranged(members, [*by, fewest], names)
            continue
        labels = list(series)
        for start in range(0, len(labels), MOST_SERIES):
            yield _name(members[0], by), {label: series[label] for label in labels[start : start + MOST_SERIES]}


def _accuracies(table: ScoredTable, attacked: bool) -> list[ScoredCell]:
    cells = [cell for cell in table.cells if cell.value is not None and cell.measures in ACCURACIES]
    return [cell for cell in cells if cell.attacked == attacked]


def _falling(cells: list[ScoredCell]) -> list[ScoredCell]:
    return sorted(cells, key=lambda cell: -(cell.value or 0))


def _titled(*parts: str) -> str:
    return ": ".join(filter(None, parts))


def robustness(table: ScoredTable) -> Iterator[Panel]:
    """Accuracy against the attack's strength, starting from the row's clean accuracy if it has one."""
    clean = {place(cell, table.rows): cell for cell in _accuracies(table, False)}
    for strength, label in STRENGTHS.items():
        cells = [cell for cell in _accuracies(table, True) if as_number(cell.labels.get(strength, "")) is not None]
        by = [axis for axis in [*(table.rank_within or []), *_varying(cells, ["metric"])] if axis != strength]
        # Attacks named after their strength, such as `PGD 4/255`, lie on one curve: that of the lowest scores.
        merged = len({place(cell, ["attack", strength]) for cell in cells}) == len(
            {place(c, ["attack"]) for c in cells}
        )
        names = [axis for axis in axes(table) if axis != strength and not (merged and axis == "attack")]
        for title, groups in _arranged(cells, by, names):
            if all(len({cell.labels[strength] for cell in members}) < 2 for members in groups.values()):
                continue
            series = {}
            for name, members in groups.items():
                points = {float(cell.labels[strength]): cell for cell in _falling(members)}
                if start := clean.get(place(members[0], table.rows)):
                    points.setdefault(0.0, start)
                series[name] = [_point(x, points[x]) for x in sorted(points)]
            ticks = sorted({point.x for points in series.values() for point in points})
            yield Panel(_titled("Robustness", title), label, f"{members[0].measures} (%)", series, ticks)


def tradeoff(table: ScoredTable) -> Iterator[Panel]:
    """Each row's clean accuracy against its lowest under attack."""
    unfinished = {place(cell, table.rows) for cell in table.cells if cell.value is None and cell.attacked}
    attacked = _falling(_accuracies(table, True))
    lowest = {row: cell for cell in attacked if (row := place(cell, table.rows)) not in unfinished}
    cells = [cell for cell in _accuracies(table, False) if place(cell, table.rows) in lowest]
    for title, groups in _arranged(cells, table.rank_within or [], table.rows):
        if len(groups) > 1:
            pairs = {name: (clean, lowest[place(clean, table.rows)]) for name, (clean, *_) in groups.items()}
            series = {name: [_point(clean.value or 0.0, worst)] for name, (clean, worst) in pairs.items()}
            metric = "mAP" if cells[0].measures.startswith("mAP") else "accuracy"
            labels = f"clean {metric} (%)", f"lowest {metric} under attack (%)"
            yield Panel(_titled("Clean against robust", title), *labels, series)


def precision_recall(table: ScoredTable) -> Iterator[Panel]:
    """The mean over classes and seeds, a panel for each column."""
    cells = [cell for cell in table.cells if cell.precision]
    by = list(dict.fromkeys(_varying(cells, [*(table.rank_within or []), *table.columns])))
    for title, groups in _arranged(cells, by, table.rows):
        series = {
            name: [Point(100 * index / (len(cell.precision) - 1), y) for index, y in enumerate(cell.precision)]
            for name, (cell, *_) in groups.items()
        }
        yield Panel(_titled("Precision and recall", title), "recall (%)", "precision (%)", series, markers=False)
