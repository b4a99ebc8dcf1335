"""A table's figures. Each is drawn once for its data, and then comes from this machine's cache."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.results.files import Files
from harness.results.grid import as_number, axes, printable
from harness.results.layout import Plot
from harness.results.scored import ScoredCell, ScoredTable, place
from harness.site import cache_dir

KEPT = 500
"""Drawings in the cache. A long sweep makes new ones whenever a table changes."""
MOST_CONFUSIONS = 12


@dataclass(frozen=True)
class Chart:
    name: str
    """Fit for a file name."""
    title: str
    kind: str
    """A function in `harness.results.drawing`."""
    data: dict[str, Any]
    """Its arguments."""

    def png(self) -> bytes:
        code = Path(__file__).with_name("drawing.py").read_bytes()
        key = hashlib.sha256(code + json.dumps([self.kind, self.title, self.data]).encode()).hexdigest()[:32]
        cache = Files(str(cache_dir("figures")))
        content = cache.read(f"{key}.png")
        if not content:
            from harness.results import drawing

            content = drawing.png(self.kind, self.title, self.data)
            cache.write(f"{key}.png", content)
            listing = cache.listing("")
            for path in sorted(listing, key=lambda path: -listing[path].mtime_ns)[KEPT:]:
                cache.delete(path)
        return content


Drawing = tuple[str, dict[str, Any]]


def charts(table: ScoredTable) -> list[Chart]:
    """The figures that a table's values allow so far."""
    kinds = {
        "heatmap": [each for plot in table.plots if plot.kind == "heatmap" for each in _heatmaps(table, plot)],
        "confusion": list(_confusions(table)),
    }
    everywhere = table.cells and any(
        all(text in cell.caveats for cell in table.cells) for text in table.cells[0].caveats
    )
    heading = printable(table.name) + (" (see the table's caveats)" if everywhere else "")
    return [
        Chart(f"{kind}_{number}" if number > 1 else kind, f"{heading}: {printable(title)}", kind, data)
        for kind, drawings in kinds.items()
        for number, (title, data) in enumerate(drawings, 1)
    ]


def _ticks(cells: list[ScoredCell], axis: str) -> list[str]:
    labels = list(dict.fromkeys(cell.labels.get(axis, "") for cell in cells))
    return sorted(labels, key=float) if all(as_number(label) is not None for label in labels) else labels


def _described(names: list[str], labels: tuple[str, ...]) -> str:
    pairs = zip(names, labels, strict=True)
    return ", ".join(label if axis == "metric" else f"{axis} {label}" for axis, label in pairs if label)


def _heatmaps(table: ScoredTable, plot: Plot) -> Iterator[Drawing]:
    """One for each combination of the axes that the plot does not use."""
    x, y = plot.x or next(iter(table.columns), ""), plot.y or next(iter(table.rows), "")
    used = [plot.panels or "", y, x]
    others = [axis for axis in axes(table) if axis not in used]
    groups = defaultdict(list)
    for cell in table.cells:
        if all(cell.labels.get(axis) for axis in (x, y) if axis):
            groups[place(cell, others)].append(cell)
    for labels, cells in groups.items():
        values = {place(cell, used): cell.value for cell in cells}
        panels, rows, columns = (_ticks(cells, axis) for axis in used)
        if any(value is not None for value in values.values()):
            grids = {
                f"{plot.panels} {panel}" if panel else "": [[values.get((panel, r, c)) for c in columns] for r in rows]
                for panel in panels
            }
            yield _described(others, labels), {"x": x, "y": y, "columns": columns, "rows": rows, "panels": grids}


def _confusions(table: ScoredTable) -> Iterator[Drawing]:
    for matrix in table.confusions[:MOST_CONFUSIONS]:
        summed = f"summed over {matrix.seeds} seeds" if matrix.seeds > 1 else ""
        title = ", ".join(filter(None, ["confusion matrix", matrix.title, summed]))
        yield title, {"classes": matrix.classes, "counts": matrix.counts}
