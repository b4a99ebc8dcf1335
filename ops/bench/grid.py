"""Accuracy in all 45 cells of the AIDER grid, against torchattacks cell by cell."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from ops.bench.case import Bench, Measurement, Size
from ops.bench.models import classifier, held_out
from ops.bench.peers import as_strong, attacked_accuracy, best_batch_size, torchattacks_pgd
from trainables import PGD, Clean, evaluate

GRID = [
    PGD(eps=eps / 255, step_size=step_size, steps=steps)
    for eps, step_size, steps in product((4, 8, 16), (0.001, 0.004, 0.008, 0.01, 0.02), (10, 20, 30))
]


def measure(bench: Bench, robust: bool) -> Iterator[Measurement]:
    for size in bench.sizes:
        yield _at_size(bench, size, robust)


def _at_size(bench: Bench, size: Size, robust: bool) -> Measurement:
    count = bench.pick(tiny=4, cpu=64 if size.pixels <= 64 else 32, gpu=400)
    model, (images, labels) = classifier(bench, size, robust), held_out(bench, size, count)
    grid = GRID[:4] if bench.tiny else GRID
    # The peer's loop has a fixed length, so a few cells give its time per step.
    sampled = [PGD(eps=4 / 255, step_size=0.004, steps=10)] + (grid[::11] if bench.on_gpu else [])
    batch_size, peer_seconds, theirs = best_batch_size(bench, size, count), 0.0, []
    for cell in sampled:
        attack = torchattacks_pgd(model, cell.eps, cell.step_size, cell.steps)
        taken, found = bench.timed(partial(attacked_accuracy, model, attack, images, labels, batch_size))
        peer_seconds += taken
        theirs.append(found)
    warm_up, _ = bench.timed(
        partial(evaluate, model, images, labels, sampled if bench.on_gpu else [grid[0].replace(steps=1)])
    )
    seconds, (clean, *results) = bench.timed(partial(evaluate, model, images, labels, [Clean(), *grid]))
    ours = {cell: result.accuracy for cell, result in zip(grid, results, strict=True)}
    timed_steps, all_steps = (sum(cell.steps for cell in cells) for cells in (sampled, grid))
    kept = ", ".join(
        f"{min(a for cell, a in ours.items() if cell.eps == eps):.0%} at {eps * 255:g}/255"
        for eps in sorted({cell.eps for cell in grid})
    )
    defended = not robust or bench.tiny or ours[sampled[0]] >= 0.25
    return Measurement(
        size=str(size),
        peer="torchattacks",
        peer_seconds=peer_seconds * all_steps / timed_steps,
        seconds=seconds,
        compile_seconds=warm_up,
        as_good=defended
        and all(as_strong(ours[cell], found, count) for cell, found in zip(sampled, theirs, strict=True)),
        check=f"accuracy under {sampled[0].label} {ours[sampled[0]]:.1%}, the peer's {theirs[0]:.1%}"
        + ("" if defended else ", but the model should keep 25%"),
        note=f"{count} images; the model scores {clean.accuracy:.0%} clean and keeps {kept}. "
        f"The peer ran {timed_steps} of the {all_steps} steps at batch {batch_size}, and its time is scaled up.",
    )
