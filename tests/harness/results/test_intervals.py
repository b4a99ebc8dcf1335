"""Coverage against a known truth. As a script, it prints the figures in docs/leaderboard.md."""

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import binomtest

from harness.results.intervals import Measure, difference, interval
from harness.results.metrics import Verdicts

CASES = [(0.95, 400), (0.85, 200), (0.5, 400), (0.25, 2000), (0.05, 400)]
"""True accuracy, test images."""
SEED_SPREADS = (0.0, 0.1, 0.3)
"""In standard deviations of the images' difficulty. At 50%, that is 0, 4 and 12 points between seeds."""


def accuracy(right):
    return Verdicts(tuple(range(len(right))), *[right] * 4).ratio(right)


def models(random, truth, difficulty, seeds, spread):
    """Seeds of a method whose mean accuracy is `truth`. They mostly find the same images hard."""
    error = 0.8**0.5 * difficulty + 0.2**0.5 * random.normal(size=(seeds, len(difficulty)))
    error += spread * random.normal(size=(seeds, 1))
    return [accuracy(right) for right in error < ndtri(truth) * np.hypot(1, spread)]


def coverage(truth, n, seeds, spread, trials):
    random = np.random.default_rng(0)
    bounds = np.array([interval(models(random, truth, random.normal(size=n), seeds, spread)) for _ in range(trials)])
    return 100 * np.mean((bounds[:, 0] <= 100 * truth) & (100 * truth <= bounds[:, 1]))


def paired_coverage(seeds, spread, trials):
    random, covered = np.random.default_rng(0), 0
    for _ in range(trials):
        difficulty = random.normal(size=400)
        _, low, high = difference(*(models(random, truth, difficulty, seeds, spread) for truth in (0.8, 0.75)))
        covered += low <= 5 <= high
    return 100 * covered / trials


def map_coverage(images, trials):
    """One detector on fresh test sets. Its true mAP is that on 20,000 images."""
    from harness.results.detections import Detected, detection_records, detection_statistics
    from tests.support.stored import scenes

    random = np.random.default_rng(0)
    truth, found = scenes(random, 20_000)
    records = detection_records(list("abc"), list(map(str, range(len(truth)))), truth, {"clean": found})
    true = Detected(detection_statistics(records, 0))
    drawn = [
        Detected(detection_statistics(records.take(random.permutation(len(truth))[:images]))) for _ in range(trials)
    ]
    bounds = {metric: np.array([interval([each.measure(metric)]) for each in drawn]) for metric in ("mAP", "mAP_area")}
    values = {metric: true.measure(metric).value for metric in bounds}
    return {m: 100 * np.mean((bounds[m][:, 0] <= value) & (value <= bounds[m][:, 1])) for m, value in values.items()}


@pytest.mark.parametrize(("right", "n"), [(0, 10), (1, 10), (170, 200), (400, 400), (1, 1)])
def test_one_seed_gives_wilsons_interval(right, n):
    expected = binomtest(right, n).proportion_ci(method="wilson")
    assert interval([accuracy(np.arange(n) < right)]) == pytest.approx((100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize("right", [0, 50, 100])
def test_identical_seeds_are_no_surer_than_one(right):
    one = accuracy(np.arange(100) < right)
    low, high = interval([one] * 3)
    assert (low, high) == pytest.approx(interval([one]))
    assert high - low > 3


@pytest.mark.parametrize(("truth", "n"), [case for case in CASES if case[1] < 1000])
@pytest.mark.parametrize(("seeds", "spread"), [(1, 0), *((3, spread) for spread in SEED_SPREADS)])
def test_intervals_cover_the_truth(truth, n, seeds, spread):
    assert 93 <= coverage(truth, n, seeds, spread, 1500) <= 98


@pytest.mark.parametrize(("seeds", "spread"), [(1, 0), (3, 0), (3, 0.1)])
def test_paired_differences_cover_the_truth(seeds, spread):
    assert 93 <= paired_coverage(seeds, spread, 1000) <= 98


def test_images_pair_by_name_and_not_by_position():
    one = accuracy(np.arange(100) < 60)
    backwards = Measure(one.value, one.n, one.noise[::-1], one.units[::-1])
    assert difference([one], [backwards]) == pytest.approx(difference([one], [one]))


if __name__ == "__main__":
    for truth, n in CASES:
        several = [coverage(truth, n, 3, spread, 10_000) for spread in SEED_SPREADS]
        print(truth, n, np.round([coverage(truth, n, 1, 0, 10_000), *several], 1))
    print("paired", paired_coverage(1, 0, 10_000), *(paired_coverage(3, spread, 10_000) for spread in SEED_SPREADS))
    for images in (60, 400):
        print(images, map_coverage(images, 600))
