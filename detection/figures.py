"""The pictures of a detection study, from plain arrays."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from harness.results.detections import RECALLS

SHOWN_SCORE = 0.3
_MOST_BOXES, _MOST_CAPTIONS = 50, 6
_LABEL_WIDTH = 28
_TRUE, _FOUND = "#22e06b", "#ff3b30"


def _grid(title: str, rows: int, columns: int, side: float, **shared: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((max(6.0, side * columns + 0.4), side * rows + 0.7), layout="constrained")
    figure.suptitle(title, fontsize=10)
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def picture_grid(title: str, rows: Sequence[str], columns: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Each column has a picture per row, 3 x H x W in [0, 1]. The figure's axes run row by row."""
    figure, grid = _grid(title, len(rows), len(columns), 2.4)
    for column, (name, pictures) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(name)
        for axes, picture in zip(column, pictures, strict=True):
            _, height, width = picture.shape
            axes.imshow(picture.transpose(1, 2, 0).clip(0, 1), extent=(0, width, height, 0))
            axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, name in zip(grid[:, 0], rows, strict=True):
        axes.set_ylabel(fill(name, _LABEL_WIDTH))
    return figure


def draw_boxes(axes: Axes, truth: np.ndarray, found: Mapping[str, Any], classes: Sequence[str]) -> None:
    """Objects in green, and confident detections in red. The best few are captioned."""
    shown = np.flatnonzero(np.asarray(found["scores"]) >= SHOWN_SCORE)[:_MOST_BOXES]
    boxes = np.asarray(found["boxes"])[shown]
    for colour, width, group in ((_TRUE, 1.8, truth), (_FOUND, 1.0, boxes)):
        for x1, y1, x2, y2 in group:
            axes.add_artist(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, lw=width, in_layout=False))
    backing = {"facecolor": "black", "alpha": 0.55, "pad": 0.5, "linewidth": 0}
    for at, (x, y, _, _) in zip(shown[:_MOST_CAPTIONS], boxes, strict=False):
        name = f"{classes[found['labels'][at]]} " if len(classes) > 1 else ""
        caption = f"{name}{float(found['scores'][at]):.2f}"
        axes.text(x, y, caption, color="white", fontsize=6, va="bottom", bbox=backing, clip_on=True, in_layout=False)


def precision_recall(title: str, panels: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """A panel per attack, and in it each method's precision in percent at `RECALLS`."""
    figure, (row,) = _grid(title, 1, len(panels), 2.6, sharey=True)
    for axes, (attack, curves) in zip(row, panels.items(), strict=True):
        for method, precision in curves.items():
            axes.plot(100 * RECALLS, precision, label=method)
        axes.set(title=fill(attack, _LABEL_WIDTH), xlabel="recall (%)", xlim=(0, 100), ylim=(0, 102))
    row[0].set_ylabel("precision (%)")
    _legend(figure, row[0])
    return figure


def feature_maps(title: str, features: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """A t-SNE per method, of the feature vectors of each kind of image together."""
    from sklearn.manifold import TSNE

    figure, (row,) = _grid(title, 1, len(features), 2.6)
    for axes, (method, kinds) in zip(row, features.items(), strict=True):
        vectors = np.concatenate(list(kinds.values()))
        tsne = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), init="random", method="exact", random_state=0)
        for kind, marker, points in zip(kinds, "ox", np.split(tsne.fit_transform(vectors), len(kinds)), strict=True):
            axes.scatter(*points.T, s=14, marker=marker, alpha=0.75, label=kind)
        axes.set(title=method, xticks=[], yticks=[])
    _legend(figure, row[0])
    return figure


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
