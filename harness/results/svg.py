"""Line and scatter plots as SVG. A report holds dozens, which Matplotlib would take half a minute to draw."""

import math
import textwrap
from collections.abc import Iterator
from html import escape

from harness.results.curves import Panel, Point

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
SHAPES = ("m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.5-3.5h7v7h-7z", "m0-5l4.5 8h-9z", "m0-5l5 5l-5 5l-5-5z")
WIDTH, HEIGHT, LEFT, RIGHT = 360, 190, 46, 346
LETTER = 6.2
"""A generous width for one character."""


def _ticks(low: float, high: float) -> list[float]:
    """Round percentages that take in a range."""
    low, high = max(0.0, min(low - 0.5, 95.0)), min(100.0, max(high + 0.5, 5.0))
    step = next(step for step in (1, 2, 5, 10, 20) if high - low <= 5 * step)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _text(x: float, y: float, text: str, more: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(text)}</text>'


def _marker(index: int, x: float, y: float, tip: str = "") -> str:
    shape, colour = SHAPES[index % len(SHAPES)], COLOURS[index % len(COLOURS)]
    return f'<path d="M{x:.1f} {y:.1f}{shape}" fill="{colour}" stroke="#fff"><title>{escape(tip)}</title></path>'


def _line(index: int, path: str, more: str = 'stroke-width="1.6"') -> str:
    dashes = ' stroke-dasharray="5 3"' if index >= len(COLOURS) else ""
    return f'<path d="{path}" fill="none" stroke="{COLOURS[index % len(COLOURS)]}" {more}{dashes}/>'


def draw(panel: Panel) -> str:
    points = [point for series in panel.series.values() for point in series]
    heights = [y for point in points for y in (point.y, point.low, point.high) if y is not None]
    xs = panel.ticks or _ticks(min(point.x for point in points), max(point.x for point in points))
    ys = _ticks(min(heights), max(heights))
    title = textwrap.wrap(panel.title, 50)
    top = 16 * len(title) + 16
    bottom = top + HEIGHT

    def across(x: float) -> float:
        return LEFT + 8 + (x - xs[0]) / (xs[-1] - xs[0] or 1) * (RIGHT - LEFT - 16)

    def up(y: float) -> float:
        return bottom - (y - ys[0]) / (ys[-1] - ys[0]) * HEIGHT

    def series(index: int, name: str, points: list[Point]) -> Iterator[str]:
        yield _line(index, "M" + " ".join(f"{across(point.x):.1f} {up(point.y):.1f}" for point in points))
        for point in points if panel.markers else ():
            x = across(point.x)
            if point.low is not None and point.high is not None:
                yield _line(index, f"M{x:.1f} {up(point.low):.1f}V{up(point.high):.1f}", 'opacity=".45"')
            yield _marker(index, x, up(point.y), f"{name or panel.y}: {point.y:.1f} at {point.x:.4g}")

    bold = 'font-size="12" font-weight="600" fill="#111827"'
    parts = [_text(8, 18 + 16 * number, line, bold) for number, line in enumerate(title)]
    for y in ys:
        parts.append(f'<path d="M{LEFT} {up(y):.1f}H{RIGHT}" stroke="#e5e7eb"/>')
        parts.append(_text(LEFT - 6, up(y) + 4, f"{y:g}", 'text-anchor="end"'))
    last = -math.inf
    for x in xs:
        if across(x) - last > 3 * LETTER:
            parts.append(_text(last := across(x), bottom + 16, f"{x:g}"))
    parts.append(_text((LEFT + RIGHT) / 2, bottom + 32, panel.x))
    parts.append(_text(-(top + bottom) / 2, 14, panel.y, 'text-anchor="middle" transform="rotate(-90)"'))
    x, y = 12.0, bottom + 52
    for index, (name, members) in enumerate(panel.series.items()):
        parts += series(index, name, members)
        if name:
            label = name if len(name) <= 50 else f"{name[:49]}…"
            if x > 12 and x + 22 + LETTER * len(label) > WIDTH:
                x, y = 12.0, y + 16
            parts.append(_line(index, f"M{x:.0f} {y - 4}h18") if len(members) > 1 else "")
            parts.append(_marker(index, x + 9, y - 4, name) if panel.markers else "")
            parts.append(_text(x + 22, y, label, ""))
            x += 38 + LETTER * len(label)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 10}" width="{WIDTH * 1.5:.0f}" role="img" '
        f'aria-label="{escape(panel.title)}" font-family="system-ui, sans-serif" font-size="10.5" fill="#4b5563">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )
