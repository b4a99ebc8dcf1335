"""Attacking and scoring a detector on a split. It needs neither Ray nor a store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import torch
from torch import Tensor

from detection.attacks import DetectorAttack
from detection.boxes import Objects
from detection.losses import image_loss
from detection.network import Detector
from harness.config import Precision
from harness.data import Split
from harness.engine.ascent import input_gradient, is_dead
from harness.engine.batches import Images
from harness.engine.device import attack_batch_size, compute_dtype, device_of, true_float32
from harness.engine.frozen import FrozenCopy, held_still
from harness.engine.train import derived_seed
from harness.errors import InputError
from harness.results.detections import Detected, detection_records, detection_statistics
from harness.results.layout import CLEAN


@dataclass(frozen=True)
class AttackedBatch:
    indices: list[int]
    """Places in the split."""
    images: dict[str, Tensor]
    """Under `clean`, and under each attack's key."""
    dead: Tensor
    """Per image, whether it has objects and yet a float32 gradient that is all zero or not finite."""


@dataclass(frozen=True)
class Evaluation:
    records: pa.Table
    """Each image's detections and objects, under `clean` and under each attack's key."""
    dead_gradients: list[bool]
    """For each image with objects, whether gradient attacks cannot move on it."""
    largest_change: dict[str, float]
    """The l-infinity size that each attack reached, by key."""

    def mean_ap(self) -> dict[str, dict[str, float]]:
        """`mAP` (11-point) and `mAP_area` in percent, by key. It is empty if the images hold no objects."""
        return Detected(detection_statistics(self.records, replicates=0)).headline()


def attacked_batches(
    detector: Detector,
    split: Split,
    attacks: Sequence[DetectorAttack],
    *,
    limit: int | None = None,
    precision: Precision = "fast",
    seed: int = 0,
    batch_size: int | None = None,
) -> Iterator[AttackedBatch]:
    """The first `limit` images of a split, clean and attacked. An image's random draws depend only on its id."""
    if split.images.shape[1:3] != (detector.size, detector.size):
        raise InputError(f"The detector takes {detector.size} px images, found {split.images.shape[1]}. Set Data.size.")
    device, count = device_of(detector), min(len(split), limit or len(split))
    pixels = Images(split.images[:count], device)
    fast = FrozenCopy(detector, precision, passes=count * sum(attack.passes for attack in attacks))
    networks = [fast] + [FrozenCopy(detector, "float32")] * (compute_dtype(device, precision) != torch.float32)
    for indices in torch.arange(count).split(batch_size or attack_batch_size(device, detector.size, detector.size)):
        clean = pixels[indices].to(detector.priors.dtype)
        images = {CLEAN: clean, **{attack.key: clean.clone() for attack in attacks}}
        dead = torch.zeros(len(indices), dtype=torch.bool)
        if attacks:
            targets = detector.targets([Objects.of(split, at) for at in indices.tolist()])
            dead = targets.counts > 0
            for network in networks:  # Where half precision loses the gradient, float32 takes over.
                if not len(chosen := dead.nonzero()[:, 0]):
                    break
                wanted = targets.take(chosen)
                gradient = input_gradient(lambda x: image_loss(network(x), wanted), clean[chosen])[1]  # noqa: B023
                dead[chosen] = is_dead(gradient).cpu()
                chosen = chosen if network is networks[-1] else chosen[~dead[chosen]]
                for attack in attacks:
                    seeds = (derived_seed(seed, type(attack).__name__, split.ids[at]) for at in indices[chosen])
                    generators = [torch.Generator().manual_seed(each) for each in seeds]
                    images[attack.key][chosen] = attack.run(network, clean[chosen], targets.take(chosen), generators)
        yield AttackedBatch(indices.tolist(), images, dead)


def evaluate(
    detector: Detector,
    split: Split,
    attacks: Sequence[DetectorAttack] = (),
    *,
    limit: int | None = None,
    precision: Precision = "fast",
    seed: int = 0,
    batch_size: int | None = None,
) -> Evaluation:
    """Detect on clean and attacked images, on the detector's device.

    The split's images have the detector's size, and its labels are places in `detector.classes`. Attacks may run on
    a fast copy, but what is scored is the detector itself in float32.
    """
    found: dict[str, list[dict[str, Tensor]]] = {key: [] for key in (CLEAN, *(attack.key for attack in attacks))}
    dead, largest = list[bool](), dict.fromkeys(found, 0.0)
    batches = attacked_batches(
        detector, split, attacks, limit=limit, precision=precision, seed=seed, batch_size=batch_size
    )
    for batch in batches:
        with held_still(detector), true_float32(device_of(detector)):
            for key, images in batch.images.items():
                found[key] += detector.detect(images)
                largest[key] = max(largest[key], float((images - batch.images[CLEAN]).abs().max()))
        dead += batch.dead[[not split.difficult[at].all() for at in batch.indices]].tolist()
    count = len(found[CLEAN])
    truth = [
        {"boxes": split.boxes[at], "labels": split.box_labels[at], "difficult": split.difficult[at]}
        for at in range(count)
    ]
    return Evaluation(detection_records(detector.classes, split.ids[:count], truth, found), dead, largest)
