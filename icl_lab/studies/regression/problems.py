"""Function classes (Garg et al. 2022), and prompts drawn from them in and out of distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

SPARSITY = 3
TREE_DEPTH = 4
HIDDEN_UNITS = 100

Functions = Callable[
    [np.ndarray], np.ndarray
]  # one for each prompt: [prompts, points, dims] -> [prompts, points]


def with_weights(weights: np.ndarray) -> Functions:
    return lambda xs: np.einsum("bpd,bd->bp", xs, weights)


def linear(rng: Generator, count: int, dims: int) -> Functions:
    return with_weights(rng.standard_normal((count, dims)))


def sparse_linear(rng: Generator, count: int, dims: int) -> Functions:
    kept = rng.random((count, dims)).argsort(axis=1) < SPARSITY
    return with_weights(rng.standard_normal((count, dims)) * kept)


def tree(rng: Generator, count: int, dims: int) -> Functions:
    """Each node asks for the sign of a random coordinate; the leaves are standard normal."""
    inner = 2**TREE_DEPTH - 1
    asked, leaves = rng.integers(dims, size=(count, inner)), rng.standard_normal((count, inner + 1))

    def walk(xs: np.ndarray) -> np.ndarray:
        node = np.zeros(xs.shape[:2], int)
        for _ in range(TREE_DEPTH):
            coordinate = np.take_along_axis(asked, node, axis=1)
            node = 2 * node + 1 + (np.take_along_axis(xs, coordinate[..., None], axis=2)[..., 0] > 0)
        return np.take_along_axis(leaves, node - inner, axis=1)

    return walk


def net(rng: Generator, count: int, dims: int) -> Functions:
    """Two layers with ReLU, scaled to the variance of a linear function."""
    first = rng.standard_normal((count, dims, HIDDEN_UNITS))
    second = rng.standard_normal((count, HIDDEN_UNITS, 1)) * np.sqrt(2 / HIDDEN_UNITS)
    return lambda xs: (np.maximum(xs @ first, 0) @ second)[..., 0]


CLASSES = {"linear": linear, "noisy_linear": linear, "sparse_linear": sparse_linear, "tree": tree, "net": net}


@dataclass(frozen=True)
class Prompts:
    """After k examples the question is `queries[:, k]`. That is the next example, except across orthants."""

    xs: np.ndarray  # [prompts, points, dims]
    ys: np.ndarray  # [prompts, points]
    queries: np.ndarray
    targets: np.ndarray

    @staticmethod
    def join(parts: Sequence["Prompts"]) -> "Prompts":
        return Prompts(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Distribution:
    """Where prompts come from. The defaults are no shift."""

    function: str
    noise: float  # the variance added to y
    pool: np.ndarray | None = None  # [tasks, dims]: the only weight vectors that occur
    y_scale: float = 1
    x_scale: float = 1
    skewed: bool = False
    orthants: bool = False

    def draw(self, rng: Generator, count: int, points: int, dims: int) -> Prompts:
        xs = self.x_scale * rng.standard_normal((count, points, dims))
        noise = np.sqrt(self.noise) * rng.standard_normal((count, points))
        if self.pool is None:
            functions = CLASSES[self.function](rng, count, dims)
        else:
            functions = with_weights(self.pool[rng.integers(len(self.pool), size=count), :dims])
        if self.skewed:  # eigenvalues as 1 / i^2, in a random basis, at the same total variance
            deviations = 1 / np.arange(1, dims + 1)
            basis = np.linalg.qr(rng.standard_normal((count, dims, dims))).Q
            xs = (xs * deviations / np.sqrt(np.mean(deviations**2))) @ basis.mT
        queries = xs
        if self.orthants:
            xs = np.abs(xs) * rng.choice([-1, 1], (count, 1, dims))
        ys = self.y_scale * functions(xs) + noise
        return Prompts(xs, ys, queries, ys if queries is xs else self.y_scale * functions(queries) + noise)
