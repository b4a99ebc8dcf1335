import random
from collections import Counter
from pathlib import Path

import pytest

from harness.data import SPLITS, Box, Sample
from harness.data.splits import apportion, assign, divide, draw


def labelled(counts):
    return [Sample(f"{label}/{index}", Path(), label) for label, count in counts.items() for index in range(count)]


def test_the_split_never_changes():
    samples = labelled({"a": 10})
    splits, _ = assign(samples, {one.id: one.id for one in samples}, (0.7, 0.2, 0.1))
    assert [one.id for one in splits["val"] + splits["test"]] == ["a/7", "a/9", "a/8"]


@pytest.mark.parametrize(
    ("count", "shares", "expected"),
    [(100, (0.7, 0.2, 0.1), [70, 20, 10]), (4, (0.8, 0.1, 0.1), [2, 1, 1]), (5, (0.9, 0.1, 0), [4, 1, 0])],
)
def test_apportion(count, shares, expected):
    assert apportion(count, shares) == expected


@pytest.mark.parametrize("seed", range(20))
def test_splits_are_a_partition_that_ignores_order_and_keeps_copies_together(seed):
    rng = random.Random(seed)
    samples = labelled({label: rng.randint(1, 40) for label in "abcd"})
    digests = {one.id: str(rng.randrange(10)) if rng.random() < 0.2 else one.id for one in samples}
    shares = rng.choice([(0.7, 0.2, 0.1), (0.5, 0.0, 0.5), (0.0, 0.0, 1.0)])
    splits, left_out = assign(samples, digests, shares)
    assert not left_out
    assert sorted(one.id for name in SPLITS for one in splits[name]) == sorted(digests)
    assert sum(len({digests[one.id] for one in splits[name]}) for name in SPLITS) == len(set(digests.values()))
    assert all(share or not splits[name] for name, share in zip(SPLITS, shares, strict=True))
    assert assign(rng.sample(samples, len(samples)), digests, shares)[0] == splits


def test_a_larger_draw_holds_the_smaller():
    samples = labelled({"a": 50, "b": 7})
    few, many = draw(samples, 10, None), draw(samples, 20, None)
    assert Counter(one.label for one in few) == {"a": 10, "b": 7}
    assert {one.id for one in few} < {one.id for one in many}


def test_detection_splits_have_exact_totals_however_small_the_strata():
    samples = [Sample(str(index), Path(), boxes=[Box(str(index % 377), 0, 0, 1, 1)]) for index in range(1510)]
    splits = divide(samples, {one.id: one.id for one in samples}, (999 / 1510, 111 / 1510, 400 / 1510))
    assert [len(splits[name]) for name in SPLITS] == [999, 111, 400]
