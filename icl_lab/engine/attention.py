"""Attention over a prefix tree, plugged into transformers' attention interface.

The tree is cut into tiles of consecutive queries. A tile meets only the keys of its own ancestors, so
neither time nor memory grows with the square of the number of prompts in a batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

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
    mask: Tensor | None  # added to the scores, as `attend` takes it; None for plain causal attention


class Pass(Protocol):
    """The state of one forward pass over a row of tokens, which says which of them see each other."""

    tokens: np.ndarray
    positions: np.ndarray
    read: np.ndarray  # the rows whose final states are wanted, in order

    def attend(self, layer: "Layer", query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [1, heads, rows, head_dim] each, with fewer heads for the keys, [1, rows, heads, head_dim]."""


class Layer(NamedTuple):
    """An attention module, and how it attends."""

    module: torch.nn.Module
    scale: float
    window: int | None
    cap: float | None
    is_last: bool  # and so needed only at the rows that are read


@dataclass
class TreePass:
    tree: Tree
    read: np.ndarray
    tuning: Tuning
    prefix: KeysAndValues  # of the tree's kept nodes
    record: KeysAndValues | None = None  # receives those of all its nodes; it may be `prefix`
    tiles: dict[tuple, list[Tile]] = field(default_factory=dict)  # built once for each kind of layer

    def __post_init__(self) -> None:
        self.tokens, self.positions = (
            self.tree.tokens[self.tree.kept :],
            self.tree.positions[self.tree.kept :],
        )

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.tree.kept:
            kept_key, kept_value = self.prefix[layer.module]
            key, value = torch.cat([kept_key, key], dim=2), torch.cat([kept_value, value], dim=2)
        if self.record is not None:
            self.record[layer.module] = key.contiguous(), value.contiguous()

        kind = (layer.window, layer.cap, query.device)
        if kind not in self.tiles:
            self.tiles[kind] = list(_tiles(self, layer, query, key))

        output = query.new_empty(1, query.shape[2], query.shape[1], value.shape[3])
        for tile in self.tiles[kind]:
            first, last = np.searchsorted(self.read, [tile.queries.start, tile.queries.stop])
            if layer.is_last and first == last:
                output[:, tile.queries] = 0
                continue
            inputs = query[:, :, tile.queries], _take(key, tile.keys), _take(value, tile.keys)
            found = _causal(*inputs, layer.scale) if tile.mask is None else attend(*inputs, tile.mask, layer)
            output[:, tile.queries] = found.transpose(1, 2)
        return output


@contextmanager
def tree_attention(model: PreTrainedModel) -> Iterator[None]:
    """Inside, the model must be called with `one_pass=` and `last_attention=`. It builds no mask."""
    AttentionInterface.register("icl_lab_tree", _hand_over)
    original = model.config._attn_implementation
    model.config._attn_implementation = "icl_lab_tree"
    try:
        yield
    finally:
        model.config._attn_implementation = original


def _hand_over(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    one_pass: Pass,
    last_attention: torch.nn.Module | None,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    layer = Layer(module, scaling, sliding_window, softcap, module is last_attention)
    return one_pass.attend(layer, query, key, value), None


def _take(states: Tensor, nodes: slice | Tensor) -> Tensor:
    if isinstance(nodes, slice):
        return states[:, :, nodes]
    return states[0].transpose(0, 1).index_select(0, nodes).transpose(0, 1)[None]  # copies whole rows


def mask_of(visible: Tensor, query: Tensor, key: Tensor, layer: Layer) -> Tensor:
    """What `attend` adds to the scores, from [queries, keys]."""
    mask = query.new_full(visible.shape, -torch.inf).masked_fill_(visible, 0)
    return mask.repeat(query.shape[1] // key.shape[1], 1) if _folds(query, layer) else mask


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, layer: Layer) -> Tensor:
    """[sequences, heads, queries, head_dim]"""
    if _folds(query, layer):
        rows = query.reshape(*key.shape[:2], -1, query.shape[3])
    else:
        rows, (key, value) = query, _ungroup(query, key, value)
    if layer.cap is None:
        output = functional.scaled_dot_product_attention(rows, key, value, attn_mask=mask, scale=layer.scale)
        return output.reshape(*query.shape[:3], -1)
    # PyTorch's fused attention has no soft cap.
    scores = (rows @ key.transpose(2, 3)).mul_(layer.scale / layer.cap).tanh_().mul_(layer.cap).add_(mask)
    return scores.softmax(dim=-1, dtype=torch.float32).to(value.dtype) @ value


def _folds(query: Tensor, layer: Layer) -> bool:
    """The heads that share keys become further rows, for which a CPU's kernel takes larger blocks.

    A GPU's fused kernels take grouped heads or a mask, not both.
    """
    return query.device.type == "cpu" and layer.cap is None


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


def _ungroup(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Give every query head its own copy of the keys and values."""
    group = query.shape[1] // key.shape[1]
    if group == 1:
        return key, value
    return key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)


def _tiles(tree_pass: TreePass, layer: Layer, like: Tensor, key: Tensor) -> Iterator[Tile]:
    tree, capped = tree_pass.tree, layer.cap is not None
    reach = layer.window or int(tree.positions.max()) + 1  # how many positions a query sees, its own too
    positions, ends = to_device(tree.positions, like.device), to_device(tree.ends, like.device)
    if tree.sees is not None:
        visible = to_device(tree.sees, like.device) & (positions[tree.kept :, None] - positions < reach)
        yield Tile(slice(0, len(visible)), slice(None), mask_of(visible, like, key, layer))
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
            mask = mask_of(visible, like, key, layer)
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
