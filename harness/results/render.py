"""Scored tables as text for a terminal, Markdown or CSV, and the way in to the other formats."""

import csv
import io
import re
import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

from harness.errors import unknown
from harness.results.grid import Entry, Grid, Row, axes, printable
from harness.results.latex import latex
from harness.results.report import page
from harness.results.scored import ScoredTable

FORMATS = ("text", "md", "csv", "latex", "html")
GAP = "  "


def _heading(table: ScoredTable) -> str:
    return table.name if table.title == table.name else f"{table.name}: {table.title}"


def render(tables: Sequence[ScoredTable], format: str = "text", width: int | None = None) -> str:
    """The tables in one of `FORMATS`, ending in a newline. Text is fitted to `width`, by default the terminal's."""
    if format == "csv":
        return _csv(tables)
    if format == "md":
        return "\n".join(_markdown(Grid(table)) for table in tables)
    if format == "text":
        width = max(40, width or shutil.get_terminal_size((120, 24)).columns)
        return "\n".join(_text(Grid(table), width) for table in tables)
    if format == "latex":
        return latex(tables)
    if format == "html":
        return page(tables)
    raise unknown("format", format, FORMATS)


def _span(text: str) -> int:
    """The number of terminal columns that text takes."""
    if text.isascii():
        return len(text)
    return sum((not unicodedata.combining(char)) + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _lines(row: Row) -> list[tuple[str, list[str]]]:
    """A row as a stack of named lines, which keeps columns narrow."""

    def value(entry: Entry) -> str:
        return ("*" if entry.cell.best else "") + (f"({entry.marks}) " if entry.marks else "") + entry.value

    lines = [("value", [value(entry) if entry else "" for entry in row.entries])]
    for name, field in (("95%", "interval"), ("from", "seeds"), ("paper", "published")):
        texts = [getattr(entry, field) if entry else "" for entry in row.entries]
        if any(texts):
            lines.append((name, texts))
    return lines


def _text(grid: Grid, width: int) -> str:
    table, headings = grid.table, [grid.heading(column) for column in grid.columns]
    depth, stub = max(1, len(grid.column_axes)), len(grid.row_axes) + 1
    matrix = [[""] * stub + [heading[level] for heading in headings] for level in range(depth)]
    matrix[-1][: stub - 1] = map(printable, grid.row_axes)
    for row in grid.rows:
        for index, (name, texts) in enumerate(_lines(row)):
            start = [*[""] * len(row.labels), name] if index else [*row.labels, " ".join([name, *row.flags])]
            matrix.append(start + texts)
    spans = [max(map(_span, column)) for column in zip(*matrix, strict=True)]

    panels: list[list[int]] = []  # Columns that do not fit continue below, with the row labels repeated.
    for column in range(stub, len(spans)):
        if not panels or sum(spans[index] + len(GAP) for index in panels[-1]) + spans[column] > width:
            panels.append(list(range(stub)))
        panels[-1].append(column)

    def padded(text: str, column: int) -> str:
        fill = " " * (spans[column] - _span(text))
        return text + fill if column < stub else fill + text

    def wrapped(text: str, mark: str = "") -> list[str]:
        return textwrap.wrap(mark + text, width, subsequent_indent=" " * len(mark), break_on_hyphens=False)

    lines = wrapped(printable(_heading(table))) + wrapped(grid.subtitle)
    for warning in grid.warnings:
        lines += wrapped(warning)
    for panel in panels:
        body = [GAP.join(padded(texts[column], column) for column in panel).rstrip() for texts in matrix]
        rule = "-" * (sum(spans[column] + len(GAP) for column in panel) - len(GAP))
        lines += ["", *body[:depth], rule, *body[depth:]]
    lines += ["", *wrapped(grid.legend("A star"))]
    for mark, text in grid.footnotes.items():
        lines += wrapped(text, f"({mark}) ")
    for mark, text in grid.flags.items():
        lines += wrapped(text, f"{mark} ")
    return "\n".join(lines) + "\n"


def escape_markdown(text: str) -> str:
    """An underscore inside a word is left alone, because it has no meaning there."""
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown(grid: Grid) -> str:
    def cell(entry: Entry | None) -> str:
        if entry is None:
            return ""
        value = f"**{entry.value}**" if entry.cell.best else entry.value
        asides = (entry.seeds, entry.marks, entry.published and f"paper {entry.published}")
        return " ".join(filter(None, [value, entry.interval, *(f"({aside})" for aside in asides if aside)]))

    def line(texts: Sequence[str]) -> str:
        return f"| {' | '.join(texts)} |"

    escape, flagged = escape_markdown, bool(grid.flags)
    headings = [", ".join(filter(None, grid.heading(column))) for column in grid.columns]
    rows = [
        line([escape(text) for text in grid.row_axes + headings] + ["flags"] * flagged),
        line(["---"] * len(grid.row_axes) + ["---:"] * len(headings) + ["---"] * flagged),
    ]
    for row in grid.rows:
        rows.append(line([*map(escape, row.labels), *map(cell, row.entries), *[" ".join(row.flags)] * flagged]))
    notes = [f"- ({mark}) {escape(text)}" for mark, text in grid.footnotes.items()]
    notes += [f"- {mark} {escape(text)}" for mark, text in grid.flags.items()]
    blocks = [
        f"## {escape(_heading(grid.table))}",
        escape(grid.subtitle),
        *(f"**{escape(warning)}**" for warning in grid.warnings),
        "\n".join(rows),
        escape(grid.legend("Bold")),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _inert(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(tables: Sequence[ScoredTable]) -> str:
    numbers = ("value", "ci_low", "ci_high", "n", "seeds", "published", "seeds_asked")
    rest = ("best", "gap", "gap_low", "gap_high", "comparable", "caveats", "notes", "flags", "profile", "jobs")
    fixed = ["dataset", "source", "method", "arch", "attack", "metric"]
    labels = list(dict.fromkeys(fixed + [axis for table in tables for axis in axes(table)]))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    names = [f"axis_{axis}" if axis in ("table", *numbers, *rest) else _inert(axis) for axis in labels]
    writer.writerow(["table", *names, *numbers, *rest])

    def rounded(values: Sequence[float | None]) -> list[float | None]:
        return [float(f"{value:.9g}") if isinstance(value, float) else value for value in values]

    for table in tables:
        for cell in table.cells:
            texts = (cell.caveats, cell.notes, [flag.name for flag in cell.flags], [table.profile])
            writer.writerow(
                [
                    _inert(table.name),
                    *(_inert(cell.labels.get(axis, "")) for axis in labels),
                    *rounded([getattr(cell, name) for name in numbers]),
                    str(cell.best).lower(),
                    *rounded(cell.gap or [None] * 3),
                    "" if cell.published is None and not cell.caveats else str(not cell.caveats).lower(),
                    *(_inert("; ".join(parts)) for parts in texts),
                    " ".join(cell.jobs),
                ]
            )
    return output.getvalue()
