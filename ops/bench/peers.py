"""Running a peer's attack fairly, and comparing its result with ours."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from ops.bench.case import Bench, Size, peer_package
from ops.bench.models import classifier, held_out

PeerAttack = Callable[[Tensor, Tensor], Tensor]


def torchattacks_pgd(model: nn.Module, eps: float, step_size: float, steps: int) -> PeerAttack:
    return peer_package("torchattacks").PGD(model, eps=eps, alpha=step_size, steps=steps, random_start=False)


def in_batches(attack: PeerAttack, images: Tensor, labels: Tensor, batch_size: int) -> Tensor:
    return torch.cat(list(map(attack, images.split(batch_size), labels.split(batch_size))))


@cache
def best_batch_size(bench: Bench, size: Size, count: int) -> int:
    """The faster of two batch sizes for a plain PGD loop over this many images. Finding it warms the peer up."""
    work = partial(
        in_batches, torchattacks_pgd(classifier(bench, size, False), 0.01, 0.01, 1), *held_out(bench, size, count)
    )
    choices = (32, 200) if bench.on_gpu else (max(count // 2, 1), count)
    return min(choices, key=lambda choice: min(bench.timed(partial(work, choice))[0] for _ in range(2)))


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return (torch.cat([model(part) for part in images.split(64)]).argmax(1) == labels).double().mean().item()


def attacked_accuracy(model: nn.Module, attack: PeerAttack, images: Tensor, labels: Tensor, batch_size: int) -> float:
    return accuracy(model, in_batches(attack, images, labels, batch_size), labels)


def as_strong(ours: float, theirs: float, images: int, points: float = 0.5) -> bool:
    """Whether accuracy under our attack is at most this many points higher, or one image where that is more."""
    return ours <= theirs + max(points / 100, 1 / images) + 1e-9
