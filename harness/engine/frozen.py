"""A fast, frozen copy of any network, for gradients with respect to its input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.config import Precision
from harness.engine.detours import CpuDetours
from harness.engine.device import compute_dtype, true_float32, worth_compiling, worth_rewriting
from harness.engine.fast.folding import FoldedCopy, Wiring, structure
from harness.engine.fast.graphs import Graphed

_Network = Callable[[Tensor], Any]
_FLOAT16_GRADIENT_SCALE = 256.0


@contextmanager
def held_still(model: nn.Module) -> Iterator[None]:
    """Eval mode with no gradients for parameters. Afterwards each submodule and parameter is as it was."""
    training = [module for module in model.modules() if module.training]
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        if training:
            with suppress(NotImplementedError):  # A model from torch.export keeps the mode it was exported in.
                model.eval()
        for parameter in trainable:
            parameter.requires_grad_(False)
        yield
    finally:
        for module in training:
            module.training = True
        for parameter in trainable:
            parameter.requires_grad_(True)


class _Path(NamedTuple):
    """How images of one size are run."""

    network: _Network
    copy: FoldedCopy | None
    description: str


class FrozenCopy:
    """`model` in eval mode, differentiable with respect to its input only, and as fast as this hardware allows.

    It maps float32 NCHW images in [0, 1] to the model's outputs, in float32. At the first call for each image size it
    rewrites a copy and checks that against the model; if they disagree, or the precision is float32, the model runs as
    written. `passes`, the single-image passes that the job expects to make, decides whether compiling will pay.
    `half=False` keeps the rewritten copy in float32.
    """

    def __init__(
        self, model: nn.Module, precision: Precision = "fast", *, passes: float = 0, half: bool = True
    ) -> None:
        self._model, self._precision, self._passes, self._half = model, precision, passes, half
        self._paths: dict[torch.Size, _Path] = {}
        self._structure: list[object] = []

    def __call__(self, images: Tensor) -> Any:
        with true_float32(images.device):
            return self._path(images).network(images)

    def refresh(self) -> None:
        """Read the model's weights again. Call it after any change to the model, before the next pass."""
        copies = [path.copy for path in self._paths.values() if path.copy is not None]
        if copies and structure(self._model) != self._structure:
            self._paths.clear()
            return
        for copy in copies:
            copy.refresh()

    def describe(self, images: Tensor) -> str:
        """How images of this size are run, and if as written, why."""
        with true_float32(images.device):
            return self._path(images).description

    def _path(self, images: Tensor) -> _Path:
        if (size := images.shape[1:]) not in self._paths:
            devices = [images.device] if images.is_cuda else []
            with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices):
                self._paths[size] = self._choose(images)
        return self._paths[size]

    def _choose(self, images: Tensor) -> _Path:
        as_written = partial(_as_written, self._model)
        if self._precision == "float32":
            return _Path(as_written, None, "as written")
        if not worth_rewriting(self._model, images):
            return _Path(as_written, None, "as written: too small to repay rewriting")
        try:
            path = _verified_copy(self._model, images, self._half)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Whatever stopped the rewrite, the model itself still runs or shows its own error.
            return _Path(as_written, None, f"as written: {type(error).__name__}: {error}")
        self._structure = structure(self._model)
        if not images.is_cuda:
            return path
        repays = worth_compiling(images.device, images, self._passes)
        return path._replace(
            network=Graphed(path.network, torch.compile(path.network, dynamic=False) if repays else None)
        )


def _as_written(model: nn.Module, images: Tensor) -> Any:
    with held_still(model):
        return model(images)


def _verified_copy(model: nn.Module, images: Tensor, try_half: bool) -> _Path:
    """A rewritten copy that gives the model's outputs and input gradient on two images of noise."""
    probe = torch.rand(2, *images.shape[1:], generator=torch.Generator().manual_seed(0)).to(images.device)
    wiring = Wiring(model)
    with wiring.watching():
        expected = _response(partial(_as_written, model), probe, wiring.finish)
    with _out_of_bounds(model):
        # Float32 comes first even where half precision will run, as only it can show a small mistake.
        copy = FoldedCopy(model, wiring, torch.float32)
        try:
            network = partial(_run, copy, torch.float32, False)
            found = _response(network, probe)
        except RuntimeError:  # Channels-last maps cannot be flattened with `view`.
            network = partial(_run, copy, torch.float32, True)
            found = _response(network, probe)
        if not _agree(found, expected, 2e-3, 0.2):
            raise ArithmeticError("a rewritten copy gives other outputs or gradients")
        if try_half and (dtype := compute_dtype(images.device, "fast")) != torch.float32:
            half = FoldedCopy(model, wiring, dtype)
            in_half = partial(_run, half, dtype, network.args[2])
            try:
                if _agree(_response(in_half, probe), expected, 0.1, 0.7):
                    return _Path(in_half, half, f"folded, {str(dtype).removeprefix('torch.')}")
            except RuntimeError:  # An operation with no half-precision kernel.
                pass
    return _Path(network, copy, "folded, float32")


def _run(copy: FoldedCopy, dtype: torch.dtype, reshape: bool, images: Tensor) -> Any:
    scale = _FLOAT16_GRADIENT_SCALE if dtype == torch.float16 else 1.0

    def finished(output: Tensor) -> Tensor:
        return _scale_gradient(output.float(), scale).contiguous() if output.is_floating_point() else output

    half = torch.autocast(images.device.type, dtype, cache_enabled=False) if dtype != torch.float32 else nullcontext()
    detours = CpuDetours() if images.is_cpu and dtype != torch.float32 else nullcontext()
    with half, detours, _ViewAsReshape() if reshape else nullcontext():
        outputs = copy(_scale_gradient(images, 1 / scale))
    return tree_map_only(Tensor, finished, outputs)


def _scale_gradient(values: Tensor, scale: float) -> Tensor:
    """The same values. Gradients that pass back through them are multiplied, which keeps float16 from underflowing."""
    return values if scale == 1 else values.detach() + (values - values.detach()) * scale


class _ViewAsReshape(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


@contextmanager
def _out_of_bounds(model: nn.Module) -> Iterator[None]:
    """A copied lambda still calls the layers of the original, which may be in training mode."""
    layers = {id(module) for module in model.modules()}

    def refuse(module: nn.Module, _: object) -> None:
        if id(module) in layers:
            raise ReferenceError("a copy of the model calls the original's layers")

    with nn.modules.module.register_module_forward_pre_hook(refuse):
        yield


def _response(network: _Network, probe: Tensor, inspect: Callable[[list[Tensor]], object] = len) -> list[Tensor]:
    """The input gradient of a fixed mix of the outputs, and then the outputs."""
    images = probe.clone().requires_grad_()
    outputs = [leaf for leaf in tree_leaves(network(images)) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
    inspect(outputs)
    generator = torch.Generator().manual_seed(0)
    mixed = sum((output * torch.randn(output.shape, generator=generator).to(output)).sum() for output in outputs)
    return [*torch.autograd.grad(torch.as_tensor(mixed), images), *(output.detach() for output in outputs)]


def _agree(found: list[Tensor], expected: list[Tensor], outputs: float, gradient: float) -> bool:
    """Within relative errors. The gradient's is wide, because rounding flips ReLUs that are near zero."""
    errors = [gradient, *[outputs] * (len(expected) - 1)]
    return len(found) == len(expected) and all(
        ours.shape == theirs.shape and (ours.double() - theirs.double()).norm() <= error * theirs.double().norm()
        for ours, theirs, error in zip(found, expected, errors, strict=True)
    )
