"""Per-image outcomes of a detector, and PASCAL VOC mAP at IoU 0.5 from them.

An evaluation job saves two tables:

    records = detection_records(classes, images, truth, {"clean": [...], attack.key: [...]})
    context.save_table(records)
    context.save_table(detection_statistics(records), STATISTICS)
"""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from harness.errors import InputError, unknown
from harness.results.intervals import Measure
from harness.results.layout import CLEAN
from harness.results.metrics import DETECTION, numbers, rows_by_attack
from harness.results.records import class_names

STATISTICS = "statistics.parquet"
IOU = 0.5
REPLICATES = 500
RECALLS = np.arange(101) / 100
"""Where precision-recall curves are sampled."""

_FLOATS, _INTEGERS = pa.list_(pa.float32()), pa.list_(pa.int32())
SCHEMA = pa.schema(
    [
        ("attack", pa.string()),  # An attack key, or `clean`.
        ("image", pa.string()),
        ("boxes", _FLOATS),  # x1, y1, x2, y2 of each detection in turn.
        ("scores", _FLOATS),
        ("labels", _INTEGERS),
        ("true_boxes", _FLOATS),
        ("true_labels", _INTEGERS),
        ("difficult", pa.list_(pa.uint8())),
    ]
)
_STATISTICS_SCHEMA = pa.schema(
    [
        ("attack", pa.string()),
        ("label", pa.int32()),  # Classes without objects have no row.
        ("images", pa.int32()),
        ("images_of_class", pa.int32()),
        ("mAP", _FLOATS),  # The class's AP as a fraction, then that of each bootstrap replicate.
        ("mAP_area", _FLOATS),
        ("precision", _FLOATS),  # The best at or beyond each of `RECALLS`.
    ]
)

Objects = Mapping[str, ArrayLike]


def detection_records(
    classes: Sequence[str],
    images: Sequence[str],
    truth: Sequence[Objects],
    detections_by_attack: Mapping[str, Sequence[Objects]],
) -> pa.Table:
    """One row per attack and image.

    Each image's truth holds `boxes` (N x 4: x1, y1, x2, y2) and `labels`, and may hold `difficult`. Its detections
    hold `boxes` on the same scale, `scores` and `labels`. Arrays and CPU tensors both do.
    """

    def lists(entries: Sequence[Objects], extra: str, dtype: type) -> tuple[pa.Array, pa.Array, pa.Array]:
        labels = [np.asarray(entry["labels"], np.int32).ravel() for entry in entries]
        boxes = [np.asarray(entry["boxes"], np.float32).ravel() for entry in entries]
        extras: list[np.ndarray] = [
            np.asarray(entry[extra] if extra == "scores" else entry.get(extra, np.zeros(len(each))), dtype).ravel()
            for entry, each in zip(entries, labels, strict=True)
        ]
        for image, label, box, other in zip(images, labels, boxes, extras, strict=True):
            if not len(box) / 4 == len(other) == len(label) or ((label < 0) | (label >= len(classes))).any():
                raise ValueError(f"{image}: boxes, {extra} and labels (0 to {len(classes) - 1}) must match.")
        return pa.array(boxes, _FLOATS), pa.array(labels, _INTEGERS), pa.array(extras)

    true_boxes, true_labels, difficult = lists(truth, "difficult", np.uint8)
    blocks = []
    for attack, detections in detections_by_attack.items():
        boxes, labels, scores = lists(detections, "scores", np.float32)
        columns = [[attack] * len(images), list(images), boxes, scores, labels, true_boxes, true_labels, difficult]
        blocks.append(pa.table(dict(zip(SCHEMA.names, columns, strict=True)), SCHEMA))
    return pa.concat_tables(blocks).replace_schema_metadata({"classes": json.dumps(list(classes))})


@dataclass(frozen=True)
class _Flat:
    """The boxes of all images end to end."""

    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    extra: np.ndarray
    """Scores, or the difficult flags."""
    starts: np.ndarray

    @classmethod
    def of(cls, records: pa.Table, *names: str) -> "_Flat":
        boxes, labels, extra = (records[name].combine_chunks() for name in names)
        counts = numbers(labels.value_lengths())
        flat = numbers(boxes.flatten()).reshape(-1, 4), numbers(labels.flatten()), numbers(extra.flatten())
        return cls(np.repeat(np.arange(len(counts)), counts), *flat, np.append(0, np.cumsum(counts)))


def _matches(found: _Flat, truth: _Flat) -> np.ndarray:
    """For each detection, the object of its class that it overlaps best, or -1 if that is below the threshold."""
    matches = np.full(len(found.labels), -1)
    for image in np.flatnonzero(np.diff(found.starts) * np.diff(truth.starts)):
        rows = slice(found.starts[image], found.starts[image + 1])
        objects = np.arange(truth.starts[image], truth.starts[image + 1])
        objects = objects[np.argsort(truth.extra[objects], kind="stable")]  # A tie goes to the object that counts.
        (x1, y1, x2, y2), (u1, v1, u2, v2) = found.boxes[rows].T[..., None], truth.boxes[objects].T
        shared = (np.minimum(x2, u2) - np.maximum(x1, u1)).clip(0) * (np.minimum(y2, v2) - np.maximum(y1, v1)).clip(0)
        union = np.maximum((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - shared, 1e-12)
        overlap = np.where(found.labels[rows, None] == truth.labels[objects], shared / union, 0)
        matches[rows] = np.where(overlap.max(1) >= IOU, objects[overlap.argmax(1)], -1)
    return matches


def _weights(images: Sequence[str], replicates: int) -> np.ndarray:
    """How often each image counts: once, then a Poisson draw per replicate. Equal ids get equal draws in every job."""
    weights = np.ones((len(images), 1 + replicates), np.float32)
    for row, image in zip(weights, images if replicates else (), strict=False):
        seed = int.from_bytes(hashlib.sha256(image.encode()).digest()[:16])
        row[1:] = np.random.default_rng(seed).poisson(1, replicates)
    return weights


def _average_precision(
    image: np.ndarray, hit: np.ndarray, objects: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Both APs of a class under each column of weights. Its detections come sorted; `objects` counts per image."""
    from scipy.sparse import csr_array

    total, gains = objects @ weights, weights[image[hit]]
    right = gains.cumsum(0)
    # Precision peaks only at hits, so the misses between two hits are summed in one product.
    stretch = np.cumsum(hit)[~hit]
    misses = csr_array((np.ones(len(stretch), np.float32), (stretch, image[~hit])), (len(gains) + 1, len(weights)))
    precision = right / np.maximum(right + (misses @ weights).cumsum(0)[:-1], 1)
    best = np.maximum.accumulate(np.vstack([precision, np.zeros_like(total)])[::-1])[::-1]
    columns = np.arange(len(total))
    # Whole numbers are compared, so that a recall of 3/10 reaches the threshold 0.3.
    eleven = np.mean([best[(10 * right < tenth * total).sum(0), columns] for tenth in range(11)], 0)
    area = (best[:-1] * gains).sum(0, dtype=float) / np.maximum(total, 1)
    curve = best[np.searchsorted(100 * right[:, 0].astype(int), np.arange(len(RECALLS)) * int(total[0])), 0]
    forms = {"mAP": eleven, "mAP_area": area}
    return {name: np.where(total > 0, ap, ap[0]) for name, ap in forms.items()} | {"precision": curve}


def detection_statistics(records: pa.Table, replicates: int = REPLICATES) -> pa.Table:
    """AP of each attack and class, with its bootstrap over images and its precision-recall curve."""
    rows = []
    for attack, indices in rows_by_attack(records).items():
        block = records.take(indices)
        found = _Flat.of(block, "boxes", "labels", "scores")
        truth = _Flat.of(block, "true_boxes", "true_labels", "difficult")
        weights, matches = _weights(block["image"].to_pylist(), replicates), _matches(found, truth)
        order = np.argsort(-found.extra, kind="stable")
        order = order[~np.isin(matches[order], np.flatnonzero(truth.extra))]
        image, labels, matches = found.image[order], found.labels[order], matches[order]
        hit = np.zeros(len(order), bool)
        claimed, first = np.unique(matches, return_index=True)
        hit[first[claimed >= 0]] = True
        for label in np.unique(truth.labels[truth.extra == 0]):
            objects = np.bincount(truth.image[(truth.labels == label) & (truth.extra == 0)], minlength=len(block))
            mine = labels == label
            counts = {"images": len(block), "images_of_class": np.count_nonzero(objects)}
            curves = _average_precision(image[mine], hit[mine], objects.astype(np.float32), weights)
            rows.append({"attack": attack, "label": label, **counts, **curves})
    return pa.Table.from_pylist(rows, _STATISTICS_SCHEMA).replace_schema_metadata(records.schema.metadata)


class Detected:
    """A detector's statistics, ready to be measured."""

    def __init__(self, statistics: pa.Table) -> None:
        self.classes = class_names(statistics)
        self.attacks = rows_by_attack(statistics)
        self._columns = {name: numbers(statistics[name]) for name in ("label", "images", "images_of_class")}
        for name in (*DETECTION, "precision") if self.attacks else ():
            values = numbers(statistics[name].combine_chunks().flatten())
            self._columns[name] = 100 * values.astype(float).reshape(len(statistics), -1)

    def _rows(self, attack: str, row: str | None) -> np.ndarray:
        if not self.attacks:
            raise InputError("The test images hold no objects, so mAP is undefined.")
        if attack not in self.attacks:
            raise unknown("attack key", attack, self.attacks)
        if row is not None and row not in self.classes:
            raise unknown("class", row, self.classes)
        rows = self.attacks[attack]
        rows = rows if row is None else rows[self._columns["label"][rows] == self.classes.index(row)]
        if not len(rows):
            raise InputError(f"The test images hold no {row}, so its AP is undefined.")
        return rows

    def measure(self, metric: str, attacks: Sequence[str] = (CLEAN,), row: str | None = None) -> Measure:
        """mAP, or the AP of the class `row`. Of several attacks, the lowest."""
        if metric not in DETECTION:
            raise unknown("metric of a detector", metric, DETECTION)
        found = []
        for attack in attacks:
            rows = self._rows(attack, row)
            values = self._columns[metric][rows].mean(0)
            n = int(self._columns["images" if row is None else "images_of_class"][rows[0]])
            count = len(values) - 1
            noise = (values[1:] - values[1:].mean()) / np.sqrt(count - 1) if count > 1 else None
            found.append(Measure(float(values[0]), n, noise, _replicate_names(count)))
        return min(found, key=lambda measure: measure.value)

    def precision(self, attack: str = CLEAN, row: str | None = None) -> np.ndarray:
        """The precision-recall curve of a class, or the mean of all: percent at each of `RECALLS`."""
        curve: np.ndarray = self._columns["precision"][self._rows(attack, row)].mean(0)
        return curve

    def headline(self) -> dict[str, dict[str, float]]:
        return {key: {metric: self.measure(metric, [key]).value for metric in DETECTION} for key in self.attacks}


@functools.cache
def _replicate_names(count: int) -> tuple[str, ...]:
    return tuple(f"replicate {index}" for index in range(count))
