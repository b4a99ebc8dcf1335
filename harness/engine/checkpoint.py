"""A training's whole state as one safetensors file, with no pickle."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor


def portable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous CPU copies that share no memory, as safetensors needs."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
        for name, tensor in tensors.items()
    }


def pack(groups: Mapping[str, Mapping[str, Tensor]], progress: Any) -> bytes:
    """Named groups of tensors, and any JSON data."""
    tensors = {f"{group}/{name}": tensor for group, members in groups.items() for name, tensor in members.items()}
    encoded = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
    return save(portable({**tensors, "progress": encoded}))


def unpack(content: bytes) -> tuple[dict[str, dict[str, Tensor]], Any]:
    tensors = load(content)
    progress = json.loads(tensors.pop("progress").numpy().tobytes())
    groups: dict[str, dict[str, Tensor]] = {}
    for path, tensor in tensors.items():
        group, _, name = path.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups, progress
