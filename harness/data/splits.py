"""Drawing and splitting. Images are ordered by a hash of their ids, so every machine agrees."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from harness.data.samples import SPLITS, Sample, Shares, sha256

DEFAULT_SHARES = (0.7, 0.2, 0.1)
HOLD_OUT_SHARES = (0.9, 0.1, 0.0)


def apportion(count: int, shares: Sequence[float]) -> list[int]:
    """Whole numbers that add up to `count`, in proportion. If there are enough, no share above zero gets none."""
    exact = [Fraction(share).limit_denominator(10**6) for share in shares]
    whole = sum(exact)
    ideal = [count * share / whole for share in exact]
    parts = [int(value) for value in ideal]
    for index in sorted(range(len(parts)), key=lambda i: parts[i] - ideal[i])[: count - sum(parts)]:
        parts[index] += 1
    for index in reversed(range(len(parts))):
        if shares[index] and not parts[index] and max(parts) > 1:
            parts[parts.index(max(parts))] -= 1
            parts[index] = 1
    return parts


def stratum(sample: Sample) -> str:
    """An image's class. For detection it is the commonest among its objects, or "" if it has none."""
    if sample.label is not None:
        return sample.label
    counts = Counter(box.label for box in sample.boxes)
    return min(counts, key=lambda label: (-counts[label], label), default="")


def _grouped(samples: Iterable[Sample], key: Callable[[Sample], str]) -> list[list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return [groups[name] for name in sorted(groups)]


def _shuffled(samples: Iterable[Sample], purpose: str) -> list[Sample]:
    return sorted(samples, key=lambda sample: sha256(f"{purpose} {sample.id}"))


def _take(samples: list[Sample], count: int | None) -> list[Sample]:
    if count is None or count >= len(samples):
        return samples
    sides = _grouped(samples, lambda sample: sample.split or "")
    quotas = apportion(count, [len(side) for side in sides])
    return [sample for side, quota in zip(sides, quotas, strict=True) for sample in _shuffled(side, "draw")[:quota]]


def draw(samples: list[Sample], per_class: int | None, total: int | None) -> list[Sample]:
    """At most so many of each class, then in all. A dataset's own splits keep their proportions."""
    return _take([sample for group in _grouped(samples, stratum) for sample in _take(group, per_class)], total)


def divide(samples: Sequence[Sample], digests: Mapping[str, str], shares: Shares) -> dict[str, list[Sample]]:
    """A stratified split in which images with one digest stay together."""
    side_of: dict[str, int] = {}
    result: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    sides = [side for side in range(3) if shares[side]]
    for group in _grouped(samples, stratum):
        room = apportion(len(group), shares)
        if group[0].label is None:  # Strata of objects can be many and tiny, so round the running total instead.
            have = [len(result[name]) for name in SPLITS]
            room = [want - got for want, got in zip(apportion(sum(have) + len(group), shares), have, strict=True)]
        copies = defaultdict(list)
        for sample in _shuffled(group, "split"):
            copies[digests[sample.id]].append(sample)
        # Those that another class has placed go first, then the largest groups, and single images fill what is left.
        for digest, same in sorted(copies.items(), key=lambda item: (item[0] not in side_of, -len(item[1]))):
            fitting = (side for side in sides if room[side] >= len(same))
            side = side_of.setdefault(digest, next(fitting, max(sides, key=room.__getitem__)))
            room[side] -= len(same)
            result[SPLITS[side]] += same
    return result


def assign(
    samples: Sequence[Sample], digests: Mapping[str, str], shares: Shares, also_train: Sequence[Sample] = ()
) -> tuple[dict[str, list[Sample]], list[Sample]]:
    """The three splits, and the images left out because the dataset's own splits have a copy in a later one."""
    own = {name: [sample for sample in samples if sample.split == name] for name in SPLITS}
    hold_out = bool(own["val"]) != bool(own["test"])
    if not own["val"] and not own["test"]:
        own = divide(samples, digests, shares)
    elif not own["test"]:
        own["val"], own["test"] = [], own["val"]
    own["train"] += also_train

    later: set[str] = set()
    left_out = []
    for name in reversed(SPLITS):
        left_out += [sample for sample in own[name] if digests[sample.id] in later]
        own[name] = [sample for sample in own[name] if digests[sample.id] not in later]
        later.update(digests[sample.id] for sample in own[name])
    if hold_out:
        own = divide(own["train"], digests, HOLD_OUT_SHARES) | {"test": own["test"]}
    # Mixed, so that the first images of a split are a fair sample of it.
    return {name: interleaved(own[name]) for name in SPLITS}, left_out


def interleaved(samples: Iterable[Sample]) -> list[Sample]:
    """An order in which the classes are evenly spread, so that any first part is close to stratified."""
    places = [
        ((rank + 0.5) / len(group), index, sample)
        for index, group in enumerate(_grouped(samples, stratum))
        for rank, sample in enumerate(_shuffled(group, "order"))
    ]
    return [sample for *_, sample in sorted(places, key=lambda place: place[:2])]
