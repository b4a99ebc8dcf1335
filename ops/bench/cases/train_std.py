"""Three epochs from a folder of JPEGs, against ImageFolder and DataLoader in a plain loop."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from harness.data import Data
from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from harness.engine.train import fit
from harness.site import Site
from ops.bench.case import Bench, Measurement, Size, peer_package
from trainables.methods import Standard, Training
from trainables.models import Classifier

GOALS = {"cpu": 2, "cuda": 3}
RECIPE = Recipe(optimizer="sgd", lr=1e-3, epochs=3)
JPEG_SIDE = 256
"""As in UC Merced and PatternNet."""


def run(bench: Bench) -> Iterator[Measurement]:
    for size in bench.sizes:
        with tempfile.TemporaryDirectory(prefix="aerobust-bench-") as folder:
            yield _at_size(bench, size, Path(folder))


def _at_size(bench: Bench, size: Size, folder: Path) -> Measurement:
    count = bench.pick(tiny=32, cpu=512 if size.pixels <= 64 else 256, gpu=3200)
    painted = Data(name="scenes", size=JPEG_SIDE, total=count, split=(1, 0, 0)).load(Site())
    for number, (pixels, label) in enumerate(zip(painted.train.images, painted.train.labels, strict=True)):
        (place := folder / "images" / painted.classes[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"{number}.jpg", quality=90)

    def build() -> nn.Module:
        torch.manual_seed(0)
        return Classifier(arch=size.arch, width=size.width, weights=None).build(len(painted.classes), size.pixels)

    def ours(model: nn.Module, recipe: Recipe, name: str) -> float:
        # A new name and an empty cache, so that the files are listed, hashed and decoded within the time.
        with patch.dict(os.environ, AEROBUST_CACHE=str(folder / name)):
            split = Data(name=name, path=str(folder / "images"), size=size.pixels, split=(1, 0, 0)).load(Site()).train
        training = Training(model, recipe, 0, Images(split.images, bench.device), torch.tensor(split.labels))
        history = fit(training, lambda at: Standard().loss(training, training.batch(at)), count)
        return history.points[-1]["loss"]

    model, peer_model = build(), build()
    warm_up, _ = bench.timed(lambda: ours(build(), RECIPE.replace(steps=1), "warm-up"))
    seconds, loss = bench.timed(lambda: ours(model, RECIPE, "timed"))
    _plain_loop(bench, size, build(), folder / "images", warm_up=True)
    peer_seconds, peer_loss = bench.timed(lambda: _plain_loop(bench, size, peer_model, folder / "images"))
    return Measurement(
        size=str(size),
        peer="ImageFolder and DataLoader",
        peer_seconds=peer_seconds,
        seconds=seconds,
        compile_seconds=warm_up,
        as_good=loss <= 1.1 * peer_loss + 0.05,  # The two shuffle differently.
        check=f"the last epoch's loss {loss:.3f}, the peer's {peer_loss:.3f}",
        note=f"{count} JPEGs of {JPEG_SIDE} px. Our time includes decoding them into an empty cache.",
    )


def _plain_loop(bench: Bench, size: Size, model: nn.Module, folder: Path, warm_up: bool = False) -> float:
    vision = peer_package("torchvision")
    resized = vision.transforms.Compose([vision.transforms.Resize((size.pixels,) * 2), vision.transforms.ToTensor()])
    workers = min(8, torch.get_num_threads()) if bench.on_gpu else 0  # On a CPU they would take the network's cores.
    loader = DataLoader(
        vision.datasets.ImageFolder(folder, resized),
        RECIPE.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=bench.on_gpu,
    )
    optimizer = torch.optim.SGD(model.to(bench.device).train().parameters(), RECIPE.lr, RECIPE.momentum)
    for _ in range(RECIPE.epochs):
        losses = []
        for images, labels in loader:
            loss = F.cross_entropy(model(images.to(bench.device, non_blocking=True)), labels.to(bench.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            if warm_up:
                return loss.item()
    return torch.stack(losses).mean().item()
