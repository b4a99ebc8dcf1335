"""Opening a classifier that was trained elsewhere, or in an earlier sweep."""

import importlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from harness import weights as pretrained
from harness.classes import class_places
from harness.errors import InputError, unknown
from harness.graph.loading import import_file
from harness.results.store import Result
from trainables.models.classifier import MODEL, Classifier


def stated_in(weights: Path) -> dict[str, Any]:
    """Any of `mean`, `std`, `classes` and `size` that a safetensors file has, as JSON, in its metadata."""
    if weights.suffix.lower() != ".safetensors":
        return {}
    try:
        with safe_open(weights, "pt") as file:
            metadata = file.metadata() or {}
        return {name: json.loads(metadata[name]) for name in ("mean", "std", "classes", "size") if name in metadata}
    except (SafetensorError, OSError, json.JSONDecodeError) as error:
        raise InputError(f"Could not read {weights} as safetensors with JSON metadata: {error}") from None


def imported(name: str) -> Callable[[], nn.Module]:
    """The function that `module:function` or `file.py:function` names."""
    location, _, function = name.rpartition(":")
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise InputError(f"There is no file {location}.")
        module = import_file(Path(location))
    else:
        sys.path.append(str(Path.cwd()))
        try:
            module = importlib.import_module(location)
        except Exception as error:
            raise InputError(f"Could not import {location}: {type(error).__name__}: {error}") from None
    if not callable(found := getattr(module, function, None)):
        raise unknown(f"function in {location}:", function, (n for n, v in vars(module).items() if callable(v)))
    return found


def named_network(arch: str, classes: int, size: int) -> nn.Module:
    """timm's network of that name, else torchvision's. `torchvision.NAME` insists on the latter."""
    import timm
    import torchvision

    name, theirs = arch.removeprefix("torchvision."), torchvision.models.list_models(torchvision.models)
    if name == arch and timm.is_model(arch):
        return Classifier(arch=arch, weights=None).body(classes, size)
    if name not in theirs:
        raise unknown("architecture", name, [*timm.list_models(), *theirs])
    return torchvision.models.get_model(name, num_classes=classes)


def load_whole(network: nn.Module, weights: Path, classes: int) -> None:
    """Load all the weights, the classifier layer's too."""
    tensors, wanted = pretrained.read(weights), network.state_dict()
    odd = [name for name in wanted if name in tensors and tensors[name].shape != wanted[name].shape]
    if odd and all(len(wanted[name]) == classes and wanted[name].shape[1:] == tensors[name].shape[1:] for name in odd):
        raise InputError(class_count_error(len(tensors[odd[0]]), classes))
    pretrained.load_into(network, tensors, str(weights))


def class_count_error(found: int, expected: int) -> str:
    return f"The model has {found} classes, but the data has {expected}. Score it on data with its own classes."


def stored_network(result: Result) -> tuple[nn.Module, dict[str, Any]]:
    """A stored job's classifier, and its `classes` and `size`. A user's own class must have been imported."""
    about = result.json(MODEL)
    fields = {name: value for name, value in about["classifier"].items() if name not in ("class", "code")}
    kinds, name = [Classifier], about["classifier"]["class"]
    for kind in kinds:
        kinds += kind.__subclasses__()
    if (kind := next((kind for kind in kinds if kind.__name__ == name), None)) is None:  # type: ignore[assignment]
        raise InputError(f"This model is your own {name}. Add --space with the file that defines it.")
    network = kind(**fields).build(len(about["classes"]), about["size"])
    pretrained.load_into(network, result.tensors(), f"job {result.manifest.job.id}")
    return network.eval().requires_grad_(False), about


class Reordered(nn.Module):
    """A model whose logits are put in a dataset's class order."""

    order: Tensor

    def __init__(self, model: nn.Module, own: Sequence[str], wanted: Sequence[str]) -> None:
        super().__init__()
        if len(own) != len(wanted):
            raise InputError(class_count_error(len(own), len(wanted)))
        self.model = model
        self.register_buffer("order", torch.tensor(class_places(wanted, own)))

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).index_select(1, self.order)
