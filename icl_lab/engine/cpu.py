"""Two things that make a forward pass faster on a CPU.

On SST-2 prompts, keeping freed memory saves about 16% of the time, and reordered weights 4 to 15%.
"""

import ctypes
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from icl_lab.engine.devices import CPU

# A larger model is not worth a second copy in memory.
MAX_COPIED_BYTES = 2 << 30

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@cache
def reuse_freed_memory() -> None:
    """Let this process keep freed memory.

    By default glibc hands each layer's activations back to the system, and the next layer pays a page fault
    for every 4 kB of them.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that every version accepts
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def has_onednn() -> bool:
    return platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


def reorder(weight: Tensor) -> Tensor:
    """A copy of an [outputs, inputs] weight in the layout that oneDNN's kernel reads."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), CPU.budget)


def reordered_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def _blas_is_best() -> bool:
    """In float32, MKL is about 7% ahead of oneDNN on Intel's processors, and behind it on AMD's."""
    return torch.backends.mkl.is_available() and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


class Matrix:
    """An [outputs, inputs] weight, copied into another layout where this CPU then multiplies faster."""

    def __init__(self, weight: Tensor, few_rows: bool) -> None:
        """`few_rows`: whether it will meet a few dozen at a time. Only then does MKL gain from a copy."""
        self._blas, weight = weight.dtype == torch.float32 and _blas_is_best(), weight.detach()
        self._weight = reorder(weight) if not self._blas else weight.T.contiguous().T if few_rows else weight

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return (nn.functional.linear if self._blas else reordered_linear)(x, self._weight, bias)


def has_bfloat16() -> bool:
    """Whether this CPU has instructions for it. One that only emulates them is slower than in float32."""
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def may_copy(layers: nn.Module) -> bool:
    """Whether oneDNN can multiply by these weights, and they are small enough to be held twice."""
    weights = list(layers.parameters())
    dtypes = {weight.dtype for weight in weights}
    return (
        has_onednn()
        and all(type(weight) is nn.Parameter and weight.is_cpu for weight in weights)
        and sum(weight.nbytes for weight in weights) <= MAX_COPIED_BYTES
        and (
            dtypes == {torch.float32}
            or (dtypes == {torch.bfloat16} and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )
    )


def fast_linear_layers(layers: nn.Module, few_rows: bool) -> AbstractContextManager:
    """A reusable context in which these layers multiply by a `Matrix` of each present weight."""
    if not may_copy(layers):
        return nullcontext()
    copies: dict[Tensor, Matrix] = {}
    for module in layers.modules():
        if type(module) is nn.Linear:
            copies[module.weight] = Matrix(module.weight, few_rows)
        elif type(module) is Conv1D:  # GPT-2 stores [inputs, outputs] and calls `addmm`
            copies[module.weight] = Matrix(module.weight.T, few_rows)
    return _Reordered(copies)


class _Reordered(TorchFunctionMode):
    """Reroutes PyTorch's calls, so the model itself is not touched."""

    def __init__(self, copies: dict[Tensor, Matrix]) -> None:
        self.copies = copies

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and not kwargs and args[1] in self.copies:
            return self.copies[args[1]](args[0], *args[2:])
        if func is torch.addmm and not kwargs and args[2] in self.copies:
            return self.copies[args[2]](args[1], args[0])
        return func(*args, **(kwargs or {}))
