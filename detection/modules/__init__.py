"""Our MMDetection modules. In an mmdet config: `custom_imports = dict(imports=["detection.modules"])`."""

from detection.modules.backbones import SSDVGG16, Discriminator, SSDResNet
from detection.modules.convolutions import MAConv, MixedConv
from detection.modules.decoder import ConsistencyLoss, ImageDecoder, ReconstructionLoss
from detection.modules.detector import RobustSSD
from detection.modules.head import BatchedSSDHead

__all__ = [
    "SSDVGG16",
    "BatchedSSDHead",
    "ConsistencyLoss",
    "Discriminator",
    "ImageDecoder",
    "MAConv",
    "MixedConv",
    "ReconstructionLoss",
    "RobustSSD",
    "SSDResNet",
]
