"""95% intervals and paired comparisons, over test images and seeds."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Z = 1.959963984540054
"""The 97.5th percentile of the normal distribution."""


@dataclass(frozen=True)
class Measure:
    """One model's value of one metric."""

    value: float
    n: int | None = None
    """The number of images behind it."""
    noise: np.ndarray | None = None
    """For scores: what each unit adds to the sampling error, in points. Dot products of these are covariances."""
    units: tuple[str, ...] = ()
    """What the entries of `noise` stand for: images, or bootstrap replicates. Equal names pair."""
    signed: bool = False
    """Whether it is a difference of two scores."""


def _aligned(measures: Sequence[Measure]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The measures' noise, a row each, on the union of their units."""
    units = measures[0].units
    if all(measure.units is units or measure.units == units for measure in measures):
        return np.array([measure.noise for measure in measures]), units
    places = {unit: place for place, unit in enumerate(dict.fromkeys(u for m in measures for u in m.units))}
    noise = np.zeros((len(measures), len(places)))
    for row, measure in zip(noise, measures, strict=True):
        row[[places[unit] for unit in measure.units]] = measure.noise
    return noise, tuple(places)


def combine(measures: Sequence[Measure], weights: Sequence[float] | None = None) -> Measure:
    """A weighted sum, by default the mean. Negative weights make a paired difference."""
    factors = np.full(len(measures), 1 / len(measures)) if weights is None else np.asarray(weights, float)
    value = float(factors @ [measure.value for measure in measures])
    n = min((measure.n for measure in measures if measure.n is not None), default=None)
    if any(measure.noise is None for measure in measures):
        return Measure(value, n)
    noise, units = _aligned(measures)
    return Measure(value, n, factors @ noise, units, bool((factors < 0).any()) or measures[0].signed)


@functools.cache
def _student(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def _spread(seeds: Sequence[Measure]) -> tuple[float, float]:
    """The variance of the mean over seeds, and the number of standard errors that make a 95% interval.

    Seeds and images are crossed random effects. The scatter between seeds already holds the noise that seeds do not
    share, so only the covariance between seeds is added for the images.
    """
    noise, _ = _aligned(seeds)
    count = len(seeds)
    products = noise @ noise.T
    if count == 1:
        return float(products[0, 0]), Z
    images = max(0.0, float(products.sum() - products.trace()) / (count * (count - 1)))
    between = float(np.var([seed.value for seed in seeds], ddof=1)) / count
    # Seeds that agree by chance must not make the mean far surer than the test images allow.
    variance = max(images + between, float(products.mean()) / 2)
    share = between / variance if variance else 0.0
    # Between z and Student's t. A power of 1 is Cochran and Cox's rule, which covers too often with three seeds.
    return variance, Z + (_student(count - 1) - Z) * share**1.25


def interval(seeds: Sequence[Measure]) -> tuple[float, float] | None:
    """The 95% interval of the mean of one measure per seed, in percent. None for what is not a score.

    It is Wilson's interval at the number of independent images that would give the same variance. For an accuracy
    with one seed, that is the plain Wilson interval.
    """
    if any(seed.noise is None for seed in seeds):
        return None
    mean = sum(seed.value for seed in seeds) / len(seeds) / 100
    variance, critical = _spread(seeds)
    n = max(1, min(seed.n or 0 for seed in seeds))
    # One more image's worth of doubt keeps the interval open where no variance was seen.
    variance = variance / 100**2 + 1 / n**2
    if seeds[0].signed:
        half = critical * math.sqrt(variance)
        return 100 * max(-1.0, mean - half), 100 * min(1.0, mean + half)
    mean = min(1.0, max(0.0, mean))
    pull = critical**2 * variance / (mean * (1 - mean) + 1 / n)
    centre, half = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return 100 * max(0.0, min(mean, (centre - half) / (1 + pull))), 100 * min(
        1.0, max(mean, (centre + half) / (1 + pull))
    )


def difference(first: Sequence[Measure], second: Sequence[Measure]) -> tuple[float, float, float]:
    """First minus second, with its 95% interval, paired by image and by seed. Seeds without a partner are left out."""
    gaps = [combine(pair, (1, -1)) for pair in zip(first, second, strict=False)]
    bounds = interval(gaps)
    if bounds is None:
        raise ValueError("Only scores that come from per-image records can be compared.")
    return sum(gap.value for gap in gaps) / len(gaps), *bounds
