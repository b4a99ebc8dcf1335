"""A timm network behind its normalisation."""

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor, nn

from harness.engine.normalize import Normalize
from trainables.models.attention import SelfAttention


class Network(nn.Module):
    """Images in [0, 1], N x 3 x H x W, to logits. Methods can also stop at the feature maps or the pooled features."""

    def __init__(self, body: nn.Module, mean: Sequence[float], std: Sequence[float], attention: bool = False) -> None:
        super().__init__()
        self.normalize = Normalize(mean, std)
        self.body: Any = body
        self.attention = SelfAttention(cast(int, body.num_features)) if attention else nn.Identity()

    def maps(self, images: Tensor) -> Tensor:
        """The last stage's output, before any attention block."""
        return self.body.forward_features(self.normalize(images))

    def features(self, images: Tensor) -> Tensor:
        """What the classifier layer reads, N x width."""
        return self.body.forward_head(self.attention(self.maps(images)), pre_logits=True)

    @property
    def classifier(self) -> nn.Module:
        return self.body.get_classifier()

    @property
    def classifier_names(self) -> tuple[str, ...]:
        """How the classifier layer's entries begin in the body's state dict."""
        found = self.classifier
        layers = found if isinstance(found, tuple) else (found,)
        return tuple(f"{name}." for name, module in self.body.named_modules() if module in layers)

    def forward(self, images: Tensor) -> Tensor:
        return self.body.forward_head(self.attention(self.maps(images)))
