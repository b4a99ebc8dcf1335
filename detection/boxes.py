"""What passes between a detector, its losses and its attacks."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from harness.data import Split

POSITIVE_IOU = 0.5


class Objects(NamedTuple):
    """The objects of one image."""

    boxes: np.ndarray
    """K x 4: x1, y1, x2, y2 in pixels."""
    labels: np.ndarray

    @classmethod
    def of(cls, split: Split, index: int) -> Self:
        """Those that training and attacks aim at: all but the difficult ones."""
        easy = ~split.difficult[index]
        return cls(split.boxes[index][easy], split.box_labels[index][easy])


class Outputs(NamedTuple):
    """A detector's predictions for N images, P priors and C classes."""

    logits: Tensor
    """N x P x (C + 1), background last."""
    offsets: Tensor
    """N x P x 4, encoded against the priors."""

    @classmethod
    def of(cls, scores: Sequence[Tensor], offsets: Sequence[Tensor]) -> Self:
        """From the maps of an SSD head, in float32 or wider."""

        def flat(maps: Sequence[Tensor]) -> Tensor:
            joined = torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in maps], 1)
            return joined.to(torch.promote_types(joined.dtype, torch.float32))

        boxes = flat(offsets).unflatten(1, (-1, 4))
        return cls(flat(scores).unflatten(1, (boxes.shape[1], -1)), boxes)


class Targets(NamedTuple):
    """What each prior should predict. They depend only on the objects, so an attack assigns them once."""

    labels: Tensor
    """N x P, with C for background."""
    offsets: Tensor
    """N x P x 4, zero for background."""
    positive: Tensor
    """N x P bool."""
    counts: Tensor
    """Positives per image, on the CPU, so that no loss waits for the device."""

    @property
    def positives(self) -> int:
        """What a batch's loss is divided by. As in mmdet, an image without objects counts as one."""
        return int(self.counts.clamp(min=1).sum())

    def take(self, chosen: Tensor | slice) -> "Targets":
        return Targets(*(part[chosen] for part in self))

    def join(self, *others: "Targets") -> "Targets":
        return Targets(*(torch.cat(parts) for parts in zip(self, *others, strict=True)))


def assign(priors: Tensor, boxes: Sequence[Tensor], labels: Sequence[Tensor], classes: int, coder: object) -> Targets:
    """A prior takes the object that it overlaps most, from IoU 0.5, and each object claims its best prior.

    `coder` is an mmdet box coder. A box with no area cannot be encoded, and matches nothing.
    """
    from mmdet.structures.bbox import bbox_overlaps

    wanted = torch.full((len(boxes), len(priors)), classes, device=priors.device)
    matched = priors.repeat(len(boxes), 1, 1)
    for image, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        whole = (box[:, 2:] > box[:, :2]).all(1)
        box, label = box[whole].to(priors, non_blocking=True), label[whole].to(priors.device, non_blocking=True)
        if len(box):
            overlaps = bbox_overlaps(box, priors)
            best, owner = overlaps.max(0)
            # Of two objects with the same best prior the later one wins, as in mmdet.
            order = torch.arange(len(box), device=priors.device)
            claims = torch.full_like(owner, -1).scatter_reduce_(0, overlaps.argmax(1), order, "amax")
            owner = torch.where(claims >= 0, claims, owner)
            wanted[image] = torch.where((claims >= 0) | (best >= POSITIVE_IOU), label[owner], classes)
            matched[image] = box[owner]
    positive = wanted < classes
    offsets = coder.encode(priors.expand_as(matched), matched)  # type: ignore[attr-defined]
    return Targets(wanted, offsets * positive[..., None], positive, positive.sum(1).cpu())
