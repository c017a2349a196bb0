"""Going on with less at once when a GPU runs out of memory."""

import gc
import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TypeVar

import torch
from torch import Tensor

from icl_lab.engine.precision import exact_float32
from icl_lab.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

TOO_LONG = "A single prompt does not fit in GPU memory. Raise model.gpus or lower shots."


def release() -> None:
    """Call it after an `except` block has ended: until then the exception holds the tensors."""
    gc.collect()
    torch.cuda.empty_cache()


def halving(size: int, unit: str, attempt: Callable[[int], T], refusal: str = TOO_LONG) -> tuple[T, int]:
    """What `attempt` gives at the largest of size, size / 2, ... that fits, and that size."""
    while True:
        try:
            return attempt(size), size
        except torch.OutOfMemoryError as error:
            if size == 1:
                raise UserError(refusal) from error
        size = (size + 1) // 2
        log.warning("Out of GPU memory; going on with %d %s at a time.", size, unit)
        release()


def gpus_of(tensors: Iterable[Tensor]) -> list[int]:
    return sorted({tensor.device.index for tensor in tensors if tensor.is_cuda})


def own_draws(gpus: list[int]) -> AbstractContextManager:
    """Afterwards torch's generators are as they were. No other GPU is touched: it may be unusable."""
    return torch.random.fork_rng(gpus, device_type="cuda")


class Accumulator:
    """The gradient of a batch's mean loss, summed over as few pieces of the batch as memory allows."""

    def __init__(self, parameters: list[Tensor], batch_size: int, gpus: list[int], refusal: str) -> None:
        self._parameters, self._at_once, self._gpus, self._refusal = parameters, batch_size, gpus, refusal

    def backward(
        self, mean_loss: Callable[[slice], Tensor], size: int, backward: Callable = Tensor.backward
    ) -> float:
        """Set the gradients and return the loss. `mean_loss` is that of some rows of a batch of `size`.

        Each piece starts from the same random state, so one that draws noise for the whole batch and
        takes its own rows gets the noise that they would have had.
        """
        on_cpu, on_gpus = torch.get_rng_state(), [torch.cuda.get_rng_state(gpu) for gpu in self._gpus]

        def attempt(at_once: int) -> float:
            total = 0.0
            for parameter in self._parameters:
                parameter.grad = None
            for start in range(0, size, at_once):
                torch.set_rng_state(on_cpu)
                for gpu, state in zip(self._gpus, on_gpus, strict=True):
                    torch.cuda.set_rng_state(state, gpu)
                stop = min(start + at_once, size)
                loss = mean_loss(slice(start, stop)) * ((stop - start) / size)
                backward(loss)
                total += loss.item()
            return total

        with exact_float32():
            loss, self._at_once = halving(self._at_once, "examples", attempt, self._refusal)
        return loss
