"""A scored table laid out in rows and columns, with its words. Every format shows this same grid."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase

from harness.results.scored import ScoredCell, ScoredTable, place

EMPTY = "-"
Key = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """A cell as text."""

    cell: ScoredCell
    value: str
    interval: str
    published: str
    seeds: str
    """Such as `2/3 seeds`, if some are missing."""
    marks: str
    """The letters of its footnotes."""


@dataclass(frozen=True)
class Row:
    labels: Key
    entries: list[Entry | None]
    """None where the table has no such cell."""
    flags: list[str]
    """The marks of its flags, such as `!1`."""
    group: Key
    """Shared by rivals."""


def printable(text: str) -> str:
    """Users' text on one line, with nothing that a terminal would obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def number(cell: ScoredCell) -> str:
    if cell.value is None:
        return EMPTY
    if cell.ci_low is None and 0 < abs(cell.value) < 1:  # Not a score: a learning rate, say.
        return f"{cell.value:.3g}"
    return f"{cell.value:.0f}" if cell.measures == "support" else f"{cell.value:z.2f}"


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(ascii_lowercase, repeat=length))


def _sentence(text: str) -> str:
    return printable(text if text.endswith((".", "!", "?")) else f"{text}.")


class Grid:
    """Rows and columns come in order of first appearance."""

    def __init__(self, table: ScoredTable) -> None:
        self.table, cells = table, table.cells
        self.row_axes, self.column_axes = list(table.rows), list(table.columns)
        others = [axis for axis in axes(table) if axis not in table.rows + table.columns]
        for axis in others:  # No cell may hide another.
            taken = self.row_axes + self.column_axes
            if len({place(cell, [*taken, axis]) for cell in cells}) > len({place(cell, taken) for cell in cells}):
                self.row_axes.append(axis)
        self.row_axes = [axis for axis in self.row_axes if any(cell.labels.get(axis) for cell in cells)]
        fixed = [axis for axis in axes(table) if len({place(cell, [axis]) for cell in cells}) == 1]
        self.row_axes = [a for a in self.row_axes if a not in fixed or a == "method"] or self.row_axes[-1:]
        constant = [axis for axis in fixed if axis not in self.row_axes + self.column_axes]
        self.subtitle = printable(", ".join(f"{a}: {cells[0].labels[a]}" for a in constant if cells[0].labels[a]))

        everywhere = [text for text in cells[0].caveats if all(text in cell.caveats for cell in cells)] if cells else []
        self.warnings = [self._caveat(text) for text in everywhere]
        """Caveats of the whole table."""
        self._everywhere, self._letters = everywhere, _letters()
        self._footnotes: dict[str, str] = {}
        self._flags: dict[str, str] = {}

        columns = list(dict.fromkeys(place(cell, self.column_axes) for cell in cells))
        by_row: dict[Key, dict[Key, ScoredCell]] = {}
        for cell in cells:
            by_row.setdefault(place(cell, self.row_axes), {})[place(cell, self.column_axes)] = cell
        self.columns = [tuple(map(printable, column)) for column in columns]
        self.rows = [
            Row(
                tuple(map(printable, labels)),
                [self._entry(found[column]) if column in found else None for column in columns],
                self._flag_marks(list(found.values())),
                place(next(iter(found.values())), table.rank_within or []),
            )
            for labels, found in by_row.items()
        ]
        self.lead = self.row_axes.index("method") if "method" in self.row_axes else len(self.row_axes) - 1
        """The label that best names a row, and so carries its flags."""
        self.footnotes = {mark: text for text, mark in self._footnotes.items()}
        self.flags = {mark: text for text, mark in self._flags.items()}

    def _caveat(self, text: str) -> str:
        published = any(cell.published is not None for cell in self.table.cells)
        return _sentence(f"Not comparable with the paper: {text}" if published else f"Note: {text}")

    def _entry(self, cell: ScoredCell) -> Entry:
        texts = [self._caveat(text) for text in cell.caveats if text not in self._everywhere]
        texts += map(_sentence, cell.notes)
        for text in texts:
            if text not in self._footnotes:
                self._footnotes[text] = next(self._letters)
        return Entry(
            cell,
            number(cell),
            "" if cell.ci_low is None else f"[{cell.ci_low:z.1f}, {cell.ci_high:z.1f}]",
            "" if cell.published is None else f"{cell.published:g}",
            f"{cell.seeds}/{cell.seeds_asked} seeds" if 0 < cell.seeds < cell.seeds_asked else "",
            ",".join(self._footnotes[text] for text in texts),
        )

    def _flag_marks(self, cells: list[ScoredCell]) -> list[str]:
        flags = {flag.name: flag.explanation for cell in cells for flag in cell.flags}
        texts = [_sentence(f"{name}: {explanation}") for name, explanation in flags.items()]
        return [self._flags.setdefault(text, f"!{len(self._flags) + 1}") for text in texts]

    def heading(self, column: Key) -> list[str]:
        """A column's label on each axis. A bare number gets the name of its axis."""
        return [named(axis, label) for axis, label in zip(self.column_axes, column, strict=True)] or ["value"]

    def legend(self, best: str) -> str:
        """How to read the table. `best` says how this format marks the best cells."""
        cells = self.table.cells
        scores = [cell for cell in cells if cell.ci_low is not None]
        sizes, seeds = sorted({cell.n or 0 for cell in scores}), sorted({cell.seeds for cell in scores})
        parts = []
        if scores:
            images = f"{sizes[0]:,}" if len(sizes) == 1 else f"up to {sizes[-1]:,}"
            parts.append(f"Scores in percent on {images} images, with 95% intervals.")
        if 1 in seeds:
            parts.append("With one seed, an interval covers that model's score, not the method's.")
        if seeds and seeds[-1] > 1:
            count = seeds[-1] if len(seeds) == 1 else "several"
            parts.append(f"With {count} seeds, an interval covers the method's mean over seeds and images.")
        if any(cell.best for cell in cells):
            groups = [axis for axis in self.table.rank_within or [] if axis in self.row_axes]
            within = f" for each {' and '.join(groups)}" if groups else ""
            parts.append(f"{best} marks a column's best{within}, and all that a paired test cannot tell from it.")
        if missing := len(cells) - self.table.filled:
            parts.append(f"A dash has no result yet ({missing} of {len(cells)} cells).")
        return printable(" ".join(parts))


def axes(table: ScoredTable) -> list[str]:
    return list(dict.fromkeys(axis for cell in table.cells for axis in cell.labels))


def as_number(label: str) -> float | None:
    return float(label) if label.isascii() and label.replace(".", "", 1).isdigit() else None


def named(axis: str, label: str) -> str:
    if as_number(label) is None:
        return label
    return {"eps_255": f"eps {label}/255", "patch_size": f"{label} px"}.get(axis, f"{printable(axis)} {label}")
