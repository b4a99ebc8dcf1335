"""Matplotlib drawings of plain data."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from harness.results.grid import printable

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label may hold dollar signs.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a3",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
DPI = 130


def png(kind: str, title: str, data: dict[str, Any]) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box; the table has the name.
        figure: Figure = globals()[kind](**data)
        figure.suptitle(textwrap.fill(title, int(figure.get_figwidth() * 13)), fontsize=10)
        drawn = io.BytesIO()
        figure.savefig(drawn, format="png", dpi=DPI, pil_kwargs={"compress_level": 0})
    small = io.BytesIO()  # A palette makes it a third of the size.
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "png")
    return small.getvalue()


def _short(label: str, longest: int = 32) -> str:
    label = printable(label)
    return label if len(label) <= longest else f"{label[: longest - 1]}…"


def _shade(axes: Axes, shares: np.ndarray, texts: list[list[str]], rows: list[str], columns: list[str]) -> None:
    """A matrix of labelled squares, darker where `shares` is nearer to 1."""
    axes.imshow(shares, cmap="Blues", vmin=-0.05, vmax=1.05, aspect="auto")
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), map(_short, columns), **(slant if max(map(len, columns)) > 6 else {}))
    axes.set_yticks(range(len(rows)), map(_short, rows))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), share in np.ndenumerate(shares):
        if text := texts[row][column]:
            colour = "white" if share > 0.55 else "#111827"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8, in_layout=False)


def heatmap(x: str, y: str, columns: list[str], rows: list[str], panels: dict[str, list[list[float | None]]]) -> Figure:
    values = np.array(list(panels.values()), float)
    low, span = np.nanmin(values), (np.nanmax(values) - np.nanmin(values)) or 1
    size = max(4.5, len(panels) * (0.6 * len(columns) + 0.4) + 0.8), 0.4 * len(rows) + 1.5
    figure = Figure(size, layout="constrained")
    plots = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, title, grid in zip(plots, panels, values, strict=True):
        texts = [["-" if np.isnan(value) else f"{value:.1f}" for value in row] for row in grid]
        _shade(axes, (grid - low) / span, texts, rows, columns)
        axes.set(title=title, xlabel=x)
    plots[0].set_ylabel(y)
    return figure


def confusion(classes: list[str], counts: list[list[int]]) -> Figure:
    matrix, side = np.array(counts), min(14.0, max(4.2, 0.28 * len(classes) + 2.2))
    figure = Figure((side + 0.3, side), layout="constrained")
    axes = figure.subplots()
    texts = [[str(count) if count and len(classes) <= 60 else "" for count in row] for row in counts]
    _shade(axes, matrix / np.maximum(1, matrix.sum(1, keepdims=True)), texts, classes, classes)
    axes.set(xlabel="predicted class", ylabel="true class")
    return figure
