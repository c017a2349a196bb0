"""Prompts that may not fit the context: how much to leave out, and which items to try first."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from icl_lab.prompts.pool import Pool
from icl_lab.tasks.examples import Example

LONGEST = 8  # items tried, since their lengths are known only to within a few tokens
# Tokens to spare, in all and for each demonstration: pieces can be cut otherwise where they meet.
SLACK, SLACK_EACH = 64, 2

Fits = Callable[[int], bool]  # whether a prompt fits without so many of its demonstrations


def fewest_dropped(count: int, steady: Sequence[Fits], chancy: Sequence[Fits] = ()) -> int:
    """The fewest of `count` demonstrations to leave out for all arms to fit, or `count`.

    A `steady` arm only gets shorter. A `chancy` one draws its text anew for each number, so each is tried.
    """
    least = 0
    for fits in steady:
        if least < count and not fits(least):
            least = bisect_left(range(count), True, least + 1, key=fits)
    return next((n for n in range(least, count) if all(fits(n) for fits in chancy)), count)


def likeliest_to_fail(
    pool: Pool,
    queries: Sequence[Example],
    lengths: np.ndarray,
    shots: int,
    room: int | None,
    shown: Callable[[Example], int],
) -> list[Example]:
    """If these queries' prompts can be built, so can the others', provided that no cipher changes a length.

    `lengths` are the queries' own, and `shown` counts a query's demonstrations' tokens. `room` is None where
    demonstrations are the same for all or may be left out.
    """
    if room is not None and shots:
        few = len(queries) * shots < len(pool)  # quicker to read than the whole pool
        if few or lengths.max() + _most_shown(pool, shots) > room:
            lengths = lengths + list(map(shown, queries))
    found = [queries[at] for at in np.argsort(-lengths, kind="stable")[:LONGEST]]
    found.append(max(queries, key=lambda query: len(pool.twins(query))))  # it has the smallest pool
    if not pool.task.answers_are_text:
        return found + list({query.choices: query for query in queries}.values())
    return found + [query for query in queries if pool.confuses(query.choices)]


def _most_shown(pool: Pool, shots: int) -> int:
    free = max((len(pool.encoder.answer(text).ids) for text in pool.task.answers), default=0)
    return int((np.sort(pool.lengths)[-shots:] + free + SLACK_EACH).sum()) + SLACK
