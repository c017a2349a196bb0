"""Attention over a prefix tree, plugged into transformers' attention interface.

The tree is cut into tiles of consecutive queries. A tile meets only the keys of its own ancestors, so
neither time nor memory grows with the square of the number of prompts in a batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedModel

from icl_lab.engine.devices import Tuning, to_device
from icl_lab.engine.tree import Tree

KeysAndValues = dict[torch.nn.Module, tuple[Tensor, Tensor]]  # by attention module


@dataclass(frozen=True)
class Tile:
    queries: slice  # rows of this forward pass
    keys: slice | Tensor  # nodes of the tree
    mask: Tensor | None  # [queries, keys], added to the scores; None for plain causal attention


@dataclass
class TreePass:
    """The state of one forward pass, which the model hands down to each layer's attention."""

    tree: Tree
    tuning: Tuning
    prefix: KeysAndValues  # of the tree's kept nodes
    record: KeysAndValues | None = None  # receives those of all its nodes; it may be `prefix`
    tiles: dict[tuple, list[Tile]] = field(default_factory=dict)  # built once for each kind of layer


@contextmanager
def tree_attention(model: PreTrainedModel) -> Iterator[None]:
    """Inside, the model must be called with `tree_pass=`. It builds no mask of its own."""
    AttentionInterface.register("icl_lab_tree", _attend)
    original = model.config._attn_implementation
    model.config._attn_implementation = "icl_lab_tree"
    try:
        yield
    finally:
        model.config._attn_implementation = original


def _attend(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, rows, head_dim]
    key: Tensor,  # [1, key_heads, rows, head_dim]
    value: Tensor,
    attention_mask: None,
    *,
    tree_pass: TreePass,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if tree_pass.tree.kept:
        kept_key, kept_value = tree_pass.prefix[module]
        key, value = torch.cat([kept_key, key], dim=2), torch.cat([kept_value, value], dim=2)
    if tree_pass.record is not None:
        tree_pass.record[module] = key, value

    kind = (sliding_window, softcap, query.device)
    if kind not in tree_pass.tiles:
        tree_pass.tiles[kind] = list(_tiles(tree_pass, sliding_window, softcap is not None, query))

    outputs = []
    for tile in tree_pass.tiles[kind]:
        inputs = query[:, :, tile.queries], key[:, :, tile.keys], value[:, :, tile.keys]
        if tile.mask is None:
            output = _causal(*inputs, scaling)
        elif softcap is None:
            output = _masked(*inputs, tile.mask, scaling)
        else:
            output = _capped(*inputs, tile.mask, scaling, softcap)
        outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, dim=1), None  # [1, rows, heads, head_dim]


def _causal(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    # The kernel lines the first query up with the first key, so blank queries stand in for the ancestors.
    ancestors = key.shape[2] - query.shape[2]
    query = functional.pad(query, (0, 0, ancestors, 0))
    if query.dtype == torch.float32:  # a GPU has no fused float32 kernel for grouped heads
        key, value = _ungroup(query, key, value)
    output = functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=scale, enable_gqa=key.shape[1] != query.shape[1]
    )
    return output[:, :, ancestors:]


def _masked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    if query.device.type != "cpu":  # a GPU's fused kernels take grouped heads or a mask, not both
        key, value = _ungroup(query, key, value)
    # The heads that share keys become further rows, for which a CPU's kernel takes larger blocks.
    group = query.shape[1] // key.shape[1]
    rows = query.reshape(1, key.shape[1], -1, query.shape[3])
    output = functional.scaled_dot_product_attention(
        rows, key, value, attn_mask=mask.repeat(group, 1) if group > 1 else mask, scale=scale
    )
    return output.reshape(*query.shape[:3], -1)


def _capped(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, cap: float) -> Tensor:
    """PyTorch's fused attention has no soft cap."""
    key, value = _ungroup(query, key, value)
    scores = (query @ key.transpose(2, 3)).mul_(scale / cap).tanh_().mul_(cap).add_(mask)
    return scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype) @ value


def _ungroup(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Give every query head its own copy of the keys and values."""
    group = query.shape[1] // key.shape[1]
    if group == 1:
        return key, value
    return key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)


def _tiles(tree_pass: TreePass, window: int | None, capped: bool, like: Tensor) -> Iterator[Tile]:
    tree = tree_pass.tree
    reach = window or int(tree.positions.max()) + 1  # how many positions a query sees, its own included
    positions, ends = to_device(tree.positions, like.device), to_device(tree.ends, like.device)
    if tree.sees is not None:
        visible = to_device(tree.sees, like.device) & (positions[tree.kept :, None] - positions < reach)
        yield Tile(
            slice(None), slice(None), like.new_full(visible.shape, -torch.inf).masked_fill_(visible, 0)
        )
        return
    nodes = torch.arange(len(tree.tokens), device=like.device)

    for start, stop, causal in _spans(tree, tree_pass.tuning, causal_reach=0 if capped else reach):
        in_reach = tree.positions[:stop] > tree.positions[start:stop].min() - reach
        seen = np.flatnonzero((tree.ends[:stop] > start) & in_reach)
        keys = slice(int(seen[0]), stop) if len(seen) == stop - seen[0] else to_device(seen, like.device)
        mask = None
        if not causal:
            rows = nodes[start:stop, None]
            visible = (nodes[keys] <= rows) & (rows < ends[keys])
            visible &= positions[start:stop, None] - positions[keys] < reach
            mask = like.new_full(visible.shape, -torch.inf).masked_fill_(visible, 0)
        yield Tile(slice(start - tree.kept, stop - tree.kept), keys, mask)


def _spans(tree: Tree, tuning: Tuning, causal_reach: int) -> Iterator[tuple[int, int, bool]]:
    """Cut the new nodes into (start, stop, needs no mask): long branches apart, short ones together."""
    forks = np.flatnonzero(np.diff(tree.positions[tree.kept :]) != 1) + tree.kept + 1
    waiting = tree.kept  # the first node that is in no span yet
    for start, stop in pairwise([tree.kept, *forks.tolist(), len(tree.tokens)]):
        length, ancestors = stop - start, int(tree.positions[start])
        causal = length >= max(tuning.causal_from, ancestors) and ancestors + length <= causal_reach
        if waiting < start and (causal or stop - waiting > tuning.tile):
            yield waiting, start, False
            waiting = start
        if causal or length > tuning.tile:
            step = length if causal else tuning.tile
            for first in range(start, stop, step):
                yield first, min(first + step, stop), causal
            waiting = stop
    if waiting < len(tree.tokens):
        yield waiting, len(tree.tokens), False
