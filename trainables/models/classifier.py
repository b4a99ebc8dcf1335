"""Which classifier to build, and from which weights."""

import sys
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import nn

from harness import weights as pretrained
from harness.errors import InputError, unknown
from harness.site import Site
from harness.weights import IMAGENET, Pretrained, torchvision_weights
from trainables.models.network import Network

MODEL = "model.json"
"""Beside a stored job's weights: what is needed to build its network again."""


class Size(NamedTuple):
    gflop: float
    """Of a forward pass at 224 px."""
    megabytes: float


RESNETS = {
    "resnet18": Size(3.6, 45),
    "resnet34": Size(7.3, 85),
    "resnet50": Size(8.2, 95),
    "resnet101": Size(15.6, 170),
    "resnet152": Size(23.0, 235),
}
_ANY_OTHER = Size(10.0, 120)


class Classifier(Pretrained):
    """Any timm architecture, with a new classifier layer. For your own network, subclass it and define `build`."""

    arch: str = "resnet18"
    attention: bool = False
    """Put a self-attention block before the pooling. ResNets only."""
    width: PositiveInt | None = None
    """Channels in the first stage of a narrow ResNet, instead of 64. It has no pretrained weights."""
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """The normalisation that the weights expect. By default, that of the architecture's ImageNet weights."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.attention or self.width) and self.arch not in RESNETS:
            raise ValueError(f"`attention` and `width` need one of {', '.join(RESNETS)}. Found {self.arch!r}.")
        if self.width and self.weights == IMAGENET:
            raise ValueError("a narrow network has no ImageNet weights. Set weights=None.")
        if (self.mean is None) != (self.std is None):
            raise ValueError("give both `mean` and `std`, or neither.")
        return self

    @property
    def from_timm(self) -> bool:
        return type(self).build is Classifier.build

    @property
    def label(self) -> str:
        if not self.from_timm and self.arch == Classifier.model_fields["arch"].default:
            return type(self).__name__
        return self.arch.replace("resnet", "R") if self.arch in RESNETS else self.arch

    def imagenet(self) -> str | None:
        if not self.from_timm:
            return None
        if self.arch in RESNETS:
            return torchvision_weights(self.arch)
        if not (name := _timm_config(self.arch).hf_hub_id):
            raise InputError(f"timm has no pretrained weights for {self.arch}. Set `weights` to a file, or to None.")
        return str(name)

    def check(self, site: Site) -> None:
        if self.from_timm and self.arch not in RESNETS:
            _timm_config(self.arch)
        super().check(site)

    def check_size(self, size: int, site: Site) -> None:
        """Try an unfamiliar network, and its weights, on one image before any training does."""
        source = self.source()
        if self.from_timm and self.arch in RESNETS and source in (None, torchvision_weights(self.arch)):
            return
        try:
            with torch.no_grad():
                shape = tuple(self.start(5, size, site).eval()(torch.zeros(2, 3, size, size)).shape)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.label} fails on {size} px images: {type(error).__name__}: {error}") from None
        if shape != (2, 5):
            raise InputError(f"Expected logits of shape (2, 5) from {self.label} for 2 images and 5 classes: {shape}.")

    def smoke(self) -> Self:
        return self.replace(weights=None, width=8 if self.from_timm and self.arch in RESNETS else None)

    def gflop(self, size: int) -> float:
        """Of one image's forward pass, roughly. Narrow layers run far from a processor's peak, hence the floor."""
        return RESNETS.get(self.arch, _ANY_OTHER).gflop * (size / 224) ** 2 * max((self.width or 64) / 64, 0.4) ** 2

    def megabytes(self) -> float:
        return RESNETS.get(self.arch, _ANY_OTHER).megabytes * ((self.width or 64) / 64) ** 2

    def timm_arguments(self, classes: int, size: int) -> dict[str, Any]:
        options: dict[str, Any] = {"model_name": self.arch, "num_classes": classes}
        if self.width:
            options["channels"] = tuple(self.width << stage for stage in range(4))
        if _timm_config(self.arch).fixed_input_size:
            options["img_size"] = size
        return options

    def body(self, classes: int, size: int) -> nn.Module:
        """timm's untrained network, which expects normalised images."""
        import timm

        return timm.create_model(**self.timm_arguments(classes, size))

    def build(self, classes: int, size: int) -> nn.Module:
        """The untrained network: images in [0, 1] of side `size`, to logits."""
        usual = _timm_config(self.arch)
        return Network(self.body(classes, size), self.mean or usual.mean, self.std or usual.std, self.attention)

    def start(self, classes: int, size: int, site: Site) -> nn.Module:
        """The network that training starts from."""
        network = self.build(classes, size)
        if source := self.source():
            tensors = pretrained.read(pretrained.locate(source, site))
            if isinstance(network, Network):
                tensors = _adapted(tensors, network.body)
                pretrained.load_into(network.body, tensors, source, skip=network.classifier_names)
            else:
                pretrained.load_into(network, tensors, source)
        return network


def _adapted(tensors: dict[str, torch.Tensor], body: nn.Module) -> dict[str, torch.Tensor]:
    """Apply the architecture's own conversion, which resizes a transformer's position embeddings."""
    convert = getattr(sys.modules[type(body).__module__], "checkpoint_filter_fn", None)
    return dict(convert(tensors, body)) if convert else tensors


@cache
def _timm_config(arch: str) -> Any:
    import timm
    from timm.models import PretrainedCfg

    if not timm.is_model(arch):
        raise unknown("architecture", arch, timm.list_models())
    try:
        return timm.get_pretrained_cfg(arch) or PretrainedCfg()
    except RuntimeError:
        raise unknown("pretrained tag", arch, timm.list_pretrained(f"{arch.partition('.')[0]}.*")) from None
