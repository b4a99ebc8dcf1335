"""An mmdet SSD as a plain module: images in [0, 1] go in, and per-prior predictions come out."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from detection.boxes import Objects, Outputs, Targets, assign
from detection.extra import require
from harness.engine.normalize import IMAGENET_MEAN, IMAGENET_STD, Normalize

if TYPE_CHECKING:
    from detection.modules.detector import Trace

PER_CLASS = 200
"""Boxes of one class that enter NMS."""


class Detector(nn.Module):
    """`config` is an mmdet model config, `size` the side of its images, and `mean` and `std` are in [0, 1] units.

    With `bgr` the network, and so `mean` and `std`, take blue first. The images given to it are always RGB.
    """

    priors: Tensor

    def __init__(
        self,
        config: Mapping[str, Any],
        classes: Sequence[str],
        size: int,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        bgr: bool = False,
    ) -> None:
        require()
        import detection.modules  # noqa: F401, I001  (It registers our modules, and mmdet's.)
        from mmdet.registry import MODELS
        from mmengine import ConfigDict, DefaultScope

        super().__init__()
        self.classes, self.size, self.bgr = tuple(classes), size, bgr
        self.settings = {"config": config, "classes": classes, "size": size, "mean": mean, "std": std, "bgr": bgr}
        """The arguments that build it again."""
        self.normalize = Normalize(mean, std)
        with DefaultScope.overwrite_default_scope("mmdet"):
            self.model: Any = MODELS.build(ConfigDict(copy.deepcopy(config)))
        with torch.no_grad():
            scores, _ = self.model.eval()(torch.zeros(1, 3, size, size))
        priors = self.model.train().bbox_head.prior_generator.grid_priors([s.shape[2:] for s in scores], device="cpu")
        self.register_buffer("priors", torch.cat(priors), persistent=False)

    def inputs(self, images: Tensor) -> Tensor:
        """Images as the mmdet model takes them."""
        return self.normalize(images.flip(1) if self.bgr else images).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Outputs:
        return Outputs.of(*self.model(self.inputs(images)))

    def trace(self, images: Tensor, shares: Tensor | None = None) -> "Trace":
        """For our own detectors: a pass that also gives the latent."""
        return self.model.trace(self.inputs(images), shares)

    def latent(self, images: Tensor) -> Tensor:
        """The backbone's stride-8 map, or for a detector that is not ours its first."""
        return (
            self.trace(images).latent if hasattr(self.model, "trace") else self.model.backbone(self.inputs(images))[0]
        )

    def mebiparameters(self) -> float:
        """The number of parameters over 2^20, the MAConv paper's "M"."""
        return sum(parameter.numel() for parameter in self.parameters()) / 2**20

    def reconstruct(self, latent: Tensor) -> Tensor:
        return self.model.decoder(latent, (self.size, self.size))

    def targets(self, objects: Sequence[Objects]) -> Targets:
        """What the priors should predict, for the objects of each image."""
        boxes = [torch.tensor(each.boxes).view(-1, 4) for each in objects]
        labels = [torch.tensor(each.labels, dtype=torch.int64) for each in objects]
        return assign(self.priors, boxes, labels, len(self.classes), self.model.bbox_head.bbox_coder)

    @torch.no_grad()
    def detect(self, images: Tensor) -> list[dict[str, Tensor]]:
        """Each image's `boxes`, `scores` and `labels`, best first and on the CPU, as its `test_cfg` selects them."""
        from torchvision.ops import batched_nms

        outputs, rules, coder = self(images), self.model.test_cfg, self.model.bbox_head.bbox_coder
        if not all(output.isfinite().all() for output in outputs):
            raise FloatingPointError("The detector's outputs are not finite, so it cannot be scored.")
        best = outputs.logits.softmax(2)[..., :-1].topk(min(PER_CLASS, len(self.priors)), dim=1)
        found = []
        for all_scores, places, offsets in zip(*best, outputs.offsets, strict=True):
            ranks, labels = (all_scores > rules["score_thr"]).nonzero(as_tuple=True)
            scores, at = all_scores[ranks, labels], places[ranks, labels]
            boxes = coder.decode(self.priors[at], offsets[at], max_shape=(self.size, self.size))
            kept = batched_nms(boxes, scores, labels, rules["nms"]["iou_threshold"])[: rules["max_per_img"]]
            found.append({"boxes": boxes[kept].cpu(), "scores": scores[kept].cpu(), "labels": labels[kept].cpu()})
        return found
