"""SSD as an mmdet detector, with the optional parts of the robust ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import MODELS
from torch import Tensor, nn

from detection.boxes import Outputs
from detection.modules.backbones import xavier
from detection.modules.convolutions import MixedConv, Mixture, replace_convolutions

_LARGEST_LOG_VARIANCE = 10


class Trace(NamedTuple):
    """A training pass, with what the losses need from inside it."""

    outputs: Outputs
    latent: Tensor
    """What the decoder reads."""
    mean: Tensor
    log_variance: Tensor | None


@MODELS.register_module()
class RobustSSD(SingleStageDetector):
    """Plain SSD, unless it is given:

    - `decoder`: the config of a module that reconstructs the image from the backbone's stride-8 map, in training;
    - `discriminator`: the config of a module by whose output every convolution mixes four kernels;
    - `variational`: that map is then sampled in training, with a learned variance.
    """

    def __init__(self, decoder: Any = None, discriminator: Any = None, variational: bool = False, **ssd: Any) -> None:
        super().__init__(**ssd)
        xavier(self.neck)
        if hasattr(self.neck, "l2_norm"):
            nn.init.constant_(self.neck.l2_norm.weight, self.neck.l2_norm.scale)
        channels, kernel = self.backbone.latent_channels, self.backbone.latent_kernel
        self.log_variance = xavier(nn.Conv2d(channels, channels, kernel, padding=kernel // 2)) if variational else None
        self.mixture = Mixture()
        if discriminator:
            plain = (name for name, layer in self.named_modules() if type(layer) is nn.Conv2d)
            replace_convolutions(self, plain, partial(MixedConv.replacing, mixture=self.mixture))
        self.discriminator = MODELS.build(discriminator) if discriminator else None
        self.decoder = MODELS.build({"in_channels": channels, **decoder}) if decoder else None

    @contextmanager
    def mixing(self, inputs: Tensor, shares: Tensor | None = None) -> Iterator[None]:
        """Inside, the convolutions mix their kernels by `shares`, or else as the discriminator says for `inputs`."""
        self.mixture.shares = self.discriminator(inputs) if shares is None and self.discriminator else shares
        try:
            yield
        finally:
            self.mixture.shares = None

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        with self.mixing(inputs):
            return super().forward(inputs, data_samples, mode)

    def trace(self, inputs: Tensor, shares: Tensor | None = None) -> Trace:
        """A pass over normalised images. The latent is sampled only in training mode."""
        with self.mixing(inputs, shares):
            before, mean = self.backbone.encode(inputs)
            latent, log_variance = mean, None
            if self.log_variance is not None and self.training:
                log_variance = self.log_variance(before).clamp(max=_LARGEST_LOG_VARIANCE)
                latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            outputs = Outputs.of(*self.bbox_head(self.neck(self.backbone.finish(latent))))
        return Trace(outputs, latent, mean, log_variance)
