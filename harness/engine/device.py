"""The one place that decides device, dtype, memory format and compilation."""

import ctypes
import functools
import platform
import random
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.config import Precision
from harness.engine.detours import CpuDetours

# Compiling a ResNet takes about 15 s and saves a quarter of its time. This many input values (images x passes x
# pixels) keep a recent GPU busy for about two minutes.
_VALUES_THAT_REPAY_COMPILING = 1e11


def pick_device() -> torch.device:
    """The GPU that this process may use, or else the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def device_of(model: nn.Module) -> torch.device:
    """Where a model's weights are."""
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def device_name(device: torch.device) -> str:
    """The hardware, for people: "NVIDIA H100" or "AMD EPYC"."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def compute_dtype(device: torch.device, precision: Precision) -> torch.dtype:
    """The narrowest dtype that the setting allows and the hardware runs natively."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    """Bfloat16 where it is native. Never float16, which needs loss scaling."""
    if compute_dtype(device, precision) == torch.bfloat16:
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


@contextmanager
def training_pass(device: torch.device, precision: Precision) -> Iterator[None]:
    """Around the forward pass of an update."""
    with autocast(device, precision), CpuDetours() if device.type == "cpu" else nullcontext():
        yield


def worth_rewriting(model: nn.Module, images: Tensor) -> bool:
    """Whether a folded copy repays its making, which takes about a millisecond per layer."""
    if images.shape[2:].numel() > 32 * 32:
        return True
    weights = [parameter.numel() for parameter in model.parameters() if parameter.ndim > 1]
    return len(weights) < 40 or sum(weights) > 10_000 * len(weights)


def worth_compiling(device: torch.device, images: Tensor, passes: float) -> bool:
    """Whether `passes` single-image passes over images of this size repay torch.compile."""
    return device.type == "cuda" and passes * images[0].numel() >= _VALUES_THAT_REPAY_COMPILING


def attack_batch_size(device: torch.device, height: int, width: int) -> int:
    """Images per pass of an attack: enough to fill the device, few enough for a CPU's caches or a shared GPU."""
    pixels, most = (64 * 224 * 224, 512) if device.type == "cuda" else (64 * 112 * 112, 128)
    return min(most, 1 << max(0, (pixels // (height * width)).bit_length() - 1))


def usual_size(device: torch.device, images: int) -> int:
    """The size to pad a shrinking batch to, so that few distinct shapes occur."""
    if device.type == "cuda":
        return max(4, 1 << (images - 1).bit_length())
    return images if images < 3 else -(-images // 4) * 4


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Inside, float32 means float32: no TF32, which cuDNN uses by default, and no autocast left on by the caller."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    saved: list[tuple[Any, str, object, object]]
    try:
        saved = [(flags, "allow_tf32", flags.allow_tf32, False) for flags in (cudnn, matmul)]
    except RuntimeError:  # The caller set TF32 through PyTorch's newer switches, and the two kinds must not be mixed.
        saved = [(flags, "fp32_precision", flags.fp32_precision, "ieee") for flags in (cudnn.conv, cudnn.rnn, matmul)]
    try:
        for flags, name, _, off in saved:
            setattr(flags, name, off)
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for flags, name, before, _ in saved:
            setattr(flags, name, before)


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors. By default it unmaps large ones, and each pass then faults every page in anew."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(arena_max, 1)  # Other threads' arenas unmap memory in 64 MB pieces, whatever the thresholds.
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 1 << 30)


def reset_torch(seed: int, threads: int) -> None:
    """Give a job the same random streams and flags, whatever this process ran before."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    torch.set_num_threads(max(1, threads))
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    keep_freed_memory()
    if "torch._inductor.compile_fx" in sys.modules:
        torch.compiler.reset()  # Or earlier jobs' networks use up the recompile limit. The cache on disk stays.
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()  # Other jobs may share this GPU.
