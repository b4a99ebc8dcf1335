"""The decoder that reconstructs a clean image from a detector's features, and its two losses as mmdet modules."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from detection.losses import consistency_loss, reconstruction_loss
from harness.engine.normalize import IMAGENET_MEAN

_LAYERS = ((8, "padded"), (4, "up"), (4, ""), (2, "up"), (2, ""), (1, ""), (1, "padded"), (0.5, "up"))
"""Channels in units of the width. At 300 px the sides are 38, 78, 76, 154, 152, 150, 150, 302, and then 300."""
_REACH = 160 / 255


@MODELS.register_module()
class ImageDecoder(nn.Module):
    """From a stride-8 map to an RGB image on the [0, 1] scale, within 160/255 of the colour `mean`."""

    mean: Tensor

    def __init__(self, in_channels: int = 512, width: int = 64, mean: Sequence[float] = IMAGENET_MEAN) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for factor, kind in _LAYERS:
            channels = max(1, int(factor * width))
            if kind == "up":
                self.layers.append(nn.ConvTranspose2d(in_channels, channels, 3, stride=2, output_padding=1))
            else:
                self.layers.append(nn.Conv2d(in_channels, channels, 3, padding=int(kind == "padded")))
            self.layers.extend([nn.BatchNorm2d(channels), nn.LeakyReLU(0.01, inplace=True)])
            in_channels = channels
        self.layers.append(nn.Conv2d(in_channels, 3, 3))
        self.register_buffer("mean", torch.tensor(list(mean)).view(1, 3, 1, 1), persistent=False)

    def forward(self, latent: Tensor, size: Sequence[int]) -> Tensor:
        """`size` is the image's height and width. The layers give exactly 300, and other sizes are resampled."""
        images = self.mean + _REACH * self.layers(latent).to(self.mean.dtype).tanh()
        return images if images.shape[2:] == tuple(size) else F.interpolate(images, tuple(size), mode="bilinear")


@MODELS.register_module()
class ReconstructionLoss(nn.Module):
    """L_rec of reconstructed and clean images in [0, 1], weighted."""

    def __init__(self, loss_weight: float = 0.16) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, reconstructed: Tensor, clean: Tensor) -> Tensor:
        return self.loss_weight * reconstruction_loss(reconstructed, clean)


@MODELS.register_module()
class ConsistencyLoss(nn.Module):
    """L_cr of two sets of class logits, weighted."""

    def __init__(self, loss_weight: float = 5.0, temperature: float = 1.0) -> None:
        super().__init__()
        self.loss_weight, self.temperature = loss_weight, temperature

    def forward(self, first: Tensor, second: Tensor, counted: Tensor | None = None) -> Tensor:
        return self.loss_weight * consistency_loss(first, second, counted, self.temperature)
