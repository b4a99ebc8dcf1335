"""Writing a stored classifier in forms that load without this package."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from harness.engine.checkpoint import portable
from harness.errors import InputError
from harness.results.store import Result
from trainables.models import Classifier, Network
from trainables.models.classifier import MODEL
from trainables.models.outside import stored_network


def export(result: Result, folder: Path) -> list[Path]:
    """Write `model.pt2`, and for a plain timm network `model.safetensors` too. Returns the files."""
    if MODEL not in result.manifest.files:
        raise InputError(f"Only classifiers can be exported, and {result.manifest.job.name} is not one.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not an empty folder. Name a new one.")
    network, about = stored_network(result)
    size, fields = about["size"], about["classifier"]
    example, any_batch = torch.rand(2, 3, size, size), [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(network, (example,), dynamic_shapes=any_batch)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Could not make the folder {folder}: {error.strerror}.") from None
    torch.export.save(program, folder / "model.pt2", extra_files={"classes.json": json.dumps(about["classes"])})
    if isinstance(network, Network) and fields["class"] == "Classifier" and not fields["attention"]:
        timm = Classifier(arch=fields["arch"], width=fields["width"], weights=None).timm_arguments(
            len(about["classes"]), size
        )
        stated = {name: getattr(network.normalize, name).flatten().tolist() for name in ("mean", "std")}
        stated |= {"timm": timm, "classes": about["classes"], "size": size}
        metadata = {name: json.dumps(value) for name, value in stated.items()}
        save_file(portable(network.body.state_dict()), folder / "model.safetensors", metadata)
    else:
        print("There is no model.safetensors, because timm alone cannot build this network.", file=sys.stderr)
    return sorted(folder.iterdir())
