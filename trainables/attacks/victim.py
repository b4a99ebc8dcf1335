"""What an attack is given during evaluation, and what it hands back."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from harness.engine.ascent import input_gradient
from harness.engine.device import usual_size

Network = Callable[[Tensor], Tensor]
"""Maps float32 NCHW images in [0, 1] to logits."""


@dataclass(frozen=True)
class Victim:
    """A classifier under attack. Its methods take any number of images and split them into passes."""

    model: nn.Module
    """The user's own model, in eval mode. Only it decides whether an image is broken."""
    fast: Network
    """What an attack searches on: a FrozenCopy, or the model itself when the precision is float32."""
    batch_size: int
    dtype: torch.dtype = torch.float32
    """The narrowest that `fast` may use."""

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """The user's model's logits, in float32."""
        return torch.cat([self.model(part.contiguous()) for part in images.split(self.batch_size)])

    def predict(self, images: Tensor) -> Tensor:
        """The user's model's class for each image."""
        return self.logits(images).argmax(1) if len(images) else images.new_zeros(0, dtype=torch.long)

    @torch.no_grad()
    def query(self, images: Tensor) -> Tensor:
        """Logits for a black-box attack. Half precision would drown the small differences that guide it."""
        if self.dtype != torch.float32:
            return self.logits(images)
        return torch.cat([self.fast(part) for part in self._passes(images)])[: len(images)]

    def gradient(self, loss: Callable[..., Tensor], images: Tensor, *given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fast network's logits, `loss(logits, *given)` per image, and its gradient with respect to the images."""
        logits = []

        def one_pass(part: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
            def through_network(inputs: Tensor) -> Tensor:
                output = self.fast(inputs)
                logits.append(output.detach())
                return loss(output, *others)

            return input_gradient(through_network, part)

        passes = zip(*map(self._passes, (images, *given)), strict=True)
        losses, gradients = zip(*(one_pass(*parts) for parts in passes), strict=True)
        count = len(images)
        return torch.cat(logits)[:count], torch.cat(losses)[:count], torch.cat(gradients)[:count]

    def _passes(self, rows: Tensor) -> list[Tensor]:
        """The last pass is padded to a usual size, since each new size costs tuning, reordering or a recording."""
        *parts, last = rows.split(self.batch_size)
        if self.fast is not self.model and (
            spare := min(self.batch_size, usual_size(rows.device, len(last))) - len(last)
        ):
            last = torch.cat([last, last[:1].expand(spare, *last.shape[1:])])
        return [*parts, last]


@dataclass(frozen=True)
class Batch:
    """Test images, on the victim's device."""

    images: Tensor
    """N x C x H x W, float32 in [0, 1]. Never change them in place."""
    labels: Tensor
    logits: Tensor
    """The user's model's logits for the clean images."""
    ids: tuple[str, ...]
    seed: int

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def prediction(self) -> Tensor:
        """The class given to each clean image."""
        return self.logits.argmax(1)

    def take(self, rows: Tensor) -> Self:
        """The images at these positions."""
        ids = tuple(self.ids[row] for row in rows.tolist())
        return type(self)(self.images[rows], self.labels[rows], self.logits[rows], ids, self.seed)

    def generator(self, *key: object) -> torch.Generator:
        """A CPU random stream that depends only on the seed and the key's text."""
        digest = hashlib.sha256(repr((self.seed, *key)).encode()).digest()
        return torch.Generator().manual_seed(int.from_bytes(digest[:8]))

    def noise(self, *key: object, shape: tuple[int, ...] | None = None) -> Tensor:
        """Uniform noise in [-1, 1] for each image, by default of its shape. It depends only on seed, key and id."""
        noise = torch.empty(len(self), *(shape or self.images.shape[1:]))
        for row, name in zip(noise, self.ids, strict=True):
            row.uniform_(-1, 1, generator=self.generator(*key, name))
        return noise.to(self.images.device)


@dataclass(frozen=True)
class Outcome:
    """What became of each image of a batch."""

    prediction: Tensor
    """The user's model's class under attack."""
    dead_gradient: Tensor
    """Whether a gradient was all zero or not finite."""
    near_miss: Tensor
    """Whether half-precision gradients came so near to breaking it that float32 ones might have."""

    @classmethod
    def of(cls, prediction: Tensor) -> Self:
        """The outcome of an attack that took no gradients."""
        no = torch.zeros_like(prediction, dtype=torch.bool)
        return cls(prediction, no, no)

    def replaced(self, rows: Tensor, other: "Outcome") -> Self:
        """This outcome with another's for some of the images."""
        return type(self)(**{name: mine.index_put((rows,), getattr(other, name)) for name, mine in vars(self).items()})

    def retried(self, batch: Batch, attempt: "Callable[[Batch], Outcome]") -> Self:
        """This outcome after one more attempt on the images that are still classified correctly."""
        rows = (self.prediction == batch.labels).nonzero()[:, 0]
        if not len(rows):
            return self
        again = attempt(batch.take(rows))
        dead, near = self.dead_gradient[rows] | again.dead_gradient, self.near_miss[rows] | again.near_miss
        return self.replaced(rows, Outcome(again.prediction, dead, near))
