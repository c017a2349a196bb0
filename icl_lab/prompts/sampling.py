"""Choosing demonstrations. Each function returns pool positions in prompt order."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from icl_lab.errors import UserError
from icl_lab.prompts.pool import Pool
from icl_lab.tasks.examples import Example


def for_item(pool: Pool, shots: int, wanted: np.ndarray, barred: Sequence[int], rng: Generator) -> list[int]:
    """One example for each wanted symbol, as far as the shots reach, then random ones."""
    _require(shots, len(pool) - len(barred), "examples that differ from the query")
    taken, chosen = set(barred), list[int]()
    for symbol in rng.permutation(np.unique(wanted)):
        if len(chosen) == shots:
            break
        chosen += _draw(pool.holding(symbol), 1, taken, rng)
    chosen += _draw(len(pool), shots - len(chosen), taken, rng)
    return rng.permutation(chosen).tolist()


def fixed(pool: Pool, shots: int, rng: Generator) -> list[int]:
    _require(shots, len(pool.apart_from_test), "examples that are not in the test split")
    return rng.permutation(pool.apart_from_test)[:shots].tolist()


def for_block(pool: Pool, shots: int, items: Sequence[Example], rng: Generator) -> list[int]:
    """Every example that is no twin of the block's items, in an order that does not depend on `shots`."""
    allowed = pool.apart_from(items)
    _require(shots, len(allowed), "examples that differ from a block's items")
    return rng.permutation(allowed).tolist()


def balanced(pool: Pool, shots: int, rng: Generator) -> list[int]:
    if pool.task.marking:
        raise UserError("Free answers have no classes to balance. Set sampling=fixed and a number of shots.")
    n_classes = len(pool.task.template.choices)
    each, spare = divmod(shots, n_classes)
    if spare:
        raise UserError(
            f"sampling=balanced cannot share shots={shots} equally among {n_classes} classes. "
            f"Use shots={shots - spare} or shots={shots - spare + n_classes}."
        )
    chosen: list[int] = []
    for label in range(n_classes):
        members = pool.apart_from_test[pool.labels[pool.apart_from_test] == label]
        _require(each, len(members), f"examples of class {label}")
        chosen += rng.permutation(members)[:each].tolist()
    return rng.permutation(chosen).tolist()


def evenly(labels: np.ndarray, count: int) -> list[int]:
    """The places of the first `count` labels that hold every class equally, topped up where one runs out."""
    classes = np.unique(labels)
    each = [np.flatnonzero(labels == label)[: count // len(classes)] for label in classes]
    rest = np.setdiff1d(np.arange(len(labels)), chosen := np.concatenate(each))
    return sorted([*chosen.tolist(), *rest[: count - len(chosen)].tolist()])


def _draw(candidates: np.ndarray | int, count: int, taken: set[int], rng: Generator) -> list[int]:
    """Up to `count` uniform picks that are not yet taken; they are taken afterwards."""
    size = candidates if isinstance(candidates, int) else len(candidates)
    picks = rng.choice(candidates, min(size, count + len(taken)), replace=False).tolist()
    fresh = [pick for pick in picks if pick not in taken][:count]
    taken.update(fresh)
    return fresh


def _require(needed: int, available: int, what: str) -> None:
    if needed > available:
        raise UserError(
            f"{needed} demonstrations are needed, but the pool has {available} {what}. Lower shots."
        )
