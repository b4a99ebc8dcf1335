"""A fast, frozen copy of a network, for gradients with respect to its input."""

import copy
from typing import Any

from torch import Tensor, nn

from harness.config import Precision


class FrozenCopy:
    """An eval-mode copy of `model` that maps float32 NCHW images in [0, 1] to float32 outputs."""

    def __init__(self, model: nn.Module, precision: Precision = "fast", *, passes: float = 0) -> None:
        self._model = model
        self._copy = copy.deepcopy(model).eval().requires_grad_(False)

    def refresh(self) -> None:
        """Read the live model's weights again."""
        self._copy.load_state_dict(self._model.state_dict())

    def __call__(self, images: Tensor) -> Any:
        return self._copy(images)
