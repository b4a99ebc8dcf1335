"""Generated scenes for detection: bright hulls on water, among dull rocks that are not objects."""

import math
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from harness.data.cache import Plan
from harness.data.samples import SPLITS, Box, Sample, Shares, sha256
from harness.data.scenes import COLOURS, axis, cover, ground, random_state, texture
from harness.data.splits import apportion

VERSION = 1
"""Raise it when the pictures change."""
_EMPTY_EVERY = 12


def _layout(random: np.random.RandomState, labels: Iterator[str], least: int) -> list[Box]:
    """At least so many boxes, each in its own cell of a grid, in shares of the side."""
    side = 2 if least <= 4 else 3
    count = min(side * side, max(least, random.randint(1, 4)))
    boxes = []
    for cell in random.permutation(side * side)[:count].tolist():
        length = random.uniform(0.58, 0.92)
        width, height = (length, length * random.uniform(0.45, 0.65))[:: random.choice((1, -1))]
        x, y = cell % side + random.uniform(0, 1 - width), cell // side + random.uniform(0, 1 - height)
        x1, y1, x2, y2 = (round(value / side, 4) for value in (x, y, x + width, y + height))
        boxes.append(Box(next(labels), x1, y1, x2, y2))
    return boxes


def _paint(name: str, classes: tuple[str, ...], sample: Sample, size: int) -> np.ndarray:
    random = random_state(f"paint {name} {sample.id}")
    image = ground(random, size, (35, 70, 105), 9)
    across, down = axis(size)[None], axis(size)[:, None]
    for x, y, radius in random.uniform((0, 0, 0.04), (1, 1, 0.1), (random.randint(0, 4), 3)).tolist():
        cover(image, radius - np.hypot(across - x, down - y), np.array((95, 100, 90), np.float32))
    for box in sample.boxes:
        halves = (box.x2 - box.x1) / 2, (box.y2 - box.y1) / 2
        offsets = across - (box.x1 + halves[0]), down - (box.y1 + halves[1])
        along, abeam = offsets if halves[0] > halves[1] else offsets[::-1]
        along, length, beam = along * int(random.choice((1, -1))), max(halves), min(halves)
        hull = np.minimum(length - abs(along), beam * (1 - np.maximum(0, along / length) ** 3) - abs(abeam))
        index = classes.index(box.label)
        colour = (COLOURS[(index + 4) % len(COLOURS)] * 0.6 + 80 + random.normal(0, 8, 3)).astype(np.float32)
        cover(image, hull, colour + texture(box.label, size))
        cabin = np.minimum(0.25 * length - abs(along + 0.35 * length), 0.5 * beam - abs(abeam))
        cover(image, cabin, COLOURS[(index // len(COLOURS) + 3) % len(COLOURS)])
    return image.clip(0, 255).round().astype(np.uint8)


def plan_harbours(name: str, classes: tuple[str, ...], count: int, shares: Shares) -> Plan:
    """`count` scenes. Classes take turns, so that even a split of a few images holds them all; a few are empty."""
    splits: dict[str, list[Sample]] = {}
    for split, part in zip(SPLITS, apportion(count, shares), strict=True):
        labels, random = cycle(classes), random_state(f"layout {name} {split}")
        filled = [index % _EMPTY_EVERY != 7 for index in range(part)]
        least = math.ceil(len(classes) / max(1, sum(filled)))
        splits[split] = [
            Sample(f"{split}/{index}", Path(), boxes=_layout(random, labels, least) if full else (), relative=True)
            for index, full in enumerate(filled)
        ]
    return Plan(
        classes,
        splits,
        {
            one.id: sha256(f"{VERSION} {name} {classes} {one.id} {one.boxes}")
            for part in splits.values()
            for one in part
        },
        lambda sample, size: _paint(name, classes, sample, size),
    )
