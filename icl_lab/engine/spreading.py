"""Which part of a model goes on which GPU.

Not transformers' "auto": that takes every visible GPU, and moves what does not fit to the CPU or the disk.
"""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from icl_lab.errors import UserError

log = logging.getLogger(__name__)


def spread_over(model: Any, wanted: int) -> dict[str, torch.device]:
    """A device map with the blocks in order on the first `wanted` GPUs (True: all), by their free memory.

    `model` need have no weights.
    """
    if not (visible := torch.cuda.device_count()):
        raise UserError("Cannot spread the model over GPUs: none is visible. Ask for GPUs or use the CPU.")
    if wanted > visible:
        log.warning("The model was to be spread over %d GPUs, but only %d are visible.", wanted, visible)
    count = visible if wanted is True else min(wanted, visible)
    kinds = set(model._no_split_modules or ())
    parts = dict(_parts(model, kinds))
    if not (blocks := [name for name, part in parts.items() if type(part).__name__ in kinds]):
        raise UserError(f"transformers cannot split a {type(model).__name__}. Set model.gpus=1.")
    ends = np.cumsum([torch.cuda.mem_get_info(gpu)[0] for gpu in range(count)])
    middles = (np.arange(len(blocks)) + 0.5) / len(blocks) * ends[-1]
    gpu_of_block = dict(zip(blocks, np.searchsorted(ends, middles).tolist(), strict=True))

    placed, owners, gpu = {}, dict[int, int](), 0
    for name, part in parts.items():
        gpu = gpu_of_block.get(name, gpu)  # any other part goes with the block before it
        weights = [id(weight) for weight in (part.parameters() if isinstance(part, nn.Module) else [part])]
        own = next((owners[weight] for weight in weights if weight in owners), gpu)  # or with its tied twin
        owners |= dict.fromkeys(weights, own)
        placed[name] = torch.device("cuda", own)
    return placed


def _parts(module: nn.Module, kinds: set[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The blocks, and the largest modules and single tensors beside them."""
    yield from module.named_parameters(prefix.rstrip("."), recurse=False)
    yield from module.named_buffers(prefix.rstrip("."), recurse=False)
    for name, child in module.named_children():
        if type(child).__name__ not in kinds and any(type(m).__name__ in kinds for m in child.modules()):
            yield from _parts(child, kinds, f"{prefix}{name}.")
        else:
            yield prefix + name, child
