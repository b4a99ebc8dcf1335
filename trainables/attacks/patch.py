"""Universal adversarial patches (Brown et al., 2017): crafting one on a model, and pasting it on test images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from harness.classes import place_of
from harness.config import Config, Precision
from harness.engine.batches import Images
from harness.engine.device import attack_batch_size, true_float32
from harness.engine.frozen import FrozenCopy
from harness.engine.recipe import Recipe
from harness.engine.train import Monitor, Run, derived_seed, fit
from harness.errors import InputError
from trainables.attacks.patch_placement import DRAWS, Placement, paste
from trainables.attacks.victim import Batch, Outcome, Victim


class _Preset(NamedTuple):
    recipe: Recipe
    placement: Placement
    tanh: bool
    """Whether the pixels are (tanh w + 1) / 2, instead of w clipped to [0, 1] after each step."""


_PRESETS = {
    "eot": _Preset(Recipe(optimizer="adam", lr=0.3, schedule="cosine", steps=1000), Placement(), tanh=False),
    "location_only": _Preset(
        Recipe(optimizer="sgd", lr=0.1, momentum=0.8, epochs=5), Placement(rotation=0, scale=(1, 1)), tanh=True
    ),
}


def smoke_side(side: int) -> int:
    """The smoke profile shrinks 224 px images to 32."""
    return min(math.ceil(side / 7), 16)


class Patch(Config):
    """One square that is optimised to fool a model on any image, wherever it lands."""

    size: PositiveInt = 64
    """Its side, in pixels."""
    target: str | None = None
    """The class that it makes the model answer. By default, the dataset's first."""
    targeted: bool = True
    """False aims at any wrong answer."""
    preset: Literal["eot", "location_only"] = "eot"
    """`eot`: 1000 steps of Adam at 0.3 with cosine decay, over positions, turns and scales.
    `location_only`: 5 epochs of SGD at 0.1 on tanh pixels, over whole-pixel positions."""
    steps: PositiveInt | None = None
    lr: PositiveFloat | None = None
    placement: Placement | None = None
    """These three replace the preset's."""
    batch_size: PositiveInt = 32
    restarts: PositiveInt = 3
    """Independent runs. The one that does best on validation images is kept."""
    precision: Precision = "fast"

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.target is not None and not self.targeted:
            raise ValueError(f"an untargeted patch has no target, found target={self.target!r}.")
        return self

    @property
    def label(self) -> str:
        aim = f" to {self.target}" if self.target else ""
        return f"{self.size} px {'' if self.targeted else 'untargeted '}patch{aim}"

    @property
    def recipe(self) -> Recipe:
        usual = _PRESETS[self.preset].recipe
        return usual.replace(steps=self.steps or usual.steps, lr=self.lr or usual.lr, batch_size=self.batch_size)

    @property
    def placed(self) -> Placement:
        return self.placement or _PRESETS[self.preset].placement

    def smoke(self) -> Self:
        return self.replace(size=smoke_side(self.size), steps=2, batch_size=min(self.batch_size, 4), restarts=1)

    def target_index(self, classes: Sequence[str]) -> int | None:
        if not self.targeted:
            return None
        return 0 if self.target is None else place_of(self.target, classes, "target class")

    def craft(
        self,
        model: nn.Module,
        images: Images,
        labels: Tensor,
        target: int | None,
        seed: int = 0,
        monitor: Monitor | None = None,
    ) -> Tensor:
        """One patch per restart, R x 3 x size x size in [0, 1]. Images of the class `target` are skipped."""
        device, (height, width) = images.device, images.pixels.shape[1:3]
        self.placed.check_fit(self.size, min(height, width))
        usable = torch.arange(len(labels)) if target is None else (labels.cpu() != target).nonzero()[:, 0]
        if not len(usable):
            raise InputError("Every training image belongs to the patch's target class. Choose another target.")
        labels, recipe = labels.to(device), self.recipe
        fast = FrozenCopy(model, self.precision, passes=self.restarts * recipe.images_seen(len(usable)))
        victim = Victim(model, fast, min(self.batch_size, attack_batch_size(device, height, width)))
        canvas = _Canvas(self.restarts, self.size, _PRESETS[self.preset].tanh)
        # The restarts run side by side, each on its own batches. The optimiser treats every value apart.
        generator = torch.Generator().manual_seed(derived_seed(seed, "restarts"))
        orders = [usable[torch.randperm(len(usable), generator=generator)] for _ in range(self.restarts)]

        def one_restart(patch: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
            grid = self.placed.grid(torch.rand(len(chosen), DRAWS).to(device), self.size, height, width)
            patched, truth = paste(images[chosen], patch, grid), labels[chosen.to(device)]
            logits, losses, gradient = victim.gradient(partial(patch_loss, target=target), patched, truth)
            # It has the loss's value and gradient, and the network's activations are already freed.
            loss = losses.mean() + ((patched - patched.detach()) * gradient.nan_to_num(0, 0, 0)).sum() / len(chosen)
            return loss, fooled(logits.argmax(1), truth, target).float().mean()

        def loss(indices: Tensor) -> dict[str, Tensor]:
            with true_float32(device):
                found = [one_restart(patch, order[indices]) for patch, order in zip(canvas(), orders, strict=True)]
            losses, successes = (torch.stack(values) for values in zip(*found, strict=True))
            return {"loss": losses.sum(), "train_asr": 100 * successes.mean()}

        fit(Run(canvas, recipe, device, seed), loss, len(usable), monitor, after_update=canvas.clip)
        return canvas().detach()


def patch_loss(logits: Tensor, labels: Tensor, target: int | None) -> Tensor:
    """Per image, -log of the chance of the target or, with none, of any wrong class.

    Unlike a negated cross-entropy, the latter has a floor, so images that are already fooled do not drown the rest.
    """
    if target is not None:
        return cross_entropy(logits, torch.full_like(labels, target), reduction="none")
    return logits.logsumexp(1) - logits.scatter(1, labels[:, None], -math.inf).logsumexp(1)


def fooled(predictions: Tensor, labels: Tensor, target: int | None) -> Tensor:
    return predictions != labels if target is None else predictions == target


class _Canvas(nn.Module):
    """Patches that start grey."""

    def __init__(self, count: int, side: int, tanh: bool) -> None:
        super().__init__()
        self.tanh = tanh
        self.values = nn.Parameter(torch.full((count, 3, side, side), 0.0 if tanh else 0.5))

    def forward(self) -> Tensor:
        return (self.values.tanh() + 1) / 2 if self.tanh else self.values

    def clip(self) -> None:
        if not self.tanh:
            self.values.detach().clamp_(0, 1)


@dataclass(frozen=True, eq=False)
class Pasted:
    """A finished patch, as an attack for `evaluate`. Its place on an image depends only on the seed and the id."""

    pixels: Tensor
    """3 x s x s, in [0, 1]."""
    target: int | None = None
    placement: Placement = _PRESETS["eot"].placement

    def apply(self, batch: Batch) -> Tensor:
        """Copies of the images, each with the patch at its own size."""
        placement, side, (height, width) = self.placement.unscaled(), self.pixels.shape[-1], batch.images.shape[2:]
        placement.check_fit(side, min(height, width))
        draws = torch.stack([torch.rand(DRAWS, generator=batch.generator("patch", name)) for name in batch.ids])
        grid = placement.grid(draws.to(batch.images.device), side, height, width)
        return paste(batch.images, self.pixels.to(batch.images), grid).clamp_(0, 1)

    def run(self, victim: Victim, batch: Batch) -> Outcome:
        parts = torch.arange(len(batch)).split(victim.batch_size)
        return Outcome.of(torch.cat([victim.predict(self.apply(batch.take(part))) for part in parts]))
