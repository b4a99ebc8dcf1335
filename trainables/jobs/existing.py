"""Jobs that stand for a model trained elsewhere, so that it can be attacked and ranked like any other."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from pydantic import PositiveFloat
from safetensors.torch import save
from torch import nn

from harness import weights as pretrained
from harness.data import Data
from harness.engine.checkpoint import portable
from harness.engine.normalize import Normalize
from harness.errors import InputError
from harness.results.lookup import StoredModel
from harness.site import Site
from trainables.jobs.train import ModelJob, Train
from trainables.models import Classifier, outside
from trainables.models.classifier import MODEL

if TYPE_CHECKING:
    from harness.graph.context import Context


class _Outside(ModelJob):
    seeded = False

    data: Data
    """What it is scored on."""

    def open(self, site: Site) -> tuple[nn.Module, Sequence[str]]:
        """The network, which takes images in [0, 1], and the class of each of its logits."""
        raise NotImplementedError

    def network(self, site: Site) -> nn.Module:
        network, classes = self.open(site)
        return outside.Reordered(network, classes, self.data.classes(site)).eval().requires_grad_(False)

    def load(self, context: "Context") -> nn.Module:
        return self.network(context.site).to(context.device)

    def megabytes(self) -> float:
        return 0.0

    def check(self, site: Site) -> None:
        network, size, classes = self.network(site), self.data.size, len(self.data.classes(site))
        try:
            with torch.no_grad():
                logits = network.model(torch.rand(2, 3, size, size))  # type: ignore[operator]
        except Exception as error:
            raise InputError(f"The model fails on {size} px images. Set the size that it expects. {error}") from None
        if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
            raise InputError(f"Expected the model to return logits, images x classes. Found {logits!r:.80}.")
        if logits.shape[1] != classes:
            raise InputError(outside.class_count_error(logits.shape[1], classes))
        if (logits >= 0).all() and torch.allclose(logits.sum(1), torch.ones(2), atol=1e-5):
            raise InputError("The model returns probabilities, on which attacks fail. Remove its last softmax.")

    def run(self, context: "Context") -> None:
        context.summary["params"] = sum(p.numel() for p in self.network(context.site).parameters()) / 2**20


class Existing(_Outside, pretrained.Pretrained):
    """A finished classifier. Its normalisation and class order are stated here or in its weights, never guessed."""

    arch: str | Callable[[], Any]
    """A timm or torchvision name, or a function that returns the network."""
    weights: str | None = None
    """A file, or a Hugging Face name. A function may load its own instead."""
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Applied to images in [0, 1]. For a network that does this itself, give 0s and 1s."""
    classes: tuple[str, ...] | None = None
    """The class of each logit."""

    @property
    def training(self) -> Train:
        name = self.arch if isinstance(self.arch, str) else self.arch.__name__
        return Train(data=self.data, model=Classifier(arch=name, weights=None))

    def tags(self) -> dict[str, str]:
        return {**super().tags(), "method": "existing"}

    def trained_on(self, context: "Context") -> Iterable[str]:
        return ()

    def fingerprint(self, site: Site) -> str | None:
        if self.weights:
            return super().fingerprint(site)
        return hashlib.sha256(save(portable(self.open(site)[0].state_dict()))).hexdigest()

    def _completed(self, file: Path | None) -> Self:
        stated = outside.stated_in(file) if file else {}
        full = self.replace(**{name: getattr(self, name) or stated.get(name) for name in ("mean", "std", "classes")})
        if not (full.mean and full.std):
            raise InputError(
                "The weights do not say how images were normalised. State `mean` and `std` "
                "(on the command line, --normalize imagenet, --normalize none, or --mean and --std)."
            )
        if not full.classes:
            raise InputError(
                "The weights do not say which class each logit stands for. State `classes` in that order (on the "
                "command line, --classes a,b,c, or --classes sorted if it was trained with torchvision's ImageFolder)."
            )
        return full

    def open(self, site: Site) -> tuple[nn.Module, Sequence[str]]:
        file = pretrained.locate(self.weights, site) if self.weights else None
        if isinstance(self.arch, str) and not file:
            raise InputError(f"{self.arch} needs its trained weights. Give `weights` (on the command line, --weights).")
        full = self._completed(file)
        assert full.mean and full.std and full.classes
        if isinstance(self.arch, str):
            network = outside.named_network(self.arch, len(full.classes), self.data.size)
        else:
            try:
                network = self.arch()
            except Exception as error:
                raise InputError(f"{self.arch.__name__}() failed: {type(error).__name__}: {error}") from None
        if not isinstance(network, nn.Module):
            raise InputError(f"Expected the function to return a torch.nn.Module, found {type(network).__name__}.")
        if file:
            outside.load_whole(network, file, len(full.classes))
        return nn.Sequential(Normalize(full.mean, full.std), network.cpu()), full.classes


class Stored(StoredModel, _Outside):
    """A classifier from an earlier sweep, scored on any data with its classes."""

    @property
    def training(self) -> Train:
        arch = self.result().json(MODEL)["classifier"]["arch"]
        return Train(data=self.data, model=Classifier(arch=arch, weights=None))

    def open(self, site: Site) -> tuple[nn.Module, Sequence[str]]:
        network, about = outside.stored_network(self.result())
        return network, about["classes"]
