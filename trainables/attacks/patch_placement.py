"""Where a square patch lands on each image, and pasting a whole batch at once."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor
from torch.nn import functional as F

from harness.config import Config
from harness.errors import InputError

DRAWS = 4
"""Uniform numbers that decide one placement: its angle, scale, column and row."""


class Placement(Config):
    """How a patch is turned and scaled. It always lies wholly inside the image, anywhere with equal chance."""

    rotation: Annotated[float, Field(ge=0, le=180)] = 22.5
    """The largest turn either way, in degrees."""
    scale: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.2)
    """The range of sides, as multiples of the patch's own. Evaluation uses 1."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.scale[0] > self.scale[1]:
            raise ValueError(f"expected scale=(smallest, largest), found {self.scale}.")
        return self

    def unscaled(self) -> Self:
        return self.replace(scale=(1.0, 1.0))

    def check_fit(self, side: int, image_side: int) -> None:
        turn = math.radians(min(self.rotation, 45))
        reach = max(1.0, self.scale[1]) * (math.cos(turn) + math.sin(turn))
        if side * reach > image_side:
            turned = f", which spans {side * reach:.0f} px once turned and scaled," if reach > 1 else ""
            raise InputError(
                f"A patch of {side} px{turned} does not fit in images of {image_side} px. "
                f"Use a size of at most {int(image_side / reach)}, or larger images."
            )

    def grid(self, draws: Tensor, side: int, height: int, width: int) -> Tensor:
        """For `paste`: the point of the patch that each pixel shows. `draws` is N x 4, uniform in [0, 1)."""
        turn, zoom, across, down = draws.T[..., None, None]
        angle = (2 * turn - 1) * math.radians(self.rotation)
        sides = side * (self.scale[0] + zoom * (self.scale[1] - self.scale[0]))
        cos, sin = angle.cos(), angle.sin()
        span = sides * (cos.abs() + sin.abs())

        def from_centre(length: int, draw: Tensor, shape: tuple[int, int]) -> Tensor:
            room = length - span
            on_pixels = self.rotation == 0 and self.scale == (1, 1)  # Then nothing is blurred by resampling.
            corner = (draw * (room + 1)).floor().minimum(room) if on_pixels else draw * room
            pixels = torch.arange(length, device=draws.device).view(shape) + 0.5
            return (pixels - corner - span / 2) * (2 / sides)

        x, y = from_centre(width, across, (1, -1)), from_centre(height, down, (-1, 1))
        return torch.stack([cos * x + sin * y, cos * y - sin * x], -1)


def paste(images: Tensor, patch: Tensor, grid: Tensor) -> Tensor:
    """New images, (1 - m)·x + m·warp(patch), where the mask m goes through the same bilinear warp.

    `patch` is C x s x s, or N x C x s x s for one per image. The result is differentiable with respect to it.
    """
    patches = patch.expand(len(images), *patch.shape[-3:])
    warped = F.grid_sample(torch.cat([patches, torch.ones_like(patches[:, :1])], 1), grid, align_corners=False)
    # Zero padding has already faded the colours at the edge by the mask.
    return images * (1 - warped[:, -1:]) + warped[:, :-1]
