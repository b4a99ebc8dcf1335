"""What a search space is made of: tables, whose cells each score a job."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from harness.config import C, Config
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.layout import Plot

__all__ = ["Cell", "Plot", "Score", "Table", "combinations", "grid"]


def listed(configs: C | Sequence[C]) -> tuple[C, ...]:
    """One config stands for a list of one."""
    return tuple(cast(Sequence[C], [configs] if isinstance(configs, Config) else configs))


@dataclass(frozen=True)
class Score:
    """One metric of one job."""

    job: Job
    metric: str
    attacks: tuple[Config, ...] = ()
    """Attacks that the job runs. None means clean images, and several their worst case."""
    row: str | None = None
    """For class reports: a class name, `Macro Avg` or `Weighted Avg`."""

    def __post_init__(self) -> None:
        attacks = listed(self.attacks)
        if not isinstance(self.job, Job) or not all(isinstance(attack, Config) for attack in attacks):
            raise InputError(f"Expected Score(job, metric, attacks) with one job. Found {self!r:.120}.")
        object.__setattr__(self, "attacks", attacks)


@dataclass(frozen=True)
class Cell:
    """A place in a table, and the score that fills it."""

    labels: Mapping[str, object]
    """Its value on each axis. `metric` defaults to the score's."""
    score: Score | Sequence[Score]
    reduce: Literal["mean", "min", "max"] = "mean"
    """How several scores make one value."""
    published: float | None = None
    caveats: tuple[str, ...] = ()

    @property
    def scores(self) -> tuple[Score, ...]:
        return (self.score,) if isinstance(self.score, Score) else tuple(self.score)

    @property
    def axes(self) -> dict[str, str]:
        """The labels as text."""
        labels = {name: label_text(value) for name, value in self.labels.items()}
        return {**labels, "metric": labels.get("metric", self.scores[0].metric)}


@dataclass(frozen=True)
class Table:
    """A leaderboard. `rows` and `columns` name the axes that lay its cells out."""

    name: str
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Cell]
    seeds: int = 1
    rank_within: Sequence[str] | None = None
    """Rows compete for bold when they agree on these axes. None: the rows are not rivals."""
    plots: Sequence[Plot] = ()
    figures: Sequence[Job] = field(default=())
    """Jobs that only draw figures for this table."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", self.name):
            raise InputError(f"A table's name is a file name: letters, digits and _ . - only. Found {self.name!r}.")
        if self.seeds < 1:
            raise InputError(f"Table {self.name} needs at least one seed, found seeds={self.seeds}.")
        object.__setattr__(self, "cells", tuple(self.cells))
        if not self.cells or not all(isinstance(cell, Cell) and cell.scores for cell in self.cells):
            raise InputError(f"Table {self.name} needs `cells`: a list of Cell, each with a Score.")
        labels = [cell.axes for cell in self.cells]
        axes = {axis for cell in labels for axis in cell}
        for axis in (*self.rows, *self.columns, *(self.rank_within or ())):
            if axis not in axes:
                raise unknown(f"axis of table {self.name}:", axis, axes)
        places = set()
        for cell in labels:
            place = tuple(cell.get(axis, "") for axis in (*self.rows, *self.columns))
            if place in places:
                raise InputError(
                    f"Table {self.name} has two cells at {place}. "
                    "Label them apart, and name that axis in `rows` or `columns`."
                )
            places.add(place)


def label_text(value: object) -> str:
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def combinations(**fields: Any) -> Iterator[dict[str, Any]]:
    """Every choice of the `tune.grid_search` values among the fields, the last varying fastest."""
    options = [
        value["grid_search"] if isinstance(value, dict) and "grid_search" in value else [value]
        for value in fields.values()
    ]
    return (dict(zip(fields, chosen, strict=True)) for chosen in itertools.product(*options))


def grid(kind: type[C], /, **fields: Any) -> list[C]:
    """One config per combination, as in `grid(PGD, eps=tune.grid_search([4 / 255, 8 / 255]), ...)`."""
    return [kind(**chosen) for chosen in combinations(**fields)]
