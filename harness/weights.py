"""Pretrained weights: a model on the Hugging Face Hub, read from its standard cache, or a local file."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from harness.config import Config
from harness.errors import InputError
from harness.site import Site

if TYPE_CHECKING:
    from torch import Tensor, nn

IMAGENET = "imagenet"
SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


class Pretrained(Config):
    """Settings that name weights."""

    unhashed = ("weights",)  # A path does not count; `fingerprint` gives the content.

    weights: str | None = IMAGENET
    """`imagenet`, a Hugging Face name, a local file, or None for a random start."""

    @field_validator("weights", mode="before")
    @classmethod
    def _from_anywhere(cls, weights: Any) -> Any:
        return absolute(weights) if isinstance(weights, str | Path) and weights != IMAGENET else weights

    def imagenet(self) -> str | None:
        """The hub name that `imagenet` stands for."""
        raise InputError(f"{type(self).__name__} has no ImageNet weights. Set `weights` to a file.")

    def source(self) -> str | None:
        """The hub name or file."""
        return self.imagenet() if self.weights == IMAGENET else self.weights

    def fingerprint(self, site: Site) -> str | None:
        return fingerprint(source) if (source := self.source()) else None

    def check(self, site: Site) -> None:
        if source := self.source():
            locate(source, site)


def torchvision_weights(arch: str) -> str:
    """torchvision's original ImageNet weights, which the papers start from."""
    return f"timm/{arch}.tv_in1k"


def is_file(weights: str) -> bool:
    """Anything but a hub name, `owner/model`, is a path."""
    return weights.lower().endswith(SUFFIXES) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", weights)


def absolute(weights: str | Path) -> str:
    """The same weights from any working folder."""
    local = isinstance(weights, Path) or is_file(weights)
    return str(Path(weights).expanduser().absolute()) if local else str(weights)


def locate(weights: str, site: Site) -> Path:
    """The file that holds the weights. The network is used only if it is absent and downloads are allowed."""
    if copy := site.copy_of(weights):
        return copy
    if is_file(weights):
        if not Path(weights).is_file():
            raise InputError(
                f"There is no weights file {weights}. Give a file, or a hub name like timm/resnet18.tv_in1k."
            )
        return Path(weights)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(weights, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    if not site.download:
        raise InputError(
            f"The pretrained weights {weights} are not in the Hugging Face cache. "
            "Add --download to fetch them from huggingface.co, or set `weights` to a local file."
        )
    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except Exception as error:  # The hub client raises its own errors, its HTTP library's, and OSError.
        raise InputError(f"Could not download {weights}: {error}\nSet `weights` to a local file instead.") from None


def fingerprint(weights: str) -> str:
    """A hub name, or a local file's hash."""
    if not is_file(weights):
        return weights
    path = locate(weights, Site())
    return _file_hash(path, path.stat().st_size, path.stat().st_ctime_ns)


@cache
def _file_hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read(path: Path) -> "dict[str, Tensor]":
    """The tensors of a safetensors file, or of a PyTorch file that holds nothing but tensors and plain values."""
    import torch
    from safetensors.torch import load_file

    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged or foreign file raises almost anything.
        raise InputError(
            f"Expected safetensors, or a state dict that loads with weights_only, but {path} is neither "
            f"({type(error).__name__}). Save it with safetensors.torch.save_file(model.state_dict(), ...)."
        ) from None
    for wrapper in ("state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict) or not all(isinstance(value, torch.Tensor) for value in content.values()):
        raise InputError(f"Expected a state dict, names to tensors, in {path}. Save `model.state_dict()`.")
    return {name.removeprefix("module."): value for name, value in content.items()}


def load_into(network: "nn.Module", tensors: "dict[str, Tensor]", source: str, skip: tuple[str, ...] = ()) -> None:
    """Load every weight but those whose names start with `skip`. Any other mismatch is an error."""

    def kept(state: "dict[str, Tensor]") -> "dict[str, Tensor]":
        return {k: v for k, v in state.items() if not k.startswith(skip) and not k.endswith("num_batches_tracked")}

    wanted, given = kept(network.state_dict()), kept(tensors)
    problems = [
        *(
            f"{name} has shape {tuple(given[name].shape)}, expected {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ),
        *(f"{name} is missing" for name in wanted if name not in given),
        *(f"{name} is not expected" for name in given if name not in wanted),
    ]
    if problems:
        more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise InputError(
            f"The weights in {source} do not fit the network: {'; '.join(problems[:3])}{more}. "
            "Name the architecture that they were saved from."
        )
    network.load_state_dict(given, strict=False)
