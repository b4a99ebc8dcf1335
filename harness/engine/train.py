"""The one training loop, for classifiers, detectors and patches."""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from harness.config import digest
from harness.engine.checkpoint import pack, unpack
from harness.engine.device import training_pass
from harness.engine.frozen import FrozenCopy
from harness.engine.recipe import Recipe

Losses = Tensor | Mapping[str, Tensor]
"""The loss, or a dict with the loss under `loss` and other values to plot."""


class Monitor(Protocol):
    """Where a training reports to and resumes from. A job's context is one."""

    def log(self, point: Mapping[str, float]) -> None: ...
    def checkpoint_due(self) -> bool: ...
    def save_checkpoint(self, content: bytes) -> None: ...
    def load_checkpoint(self) -> bytes | None: ...


def derived_seed(*keys: object) -> int:
    """A 32-bit seed that depends on all the keys, and on nothing else."""
    return int(digest(keys)[:8], 16)


class Run:
    """One training in progress: what a method's loss can use."""

    def __init__(self, model: nn.Module, recipe: Recipe, device: torch.device, seed: int) -> None:
        self.model = model.to(device)
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        self.recipe, self.device, self.seed = recipe, device, seed
        self.extras = nn.ModuleDict()
        """Modules that train with the model and are dropped afterwards, such as projection heads."""
        self.memory: dict[str, Tensor] = {}
        """A method's own state between updates. It is checkpointed."""
        self.step = self.epoch = 0
        self.attack_passes = 0.0
        """About how many images will pass through `frozen`. It decides whether compiling will pay."""
        self._held: list[nn.Module] = []
        self._frozen: FrozenCopy | None = None
        self._frozen_at = -1

    @property
    def frozen(self) -> FrozenCopy:
        """The model as it is now, in eval mode, on the fast path. Attacks go through this."""
        with torch.autocast(self.device.type, enabled=False):
            if self._frozen is None:
                self._frozen = FrozenCopy(self.model, self.recipe.precision, passes=self.attack_passes)
            elif self._frozen_at != self.step:
                self._frozen.refresh()
        self._frozen_at = self.step
        return self._frozen

    def freeze(self, *modules: nn.Module) -> None:
        """Keep these parts as they are, BatchNorm statistics included."""
        for module in modules:
            self._held.append(module.requires_grad_(False))

    def train_mode(self) -> None:
        self.model.train()
        self.extras.train()
        norms = [module for module in self.model.modules() if self.recipe.freeze_bn and isinstance(module, _BatchNorm)]
        for module in (*self._held, *norms):
            module.eval()


@dataclass
class History:
    """What has happened so far."""

    points: list[dict[str, float]] = field(default_factory=list)
    """One per epoch."""
    step: int = 0
    batches: int = 0
    seconds: float = 0.0
    """Of the epoch in progress, like `batches`."""

    @property
    def epoch_time(self) -> float:
        """Median seconds per epoch. The first, which holds warm-up and compilation, counts only if it is alone."""
        return statistics.median(point["epoch_time"] for point in self.points[1:] or self.points)


def fit(
    run: Run,
    loss: Callable[[Tensor], Losses],
    images: int,
    monitor: Monitor | None = None,
    after_update: Callable[[], object] | None = None,
    after_epoch: Callable[[], Mapping[str, float] | None] = dict,
) -> History:
    """Train `run.model` on shuffled batches. `loss` gets the indices of a batch, on the CPU.

    `after_epoch` returns more values to plot, or None to stop early. Every random generator is seeded anew at
    each update, so a training that resumes from a checkpoint draws exactly what an unbroken one does.
    """
    recipe = run.recipe
    run.extras.to(run.device)
    parameters = [p for p in (*run.model.parameters(), *run.extras.parameters()) if p.requires_grad]
    optimizer = recipe.build(parameters)
    per_epoch, updates = recipe.batches_per_epoch(images), recipe.updates(images)
    history, sums = _resume(run, optimizer, monitor)
    while history.step < updates:
        run.epoch, first = divmod(history.step, per_epoch)
        shuffle = torch.Generator().manual_seed(derived_seed(run.seed, "order", run.epoch))
        batches = torch.randperm(images, generator=shuffle).tensor_split(
            [recipe.batch_size * cut for cut in range(1, per_epoch)]
        )
        run.train_mode()
        clock = time.perf_counter()
        for indices in batches[first : first + updates - history.step]:
            if monitor and monitor.checkpoint_due():
                _means(sums, history)
                history.seconds += time.perf_counter() - clock
                monitor.save_checkpoint(_checkpoint(run, optimizer, history, sums))
                clock = time.perf_counter()
            run.step = history.step
            _seed_everything(derived_seed(run.seed, "update", run.step))
            with training_pass(run.device, recipe.precision):
                found = loss(indices)
            losses = {"loss": found} if isinstance(found, Tensor) else found
            optimizer.zero_grad()
            losses["loss"].backward()
            if recipe.clip_norm:
                nn.utils.clip_grad_norm_(parameters, recipe.clip_norm, foreach=True)
            optimizer.param_groups[0]["lr"] = recipe.rate(run.step, updates)
            optimizer.step()
            if after_update:
                after_update()
            for name, value in losses.items():  # Summed on the device, so that no update waits for it.
                sums[name] = sums.get(name, 0) + value.detach().float()
            history.step, history.batches = history.step + 1, history.batches + 1
        run.step = history.step
        point = {"step": history.step, "epoch": run.epoch + 1, "done": history.step / updates, **_means(sums, history)}
        point["epoch_time"] = (history.seconds + time.perf_counter() - clock) * per_epoch / history.batches
        extra = after_epoch()
        history.points.append({**point, **(extra or {})})
        history.seconds, history.batches, sums = 0.0, 0, {}
        if monitor:
            monitor.log(history.points[-1])
        if extra is None:
            break
    if not torch.stack([parameter.detach().sum() for parameter in parameters]).isfinite().all():
        raise FloatingPointError("The last update left weights that are not finite. Lower `lr`, or set `clip_norm`.")
    run.model.eval()
    return history


def _seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def _means(sums: Mapping[str, Tensor], history: History) -> dict[str, float]:
    means = {name: float(total) / history.batches for name, total in sums.items()}
    if not math.isfinite(means.get("loss", 0.0)):
        raise FloatingPointError(
            f"The loss became {means['loss']} by update {history.step}. Lower `lr`, or set `warmup` or `clip_norm`."
        )
    return means


def _checkpoint(run: Run, optimizer: torch.optim.Optimizer, history: History, sums: dict[str, Tensor]) -> bytes:
    moments = {
        f"{index}/{name}": value
        for index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    groups = {"model": run.model.state_dict(), "extras": run.extras.state_dict(), "memory": run.memory}
    return pack({**groups, "optimizer": moments, "sums": sums}, asdict(history))


def _resume(run: Run, optimizer: torch.optim.Optimizer, monitor: Monitor | None) -> tuple[History, dict[str, Tensor]]:
    if monitor is None or (content := monitor.load_checkpoint()) is None:
        return History(), {}
    groups, progress = unpack(content)
    run.model.load_state_dict(groups["model"])
    run.extras.load_state_dict(groups.get("extras", {}))
    run.memory.update({name: value.to(run.device) for name, value in groups.get("memory", {}).items()})
    state: dict[int, dict[str, Tensor]] = {}
    for path, value in groups.get("optimizer", {}).items():
        index, _, name = path.partition("/")
        parameter = optimizer.param_groups[0]["params"][int(index)]
        # Fused optimisers walk raw memory, so a moment must have its parameter's layout.
        laid_out = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
        state.setdefault(int(index), {})[name] = laid_out
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    history = History(**progress)
    for point in history.points:
        monitor.log(point)
    return history, {name: value.to(run.device) for name, value in groups.get("sums", {}).items()}
