"""The papers' printed tables, one CSV each, and putting their values beside ours."""

import csv
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.config import digest
from harness.space import Cell, Table, label_text

RECIPES = Path(__file__).parent / "recipes.json"
"""For each table, a hash of the settings behind each of its cells. `python -m search_spaces.published` writes it."""
CHANGED = "The settings differ from the paper's recipe."
_NOT_AXES = ("value", "unit", "printed_delta")
_DATASETS = {"UCAS-AOD": "ucas_aod", "VOC07": "voc2007"}


def values(name: str) -> tuple[list[str], dict[tuple[str, ...], float]]:
    """A table's axes, and its value at each place. Scores are in percent, and datasets have our names."""
    with (Path(__file__).parent / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    axes = [axis for axis in rows[0] if axis not in _NOT_AXES]

    def label(axis: str, text: str) -> str:
        if axis in ("dataset", "source"):
            return _DATASETS.get(text, text.lower())
        return label_text(float(text)) if axis == "alpha" else text

    return axes, {
        tuple(label(axis, row[axis]) for axis in axes): round(
            float(row["value"]) * (100 if row["unit"] == "fraction" else 1), 6
        )
        for row in rows
    }


@cache
def _settings(job: object) -> str:
    return digest(repr(job))


def recipe(cell: Cell) -> str:
    return digest([[_settings(score.job), *map(_settings, score.attacks)] for score in cell.scores])[:8]


def with_published(table: Table) -> Table:
    """The table with the paper's values. A cell whose settings have been edited is marked as not comparable."""
    axes, printed = values(table.name)
    recipes = set(json.loads(RECIPES.read_bytes()).get(table.name, "").split())
    cells = [
        replace(
            cell,
            published=printed.get(tuple(cell.axes.get(axis, "") for axis in axes)),
            caveats=cell.caveats if recipe(cell) in recipes else (*cell.caveats, CHANGED),
        )
        for cell in table.cells
    ]
    return replace(table, cells=cells)
