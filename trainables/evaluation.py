"""Accuracy under attack, for any module that maps [0, 1] images to logits."""

import copy
import gc
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from harness.config import Precision
from harness.engine.device import attack_batch_size, compute_dtype, device_of, keep_freed_memory, true_float32
from harness.engine.frozen import FrozenCopy, held_still
from harness.errors import InputError, unknown
from trainables.attacks.base import Attack, Runnable
from trainables.attacks.victim import Batch, Outcome, Victim

# Images are attacked a pool at a time, so that passes stay full as broken images leave.
_POOL_IMAGES = 1024
_POOL_VALUES = 1 << 26
_EXPECTED_IMAGES = "float images N x C x H x W in [0, 1], or uint8 images N x H x W x C"


@dataclass(frozen=True, eq=False)
class AttackResult:
    """One attack's outcome. Each tensor is on the CPU and has a value per image."""

    correct: Tensor
    prediction: Tensor
    """The class given under attack: for iterative attacks, the first wrong one that was confirmed."""
    dead_gradient: Tensor
    """Whether the image survived with a gradient that was all zero or not finite, even in float32."""
    target: int | None = None
    """The class that a targeted attack aimed at."""

    @property
    def accuracy(self) -> float:
        """The fraction of images that are classified correctly under attack."""
        return int(self.correct.sum()) / len(self.correct)

    def __repr__(self) -> str:
        dead = int(self.dead_gradient.sum())
        return f"AttackResult(accuracy={self.accuracy:.4f}, images={len(self.correct)}, dead_gradients={dead})"


def evaluate(
    model: nn.Module,
    images: Any,
    labels: Any,
    attacks: Sequence[Runnable],
    *,
    precision: Precision = "fast",
    seed: int = 0,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    ids: Sequence[object] | None = None,
) -> list[AttackResult]:
    """Run each attack on every image, sharing work between attacks. The model is left as it was.

    Args:
        images: floats N x C x H x W in [0, 1], or uint8 N x H x W x C. A tensor, an array, or anything with a
            `shape` that can be sliced, such as a memory map larger than memory.
        labels: a class index per image.
        precision: `fast` searches on a rewritten copy, and the model itself confirms every broken image in float32.
            `float32` uses only the model.
        seed: with an image's id, it fixes that image's random draws.
        batch_size: images per pass. By default it suits the device and the image size.
        device: by default, where the model is.
        ids: a name per image. By default, its position.
    """
    _check_settings(model, attacks, precision, batch_size)
    keep_freed_memory()
    with torch.inference_mode(False):
        truth, names = _checked_data(images, labels, ids)
        here = device_of(model)
        device = here if device is None else torch.empty(0, device=device).device
        if device != here or any(p.is_floating_point() and p.dtype != torch.float32 for p in model.parameters()):
            model = copy.deepcopy(model).to(device, torch.float32)
        shape = _as_floats(images[:1], device).shape
        batch_size = batch_size or attack_batch_size(device, *shape[2:])
        most = max(1, min(_POOL_IMAGES, _POOL_VALUES // shape.numel() // (2 if device.type == "cpu" else 1)))
        pool = math.ceil(len(truth) / math.ceil(len(truth) / most))
        passes = len(truth) * max((getattr(attack, "passes", 1) for attack in attacks), default=0)
        victims = _victims(model, device, precision, batch_size, passes)
        found: list[list[Outcome]] = []
        with held_still(model), true_float32(device):
            for first in range(0, len(truth), pool):
                rows = slice(first, first + pool)
                floats = _as_floats(images[rows], device)
                found.append(_within_memory(attacks, victims, floats, truth[rows].to(device), names[rows], seed))
    results = []
    for attack, outcomes in zip(attacks, zip(*found, strict=True), strict=True):
        prediction = torch.cat([outcome.prediction for outcome in outcomes]).cpu()
        dead = torch.cat([outcome.dead_gradient for outcome in outcomes]).cpu()
        correct = prediction == truth
        results.append(AttackResult(correct, prediction, dead & correct, getattr(attack, "target", None)))
    return results


def _within_memory(
    attacks: Sequence[Runnable], victims: list[Victim], images: Tensor, labels: Tensor, ids: tuple[str, ...], seed: int
) -> list[Outcome]:
    """Attack one pool. Smaller passes would round differently, so a retry repeats exactly the same ones."""
    for _ in range(2):
        try:
            batch = Batch(images, labels, _clean_logits(victims[0], images, labels), ids, seed)
            return _with_doubts_redone(attacks, victims, batch)
        except torch.OutOfMemoryError as error:
            reason = str(error)
        gc.collect()
        torch.cuda.empty_cache()
    raise torch.OutOfMemoryError(
        f"Out of memory twice with batch_size={victims[0].batch_size}. Pass a smaller batch_size or, in a sweep, "
        f"let fewer jobs share the GPU with --gpus-per-job 1. PyTorch said: {reason}"
    )


def _run(attacks: Sequence[Runnable], victim: Victim, batch: Batch) -> list[Outcome]:
    by_class = defaultdict(list)
    for position, attack in enumerate(attacks):
        by_class[type(attack)].append(position)
    outcomes: dict[int, Outcome] = {}
    for kind, positions in by_class.items():
        group: list[Any] = [attacks[position] for position in positions]
        found = (
            kind.run_together(group, victim, batch)
            if issubclass(kind, Attack)
            else [a.run(victim, batch) for a in group]
        )
        outcomes.update(zip(positions, found, strict=True))
    return [outcomes[position] for position in range(len(attacks))]


def _victims(
    model: nn.Module, device: torch.device, precision: Precision, batch_size: int, passes: float
) -> list[Victim]:
    """The fastest way to search first, and the model itself last. A copy is made only when it is first used."""
    victims, dtype = [Victim(model, model, batch_size)], compute_dtype(device, precision)
    if dtype != torch.float32 and device.type == "cpu":  # On a GPU, recording its passes would not repay.
        victims.insert(0, Victim(model, FrozenCopy(model, half=False), batch_size))
    if precision == "fast":
        victims.insert(0, Victim(model, FrozenCopy(model, passes=passes), batch_size, dtype))
    return victims


def _with_doubts_redone(attacks: Sequence[Runnable], victims: list[Victim], batch: Batch) -> list[Outcome]:
    """Lost or rounded gradients look like robustness, so the next victim is attacked on the doubtful survivors."""
    victim, *surer = victims
    outcomes = _run(attacks, victim, batch)
    if not surer:
        return outcomes
    by_rows = defaultdict(list)
    for position, outcome in enumerate(outcomes):
        doubtful = (outcome.dead_gradient | outcome.near_miss) & (outcome.prediction == batch.labels)
        if found := doubtful.nonzero()[:, 0].tolist():
            by_rows[tuple(found)].append(position)
    for listed, positions in by_rows.items():
        rows = batch.labels.new_tensor(listed)
        redone = _with_doubts_redone([attacks[position] for position in positions], surer, batch.take(rows))
        for position, again in zip(positions, redone, strict=True):
            outcomes[position] = outcomes[position].replaced(rows, again)
    return outcomes


def _as_floats(images: Any, device: torch.device) -> Tensor:
    tensor = images.detach() if isinstance(images, Tensor) else torch.from_numpy(np.array(images))
    if tensor.dtype == torch.uint8:
        return tensor.to(device).permute(0, 3, 1, 2).contiguous().float().div_(255)
    return tensor.to(device, torch.float32, copy=True, memory_format=torch.contiguous_format)


def _clean_logits(victim: Victim, images: Tensor, labels: Tensor) -> Tensor:
    def checked(part: Tensor) -> Tensor:
        logits = victim.model(part)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(part):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"Expected logits of shape ({len(part)}, classes), found {found}. Wrap the model.")
        return logits

    with torch.no_grad():
        logits = torch.cat([checked(part.clone()) for part in images.split(victim.batch_size)])
    if not logits.isfinite().all():
        raise InputError("The model gives NaN or infinite logits for clean images. Its training may have diverged.")
    if labels.max() >= logits.shape[1]:
        raise InputError(f"Expected labels below {logits.shape[1]}, the model's classes, found {int(labels.max())}.")
    return logits


def _check_settings(model: nn.Module, attacks: Sequence[Runnable], precision: str, batch_size: int | None) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"Expected the model to be a torch.nn.Module, found a {type(model).__name__}.")
    if not isinstance(attacks, Sequence) or any(isinstance(a, type) or not isinstance(a, Runnable) for a in attacks):
        raise InputError(f"Expected a list of attacks, such as [FGSM(eps=8 / 255)], found {attacks!r}.")
    if precision not in get_args(Precision):
        raise unknown("precision", str(precision), get_args(Precision))
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size >= 1):
        raise InputError(f"Expected batch_size to be a whole number from 1, found {batch_size!r}.")


def _checked_data(images: Any, labels: Any, ids: Sequence[object] | None) -> tuple[Tensor, tuple[str, ...]]:
    """The labels as a CPU tensor and the ids as text, once all three are known to fit together."""
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) != 4 or 0 in shape:
        found = f"shape {shape}" if shape else f"a {type(images).__name__}"
        raise InputError(f"Expected one or more {_EXPECTED_IMAGES}, found {found}.")
    _check_pixels(images, shape)
    truth = labels.detach().cpu() if isinstance(labels, Tensor) else np.array(labels)
    if truth.shape != shape[:1] or "int" not in str(truth.dtype):
        raise InputError(
            f"Expected {shape[0]} integer labels, one per image, found shape {tuple(truth.shape)} of {truth.dtype}."
        )
    indices = torch.as_tensor(truth).long().clone()
    if indices.min() < 0:
        raise InputError(f"Expected labels from 0, found {int(indices.min())}.")
    listed = range(shape[0]) if ids is None else ids.tolist() if isinstance(ids, Tensor | np.ndarray) else ids
    if len(listed) != shape[0]:
        raise InputError(f"Expected {shape[0]} ids, one per image, found {len(listed)}.")
    return indices, tuple(map(str, listed))


def _check_pixels(images: Any, shape: tuple[int, ...]) -> None:
    dtype = str(images[:1].dtype).removeprefix("torch.")
    channels, other_end = (shape[3], shape[1]) if dtype == "uint8" else (shape[1], shape[3])
    if not (dtype == "uint8" or "float" in dtype) or (other_end in (1, 3) and channels >= max(5, min(shape[2], 32))):
        raise InputError(f"Expected {_EXPECTED_IMAGES}, found shape {shape} of {dtype}. Convert or permute them.")
    for first in range(0, 0 if dtype == "uint8" else shape[0], 64):
        part = images[first : first + 64]
        part = part.detach() if isinstance(part, Tensor) else part
        low, high = float(part.min()), float(part.max())
        if not -1e-5 <= low <= high <= 1 + 1e-5:  # Resizing can overshoot by a rounding error.
            raise InputError(
                f"Expected images in [0, 1], found values from {low:g} to {high:g}. "
                "Divide by 255 if need be, and normalise inside the model."
            )
