"""The papers' printed tables, one CSV each, and putting their values beside ours."""

import csv
from dataclasses import replace
from pathlib import Path

from harness.space import Table, label_text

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


def with_published(table: Table) -> Table:
    """The table with the paper's value in every cell that the paper prints."""
    axes, printed = values(table.name)
    cells = [
        replace(cell, published=printed.get(tuple(cell.axes.get(axis, "") for axis in axes))) for cell in table.cells
    ]
    return replace(table, cells=cells)
