"""Lay a batch out as one row of tokens: its prefix tree, in depth-first order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from icl_lab.engine.batching import Tokens, common_length
from icl_lab.engine.requests import Request


@dataclass(frozen=True)
class Tree:
    """Node `j` is an ancestor of node `i`, or `i` itself, exactly when `j <= i < ends[j]`."""

    tokens: np.ndarray  # [nodes]
    positions: np.ndarray  # [nodes] each token's position in its own prompt
    ends: np.ndarray  # [nodes] one past the node's last descendant
    kept: int  # leading nodes that an earlier forward pass has computed
    sees: np.ndarray | None = None  # [new nodes, nodes]: in place of `ends`, once nodes are appended


@dataclass(frozen=True)
class Reads:
    """One entry for each read of each choice of each request, in that order."""

    nodes: np.ndarray  # the node whose output predicts the token
    targets: np.ndarray  # the token


def chain(tokens: np.ndarray) -> Tree:
    """The tree of a single sequence."""
    return Tree(tokens.astype(np.int64), np.arange(len(tokens)), np.full(len(tokens), len(tokens)), kept=0)


def build_tree(requests: Sequence[Request], kept: int = 0) -> tuple[Tree, Reads]:
    """Each prompt branches off the one before it, and each choice off the choice before it."""
    tokens: list[int] = []
    positions: list[int] = []
    ends: list[int] = []
    path: list[int] = []  # the nodes from the root to the newest one

    def branch(depth: int, new_tokens: Sequence[int]) -> None:
        for node in path[depth:]:
            ends[node] = len(tokens)
        path[depth:] = range(len(tokens), len(tokens) + len(new_tokens))
        tokens.extend(new_tokens)
        positions.extend(range(depth, len(path)))
        ends.extend([0] * len(new_tokens))

    nodes: list[int] = []
    targets: list[int] = []
    previous: Tokens = ()
    for request in requests:
        prompt = request.prompt
        common = common_length(previous, prompt)
        branch(common, prompt[common:].tolist())
        previous = prompt

        stem_nodes = {}
        previous_stem: Tokens = ()
        for stem in sorted({choice[:-1] for choice in request.choices}):
            common = common_length(previous_stem, stem)
            branch(len(prompt) + common, stem[common:])
            stem_nodes[stem] = path[len(prompt) - 1 :]
            previous_stem = stem
        for choice in request.choices:
            own, reads = stem_nodes[choice[:-1]], request.reads(choice)
            nodes += [own[step] for step, _ in reads]
            targets += [token for _, token in reads]
    branch(0, ())

    tree = Tree(np.array(tokens), np.array(positions), np.array(ends), kept)
    return tree, Reads(np.array(nodes), np.array(targets))


def grow(tree: Tree, sees: np.ndarray, tokens: np.ndarray) -> Tree:
    """A new node for each token, behind the nodes that its row of `sees` marks. All others are kept."""
    return Tree(
        np.append(tree.tokens, tokens),
        np.append(tree.positions, sees.sum(axis=1)),
        tree.ends,
        len(tree.tokens),
        np.hstack([sees, np.eye(len(tokens), dtype=bool)]),
    )


def hide(tree: Tree, visible: np.ndarray) -> Tree:
    """The tree without those kept nodes that are not `visible`. The others keep their positions."""
    stays = np.concatenate([visible, np.ones(len(tree.tokens) - tree.kept, bool)])
    ends = np.cumsum(stays)[tree.ends - 1]
    return Tree(tree.tokens[stays], tree.positions[stays], ends[stays], int(visible.sum()))
