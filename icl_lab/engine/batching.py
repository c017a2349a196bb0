"""Group requests into batches so that tokens they share are computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from icl_lab.engine.requests import Request

# A shorter prefix is cheaper to compute again in every batch than in a forward pass of its own.
MIN_KEPT_PREFIX = 64
MIN_EVENNESS = 0.85  # of two batches side by side, the smaller one's size as a share of the larger's

Tokens = np.ndarray | Sequence[int]


@dataclass(frozen=True)
class Batch:
    items: tuple[int, ...]  # indices into the requests; neighbours share the most
    tokens: int  # tokens computed; a kept prefix counts in the first batch that uses it
    prefix: int = 0  # leading tokens of every prompt whose keys and values are kept between batches
    # Whether a CPU may compute it beside another. The plan decides, since threads change the last bits.
    halves: bool = False


def plan_batches(requests: Sequence[Request], budget: int) -> list[Batch]:
    """Put every request in one batch. No batch of several computes over `budget` tokens past its prefix."""
    # Sorting puts each prompt beside the one with which it shares the longest prefix.
    order = sorted(range(len(requests)), key=lambda item: requests[item].prompt.astype(">u4").tobytes())
    prompts = [requests[item].prompt for item in order]
    common = [common_length(prompts[rank - 1], prompts[rank]) if rank else 0 for rank in range(len(order))]
    sizes = [len(requests[item].prompt) + _choice_tokens(requests[item]) for item in order]

    def fill(ranks: range, prefix: int) -> Iterator[Batch]:
        items: list[int] = []
        tokens, unpaid = 0, prefix
        for rank in ranks:
            if items and tokens + sizes[rank] - common[rank] > budget:
                yield Batch(tuple(items), tokens + unpaid, prefix)
                items, tokens, unpaid = [], 0, 0
            tokens += sizes[rank] - (common[rank] if items else prefix)
            items.append(order[rank])
        if items:
            yield Batch(tuple(items), tokens + unpaid, prefix)

    batches: list[Batch] = []
    planned = 0
    for family in _families(common):
        if sizes[family[0]] + sum(sizes[rank] - common[rank] for rank in family[1:]) > budget:
            # Each prompt keeps its last token, since the answer is read there.
            prefix = min(*(common[rank] for rank in family[1:]), len(prompts[family[0]]) - 1)
            batches += fill(range(planned, family.start), 0)
            batches += fill(family, prefix)
            planned = family.stop
    batches += fill(range(planned, len(order)), 0)
    for at in range(0, len(batches) - 1, 2):
        sizes = [0 if batch.prefix else batch.tokens for batch in batches[at : at + 2]]
        if min(sizes) > MIN_EVENNESS * max(sizes):
            batches[at : at + 2] = [replace(batch, halves=True) for batch in batches[at : at + 2]]
    return batches


def common_length(first: Tokens, second: Tokens) -> int:
    """The number of leading tokens that two sequences share."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differences[0]) if len(differences) else length


def _choice_tokens(request: Request) -> int:
    """Tokens that the choices add to a forward pass. A choice's last token is only predicted, never read."""
    stems = sorted({choice[:-1] for choice in request.choices})
    return sum(map(len, stems)) - sum(map(common_length, stems, stems[1:]))


def _families(common: Sequence[int]) -> Iterator[range]:
    """Runs of two or more neighbours that all start with the same long prefix."""
    start = 0
    for rank in range(1, len(common) + 1):
        if rank == len(common) or common[rank] < MIN_KEPT_PREFIX:
            if rank - start > 1:
                yield range(start, rank)
            start = rank
