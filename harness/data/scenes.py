"""Generated aerial scenes for classification, on which an attack breaks a standard model and a defence holds.

Each class has two cues. A fine texture, fainter than 8/255, is always right: standard training leans on it, and an
attack can repaint it. A bold landmark is right for most images, and is all that adversarial training can rely on.
"""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from harness.data.cache import Plan
from harness.data.samples import SPLITS, Sample, Shares, sha256
from harness.data.splits import apportion, interleaved

VERSION = 1
"""Raise it when the pictures change."""
TEXTURE = 5.0
"""The texture's amplitude, of 255."""
MISLEADING = 0.2
"""The share of images that show another class's landmark."""
COLOURS = np.array(
    [
        (215, 190, 70),
        (30, 70, 175),
        (35, 35, 40),
        (205, 65, 50),
        (235, 235, 235),
        (150, 70, 170),
        (15, 175, 45),
        (60, 200, 210),
    ],
    np.float32,
)
_SHAPES = 7
_LANDMARKS = {"lake": (1, 1), "road": (2, 2), "town": (3, 3), "fields": (0, 0)} | {
    "airfield": (2, 4),
    "crossing": (4, 2),
    "forest": (1, 6),
    "island": (5, 1),
    "quarry": (6, 3),
    "tanks": (3, 4),
}
"""Shape and colour of the built-in scenes' classes. Other classes get theirs by place."""


def random_state(name: str) -> np.random.RandomState:
    """Unlike a Generator's, its numbers are the same in every numpy version."""
    return np.random.RandomState(int(sha256(name)[:8], 16))


@lru_cache(maxsize=8)
def axis(size: int) -> np.ndarray:
    """The centres of a row of pixels, in shares of the side."""
    return (np.arange(size, dtype=np.float32) + 0.5) / size


def ground(random: np.random.RandomState, size: int, colour: tuple[int, int, int], relief: float) -> np.ndarray:
    """Smoothly mottled land or water: size x size x 3 float32, of 255."""
    knots = random.normal(0, relief, (5, 5, 1)) + random.normal(0, relief / 3, (5, 5, 3)) + colour
    weights = np.maximum(0, 1 - np.abs(axis(size)[:, None] * 4 - np.arange(5, dtype=np.float32)))
    rows = (weights @ knots.astype(np.float32).reshape(5, 15)).reshape(size, 5, 3)
    return weights @ rows


def cover(image: np.ndarray, inside: np.ndarray, colour: np.ndarray) -> None:
    """Paint a shape, given as the depth of each pixel inside it in shares of the side."""
    image += np.clip(inside * len(image) + 0.5, 0, 1)[..., None] * (colour - image)


def _landmark(shape: int, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Depth inside a shape that is centred on u = v = 0."""
    match shape:
        case 0:  # Strips of crops.
            return np.minimum(0.36 - np.maximum(abs(u), abs(v)), 0.085 - abs((u + 0.135) % 0.27 - 0.135))
        case 1:  # Two ponds that have run together.
            return np.maximum(0.25 - np.hypot(u + 0.08, v), 0.19 - np.hypot(u - 0.17, v - 0.09))
        case 2:  # A road with a bend.
            return 0.12 - abs(v - 0.3 * u * u)
        case 3:  # Four blocks.
            return 0.12 - np.maximum(abs(abs(u) - 0.18), abs(abs(v) - 0.18))
        case 4:  # A crossing.
            return 0.07 - np.minimum(abs(u), abs(v))
        case 5:  # A moat.
            return 0.09 - abs(np.hypot(u, v) - 0.27)
        case _:  # A wedge.
            return np.minimum(v + 0.22, (0.38 - v) * 0.55 - abs(u) * 0.83)


@lru_cache(maxsize=64)
def texture(label: str, size: int) -> np.ndarray:
    """A class's weave: a tile of 4 x 4 pixels that adds no colour, repeated."""
    random = random_state(f"texture {label}")
    tile = np.stack([random.permutation(16) % 2 * 2 - 1 for _ in range(3)], axis=1).reshape(4, 4, 3)
    return (TEXTURE * np.tile(tile, (size // 4 + 1, size // 4 + 1, 1))[:size, :size]).astype(np.float32)


def _paint(name: str, classes: Sequence[str], sample: Sample, size: int) -> np.ndarray:
    random = random_state(f"{name} {sample.id}")
    label = str(sample.label)
    shown = classes.index(label)
    if random.rand() < MISLEADING and len(classes) > 1:
        shown = (shown + random.randint(1, len(classes))) % len(classes)
    by_place = shown % _SHAPES, shown % len(COLOURS)
    shape, colour = _LANDMARKS[classes[shown]] if set(classes) <= _LANDMARKS.keys() else by_place
    image = ground(random, size, (105, 120, 85), 12)
    (x, y), angle, zoom = random.uniform(0.38, 0.62, 2), random.uniform(0, 2 * np.pi), random.uniform(0.85, 1.15)
    across, down = axis(size)[None] - np.float32(x), axis(size)[:, None] - np.float32(y)
    cos, sin = np.float32(np.cos(angle) / zoom), np.float32(np.sin(angle) / zoom)
    inside = _landmark(shape, cos * across + sin * down, cos * down - sin * across)
    cover(image, inside, (COLOURS[colour] + random.normal(0, 8, 3)).astype(np.float32))
    return (image.clip(10, 245) + texture(label, size)).round().astype(np.uint8)


def plan_scenes(name: str, classes: tuple[str, ...], count: int, shares: Shares) -> Plan:
    """`count` scenes, spread evenly over the classes."""
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for label, each in zip(classes, apportion(count, [1] * len(classes)), strict=True):
        for split, part in zip(SPLITS, apportion(each, shares), strict=True):
            splits[split] += [Sample(f"{split}/{label}/{index}", Path(), label) for index in range(part)]
    return Plan(
        classes,
        {split: interleaved(samples) for split, samples in splits.items()},
        {one.id: sha256(f"{VERSION} {name} {classes} {one.id}") for samples in splits.values() for one in samples},
        lambda sample, size: _paint(name, classes, sample, size),
    )
