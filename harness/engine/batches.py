"""Decoded images as batches on a device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

RESIDENT_SHARE = 0.1
"""Images stay on a GPU if they take less than this share of its memory."""


class Images:
    """uint8 images, N x H x W x 3. Indexing gives floats in [0, 1], N x 3 x H x W, channels last in memory."""

    def __init__(self, pixels: np.ndarray, device: torch.device) -> None:
        self.pixels, self.device = pixels, device
        self._resident: Tensor | None = None
        if device.type == "cuda" and pixels.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[1]:
            self._resident = torch.from_numpy(np.array(pixels)).to(device)

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, indices: Tensor) -> Tensor:
        """`indices` is on the CPU."""
        if self._resident is not None:
            chosen = self._resident[indices.to(self.device, non_blocking=True)]
        else:
            chosen = torch.from_numpy(np.asarray(self.pixels[indices.numpy()])).to(self.device, non_blocking=True)
        return chosen.permute(0, 3, 1, 2).float().div_(255)

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor], batch_size: int = 64) -> Tensor:
        """A function's outputs for all the images, in order."""
        return torch.cat([function(self[indices]).clone() for indices in torch.arange(len(self)).split(batch_size)])
