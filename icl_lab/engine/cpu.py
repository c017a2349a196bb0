"""Two things that make a float32 forward pass faster on a CPU.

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


def fast_linear_layers(layers: nn.Module) -> AbstractContextManager:
    """A reusable context in which these layers multiply by reordered copies of their present weights."""
    weights = list(layers.parameters())
    suitable = all(
        type(weight) is nn.Parameter and weight.is_cpu and weight.dtype == torch.float32 for weight in weights
    )
    if not (suitable and has_onednn() and sum(weight.nbytes for weight in weights) <= MAX_COPIED_BYTES):
        return nullcontext()
    copies: dict[Tensor, Tensor] = {}
    for module in layers.modules():
        if type(module) is nn.Linear:
            copies[module.weight] = reorder(module.weight)
        elif type(module) is Conv1D:  # GPT-2 stores [inputs, outputs] and calls `addmm`
            copies[module.weight] = reorder(module.weight.T)
    return _Reordered(copies)


class _Reordered(TorchFunctionMode):
    """Reroutes PyTorch's calls, so the model itself is not touched."""

    def __init__(self, copies: dict[Tensor, Tensor]) -> None:
        self.copies = copies

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and not kwargs and args[1] in self.copies:
            return reordered_linear(args[0], self.copies[args[1]], *args[2:])
        if func is torch.addmm and not kwargs and args[2] in self.copies:
            return reordered_linear(args[1], self.copies[args[2]], args[0])
        return func(*args, **(kwargs or {}))
