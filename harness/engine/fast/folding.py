"""Folding BatchNorm and normalisation into convolutions, in a copy of any module.

Nothing is traced. One real pass shows which layer feeds which, and the copy keeps its own `forward` code.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.engine.fast import cpu, stem
from harness.engine.normalize import Normalize


def _is_plain(layer: nn.Module) -> bool:
    """Whether it is a layer that can be rewritten, and does only what its class does."""
    if type(layer) is nn.Conv2d:
        known = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    else:
        known = type(layer) is Normalize or (type(layer) is nn.BatchNorm2d and layer.running_var is not None)
    hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return known and not hooked and "forward" not in vars(layer)


class Wiring:
    """Which plain layers of a model feed each other, learnt by watching one differentiable pass."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = [layer for layer in model.modules() if _is_plain(layer)]
        self._calls: dict[nn.Module, list[tuple[Any, Any]]] = defaultdict(list)
        self.convolutions: list[nn.Module] = []
        self.feeds: dict[nn.Module, nn.Module] = {}
        """Pairs in which the second layer reads only the first, and nothing else reads the first."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Run the pass inside this, then call `finish`."""

        def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            self._calls[layer].append((inputs[0].grad_fn if inputs else None, output.grad_fn))

        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.register_forward_hook(note))
            yield

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Count each value's readers in the autograd graph, which also sees in-place changes and plain functions."""
        readers = Counter(output.grad_fn for output in outputs if output.grad_fn)
        waiting = list(readers)
        while waiting:
            for node, _ in waiting.pop().next_functions:
                if node is not None:
                    readers[node] += 1
                    if readers[node] == 1:
                        waiting.append(node)
        by_inputs = {tuple(read for read, _ in calls): layer for layer, calls in self._calls.items()}
        for layer, calls in self._calls.items():
            made = tuple(node for _, node in calls)
            if made in by_inputs and all(readers[node] == 1 for node in made):
                self.feeds[layer] = by_inputs[made]
        self.convolutions = [layer for layer in self._calls if type(layer) is nn.Conv2d]
        self._calls.clear()


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        return input


class _Centre(Normalize):
    """The mean stays outside the convolution, whose zero padding stands for the mean colour."""

    def forward(self, images: Tensor) -> Tensor:
        return images - self.mean


class _FoldedConv(nn.Conv2d):
    """A Conv2d that also does the work of the Normalize before it and the BatchNorm after it."""

    around: tuple[Any, Any]
    dtype: torch.dtype
    kernels: Callable[[Tensor], Tensor] | None = None
    folded: tuple[Tensor, Tensor | None] | None = None

    def fold(self) -> None:
        before, after = self.around
        weight: Tensor = self.weight.contiguous(memory_format=torch.channels_last)
        bias: Tensor | None = self.bias
        if before is not None:
            weight = weight / before.std
        if after is not None:
            scale = (after.running_var + after.eps).rsqrt()
            scale = scale * after.weight if after.weight is not None else scale
            bias = (-after.running_mean if bias is None else bias - after.running_mean) * scale
            bias = bias + after.bias if after.bias is not None else bias
            weight = weight * scale.view(-1, 1, 1, 1)
        if cpu.suits(self, self.dtype):
            self.kernels = cpu.CpuKernels(self, weight.to(self.dtype), None if bias is None else bias.to(self.dtype))
            return
        if self._is_strided_stem():
            weight = stem.space_to_depth_weight(weight, 4)
        if self.folded is None:
            self.folded = weight.to(self.dtype, copy=True), None if bias is None else bias.to(self.dtype, copy=True)
        else:  # In place, because CUDA graphs hold the addresses.
            for kept, new in zip(self.folded, (weight, bias), strict=True):
                if kept is not None and new is not None:
                    kept.copy_(new)

    def _is_strided_stem(self) -> bool:
        return self.stride == (2, 2) and stem.suits(self)

    def forward(self, input: Tensor) -> Tensor:
        if self.kernels is not None:
            return self.kernels(input.to(self.dtype))
        assert self.folded is not None
        if self._is_strided_stem():
            layer: Any = self
            return F.conv2d(
                stem.space_to_depth(input.to(self.dtype), layer.kernel_size, layer.padding, 4), *self.folded
            )
        images = input.to(self.dtype).contiguous(memory_format=torch.channels_last)
        return F.conv2d(images, *self.folded, self.stride, self.padding, self.dilation, self.groups)


class FoldedCopy(nn.Module):
    """An eval-mode copy that shares the model's tensors, and computes its convolutions from folded ones."""

    def __init__(self, model: nn.Module, wiring: Wiring, dtype: torch.dtype) -> None:
        super().__init__()
        # `.data` shares the memory but not the version counter, so training the model upsets no saved tensor here.
        twins: dict[int, Any] = {id(tensor): tensor.data for tensor in model.buffers()}
        twins |= {id(tensor): nn.Parameter(tensor.data, requires_grad=False) for tensor in model.parameters()}
        self.network = copy.deepcopy(model, twins).eval()
        fed_by = {second: first for first, second in wiring.feeds.items()}
        self._convolutions: list[_FoldedConv] = []
        for original in wiring.convolutions:
            before, after = fed_by.get(original), wiring.feeds.get(original)
            layer = twins[id(original)]
            before = twins[id(before)] if type(before) is Normalize and layer.groups == 1 else None
            after = twins[id(after)] if type(after) is nn.BatchNorm2d else None
            # Changing the class keeps every attribute that the parent's `forward` may read.
            for module, kind in ((layer, _FoldedConv), (before, _Centre), (after, _FoldedNorm)):
                if module is not None:
                    module.__class__ = kind
            layer.around, layer.dtype = (before, after), dtype
            self._convolutions.append(layer)
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Fold the shared tensors again."""
        for layer in self._convolutions:
            layer.fold()

    def forward(self, images: Tensor) -> Any:
        return self.network(images)


def structure(model: nn.Module) -> list[object]:
    """All that a FoldedCopy takes for granted: where the tensors are, and plain settings such as a temperature."""
    found: list[object] = []
    for module in model.modules():
        found += [
            tensor.data_ptr()
            for tensor in chain(module._parameters.values(), module._buffers.values())
            if tensor is not None
        ]
        if not type(module).__module__.startswith("torch.nn."):
            found += [v for name, v in vars(module).items() if name != "training" and isinstance(v, int | float | str)]
    return found
