"""Which SSD to build, and from which weights."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from detection.extra import require
from detection.network import Detector
from harness import weights as pretrained
from harness.site import Site
from harness.weights import IMAGENET

SMALLEST_SIZE = 32
PRIORS = {"small": (21, 45, 99, 153, 207, 261, 315), "voc": (30, 60, 111, 162, 213, 264, 315)}


class _Backbone(NamedTuple):
    label: str
    module: dict[str, Any]
    maps: int
    """How many of the six maps it gives. The neck adds the rest."""
    channels: tuple[int, ...]
    """Of the six maps, in units of the width."""
    neck: dict[str, Any]
    gflop: float
    """Of a forward pass at 300 px."""
    megabytes: float


_NO_L2 = {"l2_norm_scale": None}
_BACKBONES = {
    "vgg16": _Backbone("VGG16", {"type": "SSDVGG16"}, 2, (8, 16, 8, 4, 4, 4), {"l2_norm_scale": 20}, 61, 95),
    "resnet50": _Backbone(
        "RESNET50", {"type": "SSDResNet"}, 1, (16, 8, 8, 4, 4, 4), {**_NO_L2, "norm_cfg": {"type": "BN"}}, 50, 55
    ),
    "resnet18": _Backbone(
        "RESNET18", {"type": "SSDResNet", "depth": 18, "max_pool": True}, 2, (2, 4, 4, 2, 2, 2), _NO_L2, 5.3, 15
    ),
}


class Parts(NamedTuple):
    """What a method adds to plain SSD."""

    maconv: bool = False
    decoder: bool = False
    dynamic: bool = False
    """RobustDet's discriminator, mixed convolutions and sampled latent."""


class Pretrained(pretrained.Pretrained):
    """Settings with a network that starts from ImageNet. A local file must have torchvision's layer names."""

    def imagenet_arch(self) -> str:
        raise NotImplementedError

    def imagenet(self) -> str:
        return pretrained.torchvision_weights(self.imagenet_arch())

    def check(self, site: Site) -> None:
        require()
        super().check(site)

    def load_into(self, module: Any, site: Site) -> None:
        """Give a plain backbone, or the discriminator, its pretrained weights."""
        if source := self.source():
            tensors = pretrained.read(pretrained.locate(source, site))
            pretrained.load_into(module, tensors, source, skip=(*module.new_layers, *module.unused_weights))


class SSD(Pretrained):
    """SSD300 at 300 px. At other sizes its six maps shrink or grow with the image."""

    backbone: Literal["vgg16", "resnet50", "resnet18"] = "vgg16"
    """`resnet18` is not in the paper: it costs a twelfth as much, for CPUs."""
    priors: Literal["small", "voc"] | Annotated[tuple[PositiveFloat, ...], Field(min_length=7, max_length=7)] = "small"
    """Seven sizes in pixels: level l has squares of side s[l] and √(s[l]·s[l+1]). `small` is for aerial data."""
    width: int = Field(default=64, ge=8)
    """Channels in the first stage. Only 64 has ImageNet weights."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.width != 64 and self.weights == IMAGENET:
            raise ValueError("only width=64 has ImageNet weights. Set weights=None.")
        if any(small >= large for small, large in pairwise(self.prior_sizes)):
            raise ValueError(f"the sizes in `priors` must rise, found {self.priors}.")
        return self

    @property
    def label(self) -> str:
        return _BACKBONES[self.backbone].label

    @property
    def prior_sizes(self) -> Sequence[float]:
        return PRIORS[self.priors] if isinstance(self.priors, str) else self.priors

    def imagenet_arch(self) -> str:
        return self.backbone

    def smoke(self) -> Self:
        return self.replace(weights=None, width=8)

    def gflop(self, size: int) -> float:
        """Of one image's forward pass, roughly. Narrow layers run far from a processor's peak, hence the floor."""
        return _BACKBONES[self.backbone].gflop * (size / 300) ** 2 * max(self.width / 64, 0.2) ** 2

    def megabytes(self) -> float:
        return _BACKBONES[self.backbone].megabytes * (self.width / 64) ** 2

    def mmdet_config(self, classes: int, size: int, parts: Parts = Parts()) -> dict[str, Any]:  # noqa: B008
        """The `model` of an mmdet config. It takes RGB images normalised with ImageNet's mean and deviation."""
        backbone, sizes = _BACKBONES[self.backbone], list(self.prior_sizes)
        channels = [factor * self.width for factor in backbone.channels]
        side = math.ceil(size / 64)
        # The last two levels are unpadded, as in SSD300, where the map leaves room for that.
        stride, padding = (1, 0) if side >= 5 else (2, 1)
        last = (side - 2, side - 4) if side >= 5 else (math.ceil(side / 2), 1)
        return {
            "type": "RobustSSD",
            "backbone": {**backbone.module, "width": self.width, "maconv": parts.maconv},
            "neck": {
                "type": "SSDNeck",
                "in_channels": channels[: backbone.maps],
                "out_channels": channels,
                "level_strides": [2] * (4 - backbone.maps) + [stride] * 2,
                "level_paddings": [1] * (4 - backbone.maps) + [padding] * 2,
                **backbone.neck,
            },
            "bbox_head": {
                "type": "BatchedSSDHead",
                "in_channels": channels,
                "num_classes": classes,
                "anchor_generator": {
                    "type": "SSDAnchorGenerator",
                    "scale_major": False,
                    "strides": [8, 16, 32, 64, size // last[0], size // last[1]],
                    "ratios": [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
                    "min_sizes": sizes[:-1],
                    "max_sizes": sizes[1:],
                },
                "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [0.1, 0.1, 0.2, 0.2]},
            },
            "decoder": {"type": "ImageDecoder", "width": self.width} if parts.decoder else None,
            "discriminator": {"type": "Discriminator", "width": self.width} if parts.dynamic else None,
            "variational": parts.dynamic,
            "test_cfg": {"score_thr": 0.01, "nms": {"type": "nms", "iou_threshold": 0.45}, "max_per_img": 200},
        }

    def build(self, classes: Sequence[str], size: int, parts: Parts = Parts()) -> Detector:  # noqa: B008
        """The untrained detector."""
        return Detector(self.mmdet_config(len(classes), size, parts), list(classes), size)

    def start(self, classes: Sequence[str], size: int, site: Site) -> Detector:
        """The plain detector that training starts from."""
        detector = self.build(classes, size)
        self.load_into(detector.model.backbone, site)
        return detector
