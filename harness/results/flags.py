"""Reasons to doubt a result that apply to any task. Each function gives its flags, usually none."""

from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import ArrayLike

from harness.results.layout import Flag

DEAD_SHARE = 0.02


def dead_gradients(key: str, dead: ArrayLike) -> list[Flag]:
    """`dead` says for each image whether the attack with this key met a gradient that was zero or not finite."""
    if not np.size(dead) or (share := float(np.mean(np.asarray(dead)))) <= DEAD_SHARE:
        return []
    why = (
        f"The input gradient is zero or not finite on {share:.0%} of the images, so gradient attacks cannot work there."
    )
    return [Flag(name="dead gradients", explanation=why, attacks=[key])]


def unreachable_eps(key: str, eps: float, step_size: float, steps: int) -> list[Flag]:
    """For an attack that starts at the clean image."""
    if step_size * steps >= eps * (1 - 1e-6):
        return []
    why = "Step size times steps is less than ε, so the attack is weaker than its budget suggests."
    return [Flag(name="unreachable ε", explanation=why, attacks=[key])]


def seen_in_training(trained_on: Iterable[str], scored: Collection[str]) -> list[Flag]:
    """Both are content hashes of images."""
    seen = set(trained_on)
    if not (count := sum(image in seen for image in scored)):
        return []
    why = f"{count} of the {len(scored)} scored images are also training images, which inflates the scores."
    return [Flag(name="test images in training", explanation=why)]
