"""PGD-10 with every step on every image, as training makes it."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.engine.device import attack_batch_size, autocast
from harness.engine.frozen import FrozenCopy
from ops.bench.case import Bench, Measurement, Size
from ops.bench.models import classifier, held_out
from ops.bench.peers import accuracy, as_strong, best_batch_size, in_batches, torchattacks_pgd
from trainables import PGD

GOALS = {"cpu": 2, "cuda": 4}
ATTACK = PGD(eps=4 / 255, step_size=1 / 255, steps=10)
_LONG_JOB = 1e8
"""Passes. The steady state is that of a job long enough to compile."""


def run(bench: Bench) -> Iterator[Measurement]:
    for size in bench.sizes:
        yield _at_size(bench, size)


def _at_size(bench: Bench, size: Size) -> Measurement:
    count = bench.pick(tiny=4, cpu=64 if size.pixels <= 64 else 32, gpu=400)
    model, (images, labels) = classifier(bench, size, robust=True), held_out(bench, size, count)
    batch_size = best_batch_size(bench, size, count)
    peer = torchattacks_pgd(model, ATTACK.eps, ATTACK.step_size, ATTACK.steps)
    peer_seconds, theirs = bench.timed(partial(in_batches, peer, images, labels, batch_size))

    frozen = FrozenCopy(model, passes=0 if bench.tiny else _LONG_JOB)
    our_batch = batch_size if bench.on_gpu else attack_batch_size(bench.device, size.pixels, size.pixels)
    warm_up, _ = bench.timed(partial(in_batches, partial(ATTACK.perturb, frozen, steps=1), images, labels, our_batch))
    seconds, ours = bench.timed(partial(in_batches, partial(ATTACK.perturb, frozen), images, labels, our_batch))

    kept, peer_kept = (accuracy(model, moved, labels) for moved in (ours, theirs))
    with torch.no_grad():
        loss, peer_loss = (F.cross_entropy(model(moved), labels).item() for moved in (ours, theirs))
    within_budget = bool((ours - images).abs().max() <= ATTACK.eps + 1e-6)
    return Measurement(
        size=str(size),
        peer="torchattacks",
        peer_seconds=peer_seconds,
        seconds=seconds,
        compile_seconds=warm_up,
        expert_seconds=_expert_seconds(bench, model, images, labels, batch_size),
        as_good=within_budget and as_strong(kept, peer_kept, count) and loss >= 0.98 * peer_loss,
        check=f"accuracy {kept:.1%} and loss {loss:.3f}, the peer's {peer_kept:.1%} and {peer_loss:.3f}",
        note=f"{count} images, the peer at batch {batch_size}. The expert's time is scaled up from 2 steps.",
    )


def _expert_seconds(bench: Bench, model: nn.Module, images: Tensor, labels: Tensor, batch_size: int) -> float:
    """torchattacks with channels-last, and under autocast where half precision is native."""
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    images = images.contiguous(memory_format=torch.channels_last)
    with autocast(bench.device, "fast"):
        for steps in (1, 2):
            attack = torchattacks_pgd(model, ATTACK.eps, ATTACK.step_size, steps)
            seconds, _ = bench.timed(partial(in_batches, attack, images, labels, batch_size))
    return seconds * ATTACK.steps / steps
