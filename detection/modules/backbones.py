"""SSD's backbones, each split at the stride-8 map that the decoder reads, and RobustDet's discriminator."""

from typing import Any

from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from detection.modules.convolutions import KERNELS, MAConv, replace_convolutions

_CONV4_3 = 21


def xavier(module: nn.Module) -> nn.Module:
    """How SSD starts the layers that ImageNet does not give it."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


@MODELS.register_module()
class SSDVGG16(BaseModule):
    """VGG16 with SSD's conv6 and conv7. Its weights are named as in torchvision and in mmdet's `SSDVGG`.

    `width` is the first stage's channels. `maconv` makes the nine convolutions before conv4_3 MAConv.
    """

    new_layers = ("features.31.", "features.33.")
    unused_weights = ("pre_logits.", "head.", "classifier.")

    def __init__(self, width: int = 64, maconv: bool = False, init_cfg: Any = None) -> None:
        super().__init__(init_cfg)
        layers: list[nn.Module] = []
        channels = 3
        for stage, (factor, depth) in enumerate(((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))):
            for _ in range(depth):
                convolution = nn.Conv2d(channels, channels := factor * width, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
                # The decoder reads conv4_3 before its ReLU.
                layers += [convolution, nn.ReLU(inplace=len(layers) != _CONV4_3)]
            layers.append(nn.MaxPool2d(2, ceil_mode=True) if stage < 4 else nn.MaxPool2d(3, 1, 1))
        layers += [xavier(nn.Conv2d(channels, 2 * channels, 3, padding=6, dilation=6)), nn.ReLU(inplace=True)]
        layers += [xavier(nn.Conv2d(2 * channels, 2 * channels, 1)), nn.ReLU(inplace=True)]
        self.features = nn.Sequential(*layers)
        self.latent_channels, self.latent_kernel = channels, 3
        if maconv:
            early = (str(at) for at in range(_CONV4_3) if isinstance(layers[at], nn.Conv2d))
            replace_convolutions(self.features, early, MAConv.replacing)

    def _through(self, maps: Tensor, start: int, stop: int | None) -> Tensor:
        for layer in list(self.features)[start:stop]:
            maps = layer(maps)
        return maps

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The input of conv4_3, and its output before the ReLU."""
        before = self._through(images, 0, _CONV4_3)
        return before, self.features[_CONV4_3](before)

    def finish(self, latent: Tensor) -> tuple[Tensor, ...]:
        """The maps that the neck reads."""
        first = self.features[_CONV4_3 + 1](latent)
        return first, self._through(first, _CONV4_3 + 2, None)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.finish(self.encode(images)[1])


def _resnet(depth: int, width: int, stages: int) -> dict[str, Any]:
    layout = {"strides": (1, 2, 2, 2)[:stages], "dilations": (1,) * stages, "out_indices": (stages - 1,)}
    return {"depth": depth, "base_channels": width, "num_stages": stages, "norm_eval": False, **layout}


@MODELS.register_module()
class SSDResNet(ResNet):
    """A ResNet up to `layer3`, with weights named as in torchvision. `maconv` makes its 3 x 3 convolutions MAConv.

    Without the stem's max-pool, `layer3` has stride 8 and is the one output. With it, `layer2` and `layer3` are.
    """

    new_layers = ()
    unused_weights = ("layer4.", "fc.")

    def __init__(
        self, depth: int = 50, width: int = 64, max_pool: bool = False, maconv: bool = False, init_cfg: Any = None
    ) -> None:
        super().__init__(**_resnet(depth, width, 3), init_cfg=init_cfg)
        self.max_pool = max_pool
        self.latent_channels, self.latent_kernel = self.feat_dim // (2 if max_pool else 1), 1
        if maconv:
            found = (name for name, layer in self.named_modules() if getattr(layer, "kernel_size", None) == (3, 3))
            replace_convolutions(self, found, MAConv.replacing)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The stride-8 map, as both the variance layer's input and the latent."""
        maps = self.relu(self.norm1(self.conv1(images)))
        if self.max_pool:
            maps = self.layer2(self.layer1(self.maxpool(maps)))
        else:
            maps = self.layer3(self.layer2(self.layer1(maps)))
        return maps, maps

    def finish(self, latent: Tensor) -> tuple[Tensor, ...]:
        first = latent.relu()  # It changes only a sampled latent.
        return (first, self.layer3(first)) if self.max_pool else (first,)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.finish(self.encode(images)[1])


@MODELS.register_module()
class Discriminator(ResNet):
    """RobustDet's adversarial image discriminator: a ResNet-18 that gives each image its shares of the kernels."""

    new_layers = unused_weights = ("fc.",)

    def __init__(self, width: int = 64, init_cfg: Any = None) -> None:
        super().__init__(**_resnet(18, width, 4), init_cfg=init_cfg)
        self.fc = nn.Linear(self.feat_dim, KERNELS)

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(super().forward(images)[0].mean((2, 3))).to(self.fc.weight.dtype).softmax(1)
