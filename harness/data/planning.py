"""From what a reader found to what a dataset will hold: classes, the draw, boxes and splits."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from harness.data import images
from harness.data.cache import Plan
from harness.data.files import remembered
from harness.data.images import Facts, Reading
from harness.data.samples import SPLITS, Box, Listing, Sample, Shares, Task, counted, folded
from harness.data.splits import assign
from harness.errors import InputError, unknown


def _where(sample: Sample) -> Path:
    return sample.source or sample.path


def validate(samples: Sequence[Sample], task: Task) -> None:
    """Refuse a listing that contradicts itself."""
    seen: dict[str, Sample] = {}
    for sample in samples:
        if seen.setdefault(sample.id, sample) is not sample:
            raise InputError(f"{seen[sample.id].path} and {sample.path} are both {sample.id!r}. Keep one copy.")
        if sample.split not in (None, *SPLITS):
            raise InputError(f"{sample.path}: {unknown('split', str(sample.split), SPLITS)}")
        if (sample.split is None) != (samples[0].split is None):
            raise InputError(f"Only one of {samples[0].path} and {sample.path} is in a split. Put all in one, or none.")
        if task == "classification" and (not isinstance(sample.label, str) or sample.boxes):
            raise InputError(f"{sample.path} needs a class name as its label. For boxes, set has_boxes = True.")
        if task == "detection" and sample.label is not None:
            raise InputError(f"{sample.path} has a label, but in a detection dataset only its boxes have labels.")
        for box in sample.boxes:
            if not isinstance(box.label, str) or not box.label or not all(map(math.isfinite, box[1:5])):
                raise InputError(f"{_where(sample)}: expected a class name and four finite numbers, but found {box}.")


def named(
    samples: Sequence[Sample], classes: Sequence[str] | None, aliases: Mapping[str, str]
) -> tuple[tuple[str, ...], list[Sample]]:
    """The classes, and the samples with labels spelt like them. Unless given, they are those found, sorted."""
    found: dict[str, Sample] = {}
    for sample in samples:
        for label in [box.label for box in sample.boxes] if sample.label is None else [sample.label]:
            found.setdefault(label, sample)
    if classes is None:
        first: dict[str, str] = {}
        spelling = {label: first.setdefault(label.casefold(), label) for label in sorted(found)}
        classes = list(first.values())
    else:
        known = {folded(name): label for name, label in ({name: name for name in classes} | dict(aliases)).items()}
        spelling = {}
        for label, sample in found.items():
            if label not in classes and folded(label) not in known:
                raise InputError(f"{_where(sample)}: {unknown('class', label, classes)}")
            spelling[label] = label if label in classes else known[folded(label)]
    if any(old != new for old, new in spelling.items()):
        samples = [
            sample._replace(
                label=sample.label and spelling[sample.label],
                boxes=[box._replace(label=spelling[box.label]) for box in sample.boxes],
            )
            for sample in samples
        ]
    return tuple(classes), list(samples)


def _fitted(samples: Sequence[Sample], facts: Mapping[str, Facts], report: Listing) -> list[Sample]:
    """The samples with boxes inside their images, in shares of the sides, in one order whatever the format."""
    empty, outside, resized, result = [], [], [], []
    for sample in samples:
        _, width, height, _ = facts[sample.id]
        if sample.stated_size not in (None, (width, height)):
            if sample.stated_size == (height, width):
                raise InputError(
                    f"{_where(sample)} gives the size {height} x {width}, but {sample.path} is {width} x {height} when "
                    "upright, so the boxes may be turned. Correct the size, or remove the image's EXIF orientation."
                )
            resized.append(sample.id)
        boxes = []
        for box in sample.boxes:
            sides = (width, height) * 2
            # To 1/100 pixel, which removes the rounding of formats that store shares.
            given = [round(v * (side if sample.relative else 1), 2) for v, side in zip(box[1:5], sides, strict=True)]
            x1, y1, x2, y2 = inside = [min(max(0, value), side) for value, side in zip(given, sides, strict=True)]
            if x2 <= x1 or y2 <= y1:
                empty.append(sample.id)
                continue
            if inside != given:
                outside.append(sample.id)
            boxes.append(Box(box.label, x1 / width, y1 / height, x2 / width, y2 / height, bool(box.difficult)))
        result.append(sample._replace(boxes=sorted(boxes), relative=True) if sample.boxes else sample)
    report.warn("Boxes with no area inside their image are left out", empty)
    report.warn("Boxes past the edge of their image are cut to it", outside)
    report.warn("Annotations give another size than their image has, and the image's is used", resized)
    return result


def make_plan(
    drawn: Sequence[Sample],
    also_train: Sequence[Sample],
    shares: Shares,
    reading: Reading,
    listing: Listing,
) -> Plan:
    """Hash and split the images drawn from a listing."""
    samples = [*drawn, *also_train]
    values = remembered(f"image 2 {reading}", partial(images.inspect, reading=reading), [one.path for one in samples])
    facts = {sample.id: Facts(*value) for sample, value in zip(samples, values, strict=True)}
    digests = {name: fact.digest for name, fact in facts.items()}
    report = Listing(warnings=list(listing.warnings))
    samples = _fitted(samples, facts, report)
    splits, left_out = assign(samples[: len(drawn)], digests, shares, samples[len(drawn) :])
    report.warn(
        "Duplicates across splits: images with a copy in val or test are left out of the earlier split",
        (sample.id for sample in left_out),
    )
    own = {sample.split for sample in drawn}
    if "val" in own and "test" not in own:
        report.warnings.append("There is no test split, so val serves as test and a new val is held out from train.")
    if splits["train"]:
        trained = {sample.label for sample in splits["train"]}
        report.warn(
            "Classes with no training images", sorted({str(one.label) for one in drawn if one.label not in trained})
        )
    clipped = sorted(((fact.clipped, name) for name, fact in facts.items() if fact.clipped), reverse=True)
    report.warnings += counted(
        f"Images have values outside 0 to {reading.scale}, which are clipped",
        (f"{name} ({100 * share:.2g}%)" for share, name in clipped),
    )
    return Plan(
        listing.classes,
        splits,
        digests,
        lambda sample, size: images.read(sample.path, size, reading, digests[sample.id]),
        warnings=report.warnings,
    )
