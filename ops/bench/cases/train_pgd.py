"""Updates of PGD-10 adversarial training at batch 32, against torchattacks in a plain loop."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.engine.recipe import Recipe
from ops.bench.case import Bench, Measurement, Size
from ops.bench.cases.pgd import ATTACK
from ops.bench.models import classifier, scenes, train
from ops.bench.peers import torchattacks_pgd
from trainables.methods import PGDTraining

GOALS = {"cpu": 2, "cuda": 4}


def run(bench: Bench) -> Iterator[Measurement]:
    for size in bench.sizes:
        yield _at_size(bench, size)


def _at_size(bench: Bench, size: Size) -> Measurement:
    updates = bench.pick(tiny=1, cpu=6 if size.pixels <= 64 else 3, gpu=20)
    recipe = Recipe(optimizer="adam", lr=1e-4, batch_size=bench.pick(tiny=8, cpu=32, gpu=32), steps=updates + 1)
    model, batches, losses, times = classifier(bench, size, robust=True), [], [], [bench.now()]

    def note(indices: Tensor, loss: Tensor) -> None:
        batches.append(indices)
        losses.append(loss)
        if len(batches) in (1, updates + 1):  # The first update warms up.
            times.append(bench.now())

    train(bench, size, model, PGDTraining(attack=ATTACK, clean_share=0), recipe, note)
    peer_seconds, peer_losses = _plain_loop(bench, size, recipe, batches)
    ours, theirs = (torch.stack(values).float().mean().item() for values in (losses, peer_losses))
    seconds = times[2] - times[1]
    return Measurement(
        size=str(size),
        peer="torchattacks in a plain loop",
        peer_seconds=peer_seconds,
        seconds=seconds,
        compile_seconds=max(0, times[1] - times[0] - seconds / updates),
        as_good=abs(ours - theirs) <= 0.05 * theirs,
        check=f"mean adversarial loss on the same batches {ours:.3f}, the peer's {theirs:.3f}",
        note=f"Timed updates: {updates}, after one to warm up.",
    )


def _plain_loop(bench: Bench, size: Size, recipe: Recipe, batches: list[Tensor]) -> tuple[float, list[Tensor]]:
    model, (images, labels) = classifier(bench, size, robust=True).train(), scenes(bench, size, "train")
    attack = torchattacks_pgd(model, ATTACK.eps, ATTACK.step_size, ATTACK.steps)  # It attacks in eval mode.
    optimizer, losses = torch.optim.Adam(model.parameters(), recipe.lr), []

    def update(indices: Tensor) -> None:
        truth = labels[indices].to(bench.device)
        loss = F.cross_entropy(model(attack(images[indices].contiguous(), truth)), truth)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())

    update(batches[0])
    return bench.timed(lambda: list(map(update, batches[1:])))[0], losses
