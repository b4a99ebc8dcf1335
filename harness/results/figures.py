"""A table's figures. Each is drawn once for its data, and then comes from this machine's cache."""

import hashlib
import io
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.results import curves, svg
from harness.results.files import Files
from harness.results.grid import as_number, axes, printable
from harness.results.layout import Plot
from harness.results.scored import Picture, ScoredCell, ScoredTable, place
from harness.site import cache_dir

KEPT = 500
"""Drawings in the cache. A long sweep makes new ones whenever a table changes."""
MOST_CONFUSIONS, MOST_PANELS, MOST_PICTURES = 12, 12, 12
"""Of each kind, for one table."""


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

        def draw() -> bytes:
            from harness.results import drawing

            return drawing.png(self.kind, self.title, self.data)

        return _cached(f"{key}.png", draw)


def _cached(name: str, make: Callable[[], bytes]) -> bytes:
    cache = Files(str(cache_dir("figures")))
    content = cache.read(name)
    if not content and (content := make()):
        cache.write(name, content)
        listing = cache.listing("")
        for path in sorted(listing, key=lambda path: -listing[path].mtime_ns)[KEPT:]:
            cache.delete(path)
    return content or b""


def thumbnail(picture: Picture, read: Callable[[Picture], bytes | None]) -> bytes:
    """A job's figure as a small WebP, or nothing if it is damaged or not an image."""

    def shrink() -> bytes:
        from PIL import Image

        output = io.BytesIO()
        with suppress(OSError, Image.DecompressionBombError):
            image = Image.open(io.BytesIO(read(picture) or b"")).convert("RGBA")
            image.thumbnail((1000, 1000))
            image.save(output, "webp", quality=75, method=2)
        return output.getvalue()

    return _cached(f"{hashlib.sha256(picture.sha256.encode()).hexdigest()[:32]}.webp", shrink)


def plots(table: ScoredTable) -> dict[str, str]:
    """Curves and scatter plots as SVG, by a name fit for a file."""
    return {
        f"{kind.__name__}_{number}": svg.draw(panel)
        for kind in (curves.tradeoff, curves.robustness, curves.precision_recall)
        for number, panel in enumerate(itertools.islice(kind(table), MOST_PANELS), 1)
    }


Drawing = tuple[str, dict[str, Any]]


def charts(table: ScoredTable) -> list[Chart]:
    """The heat maps and confusion matrices that a table's values allow so far."""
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
