"""Training images and their boxes, through mmdet's augmentations. They draw from NumPy's global generator."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from detection.boxes import Objects
from harness.data import Split
from harness.engine.normalize import IMAGENET_MEAN

Augmentation = Literal["ssd", "mild", "none"]
"""`ssd` is the pipeline of mmdet's SSD300. `mild` only flips and zooms a little, which suits short trainings."""

_MIN_IOUS = (0.1, 0.3, 0.5, 0.7, 0.9)
_SMALLEST_CROP = 0.3


class Augmenter:
    """Gives batches of a split: N x 3 x H x W in [0, 1] on the device, and each image's objects."""

    def __init__(self, split: Split, kind: Augmentation, device: torch.device) -> None:
        from mmdet.datasets import transforms as mmdet

        self.split, self.device = split, device
        canvas = [round(255 * value) for value in IMAGENET_MEAN]
        resize = mmdet.Resize(scale=split.images.shape[1:3], keep_ratio=False)
        self._steps: list[Any] = []
        if kind == "ssd":
            self._steps = [mmdet.Expand(canvas), _crop, resize, mmdet.RandomFlip(0.5), mmdet.PhotoMetricDistortion()]
        elif kind == "mild":
            zooms = mmdet.Expand(canvas, ratio_range=(1, 1.4), prob=0.25), mmdet.MinIoURandomCrop((), 0.6)
            self._steps = [*zooms, resize, mmdet.RandomFlip(0.5), mmdet.RandomFlip(0.5, "vertical")]

    def _one(self, index: int) -> tuple[np.ndarray, Objects]:
        from mmdet.structures.bbox import HorizontalBoxes

        image, (boxes, labels) = self.split.images[index], Objects.of(self.split, index)
        sample = {
            "img": np.ascontiguousarray(image[..., ::-1]),  # mmdet's transforms take BGR.
            "img_shape": image.shape[:2],
            "gt_bboxes": HorizontalBoxes(boxes),
            "gt_bboxes_labels": labels,
        }
        for step in self._steps:
            sample = step(sample)
        return sample["img"], Objects(sample["gt_bboxes"].numpy(), sample["gt_bboxes_labels"])

    def __call__(self, indices: Iterable[int]) -> tuple[Tensor, list[Objects]]:
        pixels, objects = zip(*map(self._one, indices), strict=True)
        images = torch.from_numpy(np.stack(pixels)).to(self.device, non_blocking=True)
        return images.flip(3).permute(0, 3, 1, 2).float().div_(255).clamp_(0, 1), list(objects)


def _crop(sample: dict[str, Any]) -> dict[str, Any]:
    """mmdet's crop, without the IoUs that the smallest box cannot reach, each of which it would try fifty times."""
    from mmdet.datasets.transforms import MinIoURandomCrop

    height, width = (int(_SMALLEST_CROP * side) for side in sample["img"].shape[:2])
    reach = sample["gt_bboxes"].areas.numpy().min(initial=np.inf) / (height * width)
    return MinIoURandomCrop([iou for iou in _MIN_IOUS if iou <= reach], _SMALLEST_CROP)(sample)
