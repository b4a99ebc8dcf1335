"""Scored tables as booktabs LaTeX. The output compiles by itself, and can be `\\input` into a paper."""

import itertools
import math
import unicodedata
from collections.abc import Sequence

from harness.results.grid import Entry, Grid, Row, printable
from harness.results.scored import ScoredTable

ROWS = 22
"""In one float. A longer table is cut into equal parts."""

_START = r"""% Compile this file, or \input it into a document that uses the packages booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\aerobustnext{\let\aerobustend\relax}\else
\def\aerobustnext{\documentclass{article}\usepackage{booktabs,graphicx}\usepackage[margin=2cm]{geometry}%
\def\aerobustend{\end{document}}\begin{document}}\fi\aerobustnext
"""

_SYMBOLS = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}', "`": r"\textasciigrave{}", "-": "-{}",
    "[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''",
    "…": r"\dots{}", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}",
    "ε": r"$\varepsilon$", "ℓ": r"$\ell$", "∞": r"$\infty$", "×": r"$\times$", "±": r"$\pm$", "→": r"$\to$",
    "≤": r"$\le$", "≥": r"$\ge$", "°": r"$^\circ$", "−": "$-$", "·": r"$\cdot$", "²": "$^2$", "λ": r"$\lambda$",
}  # fmt: skip
_SYMBOLS |= {char: f"$\\{unicodedata.name(char).split()[-1].lower()}$" for char in "αβγδζηθικμνξπρστυφχψω"}
_SYMBOLS |= {char: f"$\\{unicodedata.name(char).split()[-1].title()}$" for char in "ΓΔΘΞΠΣΦΨΩ"}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))


def _character(char: str) -> str:
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"  # pdfLaTeX has no glyph, and would stop.


def escape(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", printable(text))))


def _cell(entry: Entry | None) -> str:
    if entry is None:
        return ""
    cell = entry.cell
    text = "--" if cell.value is None else entry.value.replace("-", "$-$")
    if cell.best:
        text = f"\\textbf{{{text}}}"
    if cell.ci_low is not None:
        text += f"$_{{\\,{cell.ci_low:z.1f}}}^{{\\,{cell.ci_high:z.1f}}}$"
    if marks := ",".join(filter(None, [entry.marks, entry.seeds])):
        text += f"\\,\\textsuperscript{{\\itshape {marks}}}"
    return text


def _header(grid: Grid) -> list[str]:
    """A line for each column axis. Neighbours that share a heading span it."""
    headings, stub, lines = [grid.heading(column) for column in grid.columns], len(grid.row_axes), []
    for level in range(len(grid.column_axes) - 1):
        spans, rules, start = [""] * stub, "", stub + 1
        for prefix, group in itertools.groupby(heading[: level + 1] for heading in headings):
            count = len(list(group))
            spans.append(f"\\multicolumn{{{count}}}{{c}}{{{escape(prefix[-1])}}}")
            rules += f"\\cmidrule(lr){{{start}-{start + count - 1}}}" if count > 1 else ""
            start += count
        lines.append(f"{' & '.join(spans)} \\\\ {rules}")
    return [*lines, " & ".join(map(escape, [*grid.row_axes, *(heading[-1] for heading in headings)])) + r" \\"]


def _body(grid: Grid, rows: list[Row]) -> list[str]:
    """Rows, with a rule between groups of rivals. In a wide table, published values get a line of their own."""
    lines, stacked = [], len(grid.columns) > 5
    for _, group in itertools.groupby(rows, lambda row: row.group):
        lines.append(r"\midrule")
        for row in group:
            texts = [*map(escape, row.labels), *map(_cell, row.entries)]
            published = [""] * len(row.labels) + [f"({e.published})" if e and e.published else "" for e in row.entries]
            if row.flags:
                texts[max(0, grid.lead)] += f"\\,\\textsuperscript{{{' '.join(row.flags)}}}"
            if stacked and any(published):
                lines.append(" & ".join(texts) + r" \\[-4pt]")
                lines.append(" & ".join(text and f"\\scriptsize{text}" for text in published) + r" \\[-2pt]")
            else:
                lines.append(" & ".join(" ".join(pair).strip() for pair in zip(texts, published, strict=True)) + r" \\")
    return lines


def _table(grid: Grid) -> str:
    table, floats = grid.table, []
    notes = [grid.subtitle and f"{grid.subtitle}.", grid.legend("Bold")]
    if any(cell.published is not None for cell in table.cells):
        notes.append("Published values are in parentheses.")
    notes += [f"({mark}) {text}" for mark, text in grid.footnotes.items()]
    notes += [f"{mark} {text}" for mark, text in grid.flags.items()]
    size = math.ceil(len(grid.rows) / math.ceil(len(grid.rows) / ROWS)) if grid.rows else 1
    for start in range(0, len(grid.rows), size):
        last = start + size >= len(grid.rows)
        lines = [
            r"\begin{table}[htbp]\centering\small",
            f"\\caption{{{escape(f'{table.title} ({table.name})')}{', continued' if start else ''}}}\\smallskip",
            r"\renewcommand{\arraystretch}{1.25}\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            f"\\begin{{tabular}}{{{'l' * len(grid.row_axes)}{'c' * len(grid.columns)}}}",
            r"\toprule",
            *_header(grid),
            *_body(grid, grid.rows[start : start + size]),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\parbox{\linewidth}{\footnotesize",
            *(escape(note) for note in grid.warnings + (notes if last else []) if note),
            r"}\end{table}",
        ]
        floats.append("\n".join(lines))
    return "\n\n".join(floats)


def latex(tables: Sequence[ScoredTable]) -> str:
    return "\n\n".join([_START.rstrip(), *(_table(Grid(table)) for table in tables), "\\aerobustend\n"])
