"""APGD-CE with 100 steps on a robust model, against AutoAttack's."""

from collections.abc import Iterator
from functools import partial

from ops.bench.case import Bench, Measurement, Size, peer_package
from ops.bench.models import classifier, held_out
from ops.bench.peers import as_strong, attacked_accuracy, best_batch_size
from trainables import APGD, evaluate

GOALS = {"cpu": 2, "cuda": 4}


def run(bench: Bench) -> Iterator[Measurement]:
    for size in bench.sizes:
        yield _at_size(bench, size)


def _at_size(bench: Bench, size: Size) -> Measurement:
    count = bench.pick(tiny=4, cpu=32, gpu=400)
    attack = APGD(eps=4 / 255, steps=bench.pick(tiny=4, cpu=100, gpu=100))
    model, (images, labels) = classifier(bench, size, robust=True), held_out(bench, size, count)
    batch_size = best_batch_size(bench, size, count)
    peer = peer_package("pyautoattack.autopgd_base").APGDAttack(model, eps=attack.eps, n_iter=attack.steps, loss="ce")
    peer_seconds, theirs = bench.timed(partial(attacked_accuracy, model, peer.perturb, images, labels, batch_size))
    warm_up, _ = bench.timed(
        partial(evaluate, model, images, labels, [attack if bench.on_gpu else attack.replace(steps=1)])
    )
    seconds, (ours,) = bench.timed(partial(evaluate, model, images, labels, [attack]))
    return Measurement(
        size=str(size),
        peer="AutoAttack",
        peer_seconds=peer_seconds,
        seconds=seconds,
        compile_seconds=warm_up,
        as_good=as_strong(ours.accuracy, theirs, count, points=1),
        check=f"accuracy {ours.accuracy:.1%}, the peer's {theirs:.1%}",
        note=f"{count} images, the peer at batch {batch_size}.",
    )
