"""The classifiers that the cases attack, trained once on generated scenes and cached."""

import sys
from collections.abc import Callable

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from harness.config import digest
from harness.data import Data
from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from harness.engine.train import fit
from harness.site import Site, cache_dir
from ops.bench.case import Bench, Size
from trainables import PGD
from trainables.methods import Method, PGDTraining, Standard, Training
from trainables.models import Classifier

CONTRAST = 0.25
"""Models of the scenes as painted are harder to break than models of real images, which fall at about 1/255 when
undefended and well before 16/255 when defended. Hazy scenes give models that behave like those."""
_DEFENCE = PGDTraining(attack=PGD(eps=4 / 255, step_size=5 / 255, steps=1, random_start=True), clean_share=0)


def _data(bench: Bench, size: Size) -> Data:
    return Data(
        name="scenes", size=size.pixels, total=bench.pick(tiny=120, cpu=1200, gpu=4000), split=(0.8, 0.05, 0.15)
    )


def scenes(bench: Bench, size: Size, split: str) -> tuple[Images, Tensor]:
    """A split's images and labels."""
    found = _data(bench, size).load(Site()).split(split)
    hazy = np.round(np.arange(256) * CONTRAST + 128 * (1 - CONTRAST)).astype(np.uint8)
    return Images(hazy[found.images], bench.device), torch.tensor(found.labels)


def held_out(bench: Bench, size: Size, count: int) -> tuple[Tensor, Tensor]:
    """Test images as contiguous floats, and their labels, on the device."""
    images, labels = scenes(bench, size, "test")
    return images[torch.arange(count)].contiguous(), labels[:count].to(bench.device)


def train(
    bench: Bench,
    size: Size,
    model: nn.Module,
    method: Method,
    recipe: Recipe,
    on_update: Callable[[Tensor, Tensor], object] = lambda indices, loss: None,
) -> None:
    """Train as a sweep's job does. `on_update` gets each batch's indices and loss."""
    images, labels = scenes(bench, size, "train")
    training, last = Training(model, recipe, 0, images, labels), list[Tensor]()

    def loss(indices: Tensor) -> Tensor:
        found = method.loss(training, training.batch(indices))
        assert isinstance(found, Tensor)
        last[:] = indices, found.detach()
        return found

    fit(training, loss, len(images), after_update=lambda: on_update(*last))


def classifier(bench: Bench, size: Size, robust: bool) -> nn.Module:
    """A fresh copy of a trained model, in eval mode, laid out as a peer's user would have it."""
    config, data = Classifier(arch=size.arch, width=size.width, weights=None), _data(bench, size)
    method = _DEFENCE if robust else Standard()
    # On a CPU the large model only fine-tunes the small one.
    parent = bench.sizes[0] if size != bench.sizes[0] and size.arch == bench.sizes[0].arch else None
    steps = bench.pick(tiny=4, cpu=20 if parent else 50, gpu=600)
    recipe = Recipe(lr=3e-4 if parent else 1e-3, steps=steps, batch_size=16 if parent else 32, schedule="cosine")
    key = digest([CONTRAST, data.fingerprint(Site()), *(part.key for part in (config, data, method, recipe))])
    path = cache_dir("bench") / f"{key}.safetensors"

    def build() -> nn.Module:
        torch.manual_seed(0)
        return config.build(len(data.classes(Site())), size.pixels)

    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            model = classifier(bench, parent, robust) if parent else build()
            print(f"Training a {'robust' if robust else 'standard'} {size}, once ...", file=sys.stderr)
            train(bench, size, model, method, recipe)
            save_file({name: t.contiguous() for name, t in model.state_dict().items()}, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
    model = build()
    model.load_state_dict(load_file(path))
    return model.to(bench.device).eval()
