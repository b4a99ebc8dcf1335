"""Steps of a universal patch, with rotation and scale at batch 32, against ART."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from harness.engine.batches import Images
from ops.bench.case import Bench, Measurement, Size, peer_package
from ops.bench.models import classifier, held_out, scenes
from trainables.attacks import Pasted, Patch
from trainables.attacks.patch import patch_loss
from trainables.attacks.victim import Batch

GOALS = {"cpu": 3, "cuda": 20}
TARGET = 0


@dataclass
class _Clock:
    """A training's monitor that notes when each epoch ends."""

    bench: Bench
    times: list[float] = field(default_factory=list)

    def log(self, point: Mapping[str, float]) -> None:
        self.times.append(self.bench.now())

    def checkpoint_due(self) -> bool:
        return False

    def save_checkpoint(self, content: bytes) -> None:
        """None is ever due."""

    def load_checkpoint(self) -> None:
        return None


def run(bench: Bench) -> Iterator[Measurement]:
    for size in bench.sizes:
        yield _at_size(bench, size)


def _at_size(bench: Bench, size: Size) -> Measurement:
    batches, epochs = bench.pick(tiny=(1, 1), cpu=(1, 16), gpu=(10, 5))
    patch = Patch(size=round(size.pixels * 64 / 224), steps=batches * (epochs + 1), restarts=1)
    model, (images, labels) = classifier(bench, size, robust=False), scenes(bench, size, "train")
    rows = (labels != TARGET).nonzero()[: batches * patch.batch_size, 0]
    chosen, clock = Images(images.pixels[rows.numpy()], bench.device), _Clock(bench, [bench.now()])
    ours = patch.craft(model, chosen, labels[rows], TARGET, monitor=clock)[0]
    start, warm, *_, end = clock.times
    peer_seconds, theirs = _art(bench, classifier(bench, size, robust=False), images[rows], patch, epochs)

    test, truth = held_out(bench, size, bench.pick(tiny=16, cpu=32, gpu=400))
    batch = Batch(test, truth, torch.empty(0), tuple(map(str, range(len(test)))), seed=0)
    with torch.no_grad():
        loss, peer_loss = (
            patch_loss(model(Pasted(pixels).apply(batch)), truth, TARGET)[truth != TARGET].mean().item()
            for pixels in (ours, theirs)
        )
    return Measurement(
        size=str(size),
        peer="ART AdversarialPatchPyTorch",
        peer_seconds=peer_seconds,
        seconds=end - warm,
        compile_seconds=max(0, warm - start - (end - warm) / epochs),
        as_good=loss <= 1.02 * peer_loss,
        check=f"the target's loss on held-out images {loss:.3f}, under the peer's patch {peer_loss:.3f}",
        note=f"A {patch.size} px patch. Timed steps: {batches * epochs}, after {batches} to warm up.",
    )


def _art(bench: Bench, model: nn.Module, images: Tensor, patch: Patch, epochs: int) -> tuple[float, Tensor]:
    pixels, placed = images.contiguous().cpu().numpy(), patch.placed
    with torch.no_grad():
        classes = model(images[:1]).shape[1]
    estimator = peer_package("art.estimators.classification").PyTorchClassifier(
        model, nn.CrossEntropyLoss(), pixels.shape[1:], classes, clip_values=(0, 1), device_type=bench.device.type
    )
    attack = peer_package("art.attacks.evasion").AdversarialPatchPyTorch(
        estimator,
        rotation_max=placed.rotation,
        scale_min=placed.scale[0] * patch.size / pixels.shape[-1],  # ART's scale is a share of the image's side.
        scale_max=placed.scale[1] * patch.size / pixels.shape[-1],
        learning_rate=5 / 255,  # Its default, for images in [0, 1].
        max_iter=1,
        batch_size=patch.batch_size,
        patch_shape=(3, patch.size, patch.size),
        patch_type="square",
        verbose=False,
    )
    np.random.seed(0)
    targets = np.eye(classes)[[TARGET] * len(pixels)]
    attack.generate(pixels, targets)  # One epoch warms up. The next call goes on from its patch.
    attack.set_params(max_iter=epochs)
    seconds, (found, _) = bench.timed(lambda: attack.generate(pixels, targets))
    return seconds, torch.from_numpy(found).float()
