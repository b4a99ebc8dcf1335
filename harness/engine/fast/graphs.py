"""Replaying a network's forward pass and input gradient as CUDA graphs, behind ordinary autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

_MOST_SHAPES = 16


def _warm_up(work: Callable[[], object]) -> None:
    """Tune kernels and compile. The last run raises if the network waits for the device, which no graph can hold."""
    stream, mode = torch.cuda.Stream(), torch.cuda.get_sync_debug_mode()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            work()
            work()
            torch.cuda.set_sync_debug_mode("error")
            work()
    finally:
        torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(stream)


def _record(work: Callable[[], list[Tensor]], pools: list[Any]) -> tuple[list[Tensor], Callable[[], None]]:
    """The tensors that `work` returns, and a function that computes them again in place."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pools[0] if pools else None, capture_error_mode="thread_local"):
        results = work()
    pools[:] = [graph.pool()]
    return results, graph.replay


class _Recording:
    """Both passes for one shape, with the tensors that they read and write."""

    def __init__(self, network: Callable[[Tensor], Any], example: Tensor, pools: list[Any]) -> None:
        self.images = example.detach().clone().requires_grad_()
        self.upstream: dict[int, Tensor] = {}
        outputs: list[Tensor] = []

        def forward() -> list[Tensor]:
            with torch.enable_grad():
                outputs[:], self.layout = tree_flatten(network(self.images))
            return [output.detach() for output in outputs]

        def backward() -> list[Tensor]:
            if not self.upstream:  # Made while warming up, so outside the memory that the graphs reuse.
                self.upstream = {i: torch.zeros_like(out) for i, out in enumerate(outputs) if out.requires_grad}
            found = torch.autograd.grad([outputs[i] for i in self.upstream], self.images, list(self.upstream.values()))
            outputs.clear()
            return list(found)

        _warm_up(lambda: (forward(), backward()))
        self.outputs, self.forward = _record(forward, pools)
        (self.gradient,), self.backward = _record(backward, pools)


class Graphed:
    """`network`, recorded once per input shape. All shapes share one pool of memory."""

    def __init__(self, network: Callable[[Tensor], Any], compiled: Callable[[Tensor], Any] | None = None) -> None:
        self._network, self._compiled = network, compiled
        self._recordings: dict[torch.Size, _Recording | None] = {}
        self._pools: list[Any] = []
        self.latest: object = None
        """Marks the call whose activations are in the pool."""

    def __call__(self, images: Tensor) -> Any:
        if images.shape not in self._recordings and len(self._recordings) < _MOST_SHAPES:
            self._recordings[images.shape] = self._recorded(images)
        if (recording := self._recordings.get(images.shape)) is None:
            return self._network(images)
        return tree_unflatten(_Replay.apply(images, recording, self), recording.layout)

    def _recorded(self, images: Tensor) -> _Recording | None:
        self.latest = None
        compiled, self._compiled = self._compiled, None  # Only the first shape is compiled: the rest are remainders.
        for network in (compiled, self._network):
            try:
                if network is not None:
                    return _Recording(network, images, self._pools)
            except torch.OutOfMemoryError:
                raise
            except Exception:  # No compiler here, or a network that cannot be recorded. Running it plainly works.
                continue
        return None

    def replay_forward(self, recording: _Recording, images: Tensor) -> None:
        recording.images.data.copy_(images)
        recording.forward()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, recording: _Recording, owner: Graphed) -> tuple[Tensor, ...]:
        ctx.save_for_backward(images)
        ctx.recording, ctx.owner = recording, owner
        ctx.mark = owner.latest = object()
        owner.replay_forward(recording, images)
        return tuple(output.clone() for output in recording.outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        recording, owner = ctx.recording, ctx.owner
        if owner.latest is not ctx.mark:  # Another pass has overwritten the activations.
            owner.replay_forward(recording, *ctx.saved_tensors)
        owner.latest = None
        for index, kept in recording.upstream.items():
            kept.copy_(upstream[index])
        recording.backward()
        return recording.gradient.clone(), None, None
