"""Every metric, computed from per-image records. Scores are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from harness.errors import InputError, unknown
from harness.results.intervals import Measure, combine
from harness.results.layout import CLEAN
from harness.results.records import NO_TARGET, class_names

CLASS_REPORT = ("precision", "recall", "f1", "support")
CLASSIFICATION = ("clean_acc", "adv_acc", "accuracy", "acc_drop", "asr", "ata", *CLASS_REPORT)
DETECTION = ("mAP", "mAP_area")
SUMMARY = ("epoch_time", "params")
"""Read from a job's summary, like any name that is not known here."""
METRICS = (*CLASSIFICATION, *DETECTION, *SUMMARY)
LOWER_IS_BETTER = ("asr", "acc_drop")

MACRO, WEIGHTED = "Macro Avg", "Weighted Avg"


@dataclass(frozen=True)
class Verdicts:
    """What became of each image under one attack, or under the worst of several."""

    images: tuple[str, ...]
    label: np.ndarray
    prediction: np.ndarray
    counted: np.ndarray
    """False for images of a target class."""
    success: np.ndarray
    """Given the target label or, where there is none, any wrong label."""

    @property
    def correct(self) -> np.ndarray:
        right: np.ndarray = self.prediction == self.label
        return right

    def on(self, images: tuple[str, ...]) -> "Verdicts":
        if images is self.images or images == self.images:
            return self
        places = {image: place for place, image in enumerate(self.images)}
        keep = [places[image] for image in images]
        return Verdicts(images, self.label[keep], self.prediction[keep], self.counted[keep], self.success[keep])

    def ratio(self, above: np.ndarray, below: np.ndarray | None = None) -> Measure:
        """A sum over images divided by another, by default their number. 0/0 counts as 0."""
        below = np.ones(len(above)) if below is None else below
        total = max(1.0, float(below.sum()))
        share = float(above.sum()) / total
        return Measure(100 * share, int(np.count_nonzero(below)), (above - share * below) * (100 / total), self.images)


def numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers without nulls. Unlike `to_numpy`, this does not spend half a second importing pandas."""
    return np.from_dlpack(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def rows_by_attack(records: pa.Table) -> dict[str, np.ndarray]:
    """The row numbers of each attack key, in order of first appearance."""
    attacks = records["attack"].combine_chunks().dictionary_encode()
    codes = numbers(attacks.indices)
    return {key: np.flatnonzero(codes == code) for code, key in enumerate(attacks.dictionary.to_pylist())}


class Classified:
    """A classifier's records, ready to be measured."""

    def __init__(self, records: pa.Table) -> None:
        self.classes = class_names(records)
        self.attacks: dict[str, Verdicts] = {}
        encoded = records["image"].combine_chunks().dictionary_encode()
        names, codes = tuple(encoded.dictionary.to_pylist()), numbers(encoded.indices)
        label, prediction, target = (numbers(records[name]) for name in ("label", "prediction", "target"))
        success = np.where(target == NO_TARGET, prediction != label, prediction == target)
        counted, everything = target != label, np.arange(len(names))
        for key, rows in rows_by_attack(records).items():
            images = names if np.array_equal(codes[rows], everything) else tuple(names[code] for code in codes[rows])
            self.attacks[key] = Verdicts(images, label[rows], prediction[rows], counted[rows], success[rows])

    def _shared(self, attacks: Sequence[str]) -> list[Verdicts]:
        """The attacks' verdicts on the images that all of them saw."""
        for key in attacks:
            if key not in self.attacks:
                raise unknown("attack key", key, self.attacks)
        found = [self.attacks[key] for key in attacks]
        images = found[0].images
        for other in found[1:]:
            if other.images is not images:
                seen = set(other.images)
                images = tuple(image for image in images if image in seen)
        if not images:
            raise InputError("The attacks have no image in common.")
        return [verdicts.on(images) for verdicts in found]

    def worst(self, attacks: Sequence[str]) -> Verdicts:
        """Per image: the first wrong prediction, and success if any attack had it."""
        worst, *others = self._shared(attacks)
        for other in others:
            worst = replace(
                worst,
                prediction=np.where(worst.correct, other.prediction, worst.prediction),
                counted=worst.counted & other.counted,
                success=worst.success | other.success,
            )
        return worst

    def confusion(self, attacks: Sequence[str]) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        worst, size = self.worst(attacks), len(self.classes)
        return np.bincount(worst.label * size + worst.prediction, minlength=size * size).reshape(size, size)

    def measure(self, metric: str, attacks: Sequence[str] = (CLEAN,), row: str | None = None) -> Measure:
        if metric not in CLASSIFICATION:
            raise unknown("metric of a classifier", metric, CLASSIFICATION)
        worst = self.worst([CLEAN] if metric == "clean_acc" else attacks)
        if metric in CLASS_REPORT:
            return self._report(worst, metric, MACRO if row is None else row)
        if metric == "acc_drop":
            clean = self._shared([*attacks, CLEAN])[-1]
            return combine([clean.ratio(clean.correct), worst.ratio(worst.on(clean.images).correct)], (1, -1))
        if metric not in ("ata", "asr"):
            return worst.ratio(worst.correct)
        if not worst.counted.any():
            raise InputError(f"Every image belongs to a target class, so {metric} is undefined.")
        return worst.ratio((worst.correct if metric == "ata" else worst.success) & worst.counted, worst.counted)

    def _report(self, verdicts: Verdicts, metric: str, row: str) -> Measure:
        def of_class(index: int) -> Measure:
            true, said = verdicts.label == index, verdicts.prediction == index
            if metric == "support":
                return Measure(float(true.sum()), int(true.sum()))
            below = {"precision": said, "recall": true, "f1": (said.astype(float) + true) / 2}[metric]
            return verdicts.ratio(true & said, below)

        if row in self.classes:
            return of_class(self.classes.index(row))
        if row not in (MACRO, WEIGHTED):
            raise unknown("class", row, [*self.classes, MACRO, WEIGHTED])
        total = len(verdicts.images)
        if metric == "support":
            return Measure(float(total), total)
        present = np.union1d(verdicts.label, verdicts.prediction)
        shares = [float((verdicts.label == index).mean()) for index in present]
        return replace(combine([of_class(index) for index in present], shares if row == WEIGHTED else None), n=total)

    def headline(self) -> dict[str, dict[str, float]]:
        found = {}
        for key, verdicts in self.attacks.items():
            names = ["clean_acc"] if key == CLEAN else ["adv_acc"]
            if key != CLEAN and verdicts.counted.any():
                names += ["ata", "asr"]
            if key != CLEAN and CLEAN in self.attacks:
                names.append("acc_drop")
            found[key] = {name: self.measure(name, [key]).value for name in names}
        return found


def headline(records: pa.Table) -> dict[str, dict[str, float]]:
    """The main scores of each attack key, in percent.

    `clean` has `clean_acc`; an attack has `adv_acc`, `ata`, `asr` and, if there are clean records, `acc_drop`.
    For a detector, every key has `mAP` and `mAP_area`.
    """
    if "boxes" in records.column_names:
        from harness.results.detections import Detected, detection_statistics

        return Detected(detection_statistics(records, replicates=0)).headline()
    return Classified(records).headline()
