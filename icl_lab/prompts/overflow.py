"""Prompts that may not fit the context: how much to leave out, and which items to try first."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from icl_lab.prompts.pool import Pool
from icl_lab.tasks.examples import Example

LONGEST = 8  # items tried, since their lengths are known only to within a few tokens
# Tokens to spare, in all and for each demonstration: pieces can be cut otherwise where they meet.
SLACK, SLACK_EACH = 64, 2

Fits = Callable[[int], bool]  # whether a prompt fits without so many of its first demonstrations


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
    pool: Pool, queries: Sequence[Example], shots: int, room: int | None, shown: Callable[[Example], int]
) -> list[Example]:
    """If these queries' prompts can be built, so can the others', provided that no cipher changes a length.

    `shown` counts a query's demonstrations' tokens. It is asked only if the longest possible prompt could
    take more than `room`, which is None where demonstrations are the same for all or may be left out.
    """
    lengths = np.array(list(map(pool.length, queries)))
    if room is not None and shots:
        answers = (len(pool.encoder.answer(text).ids) for text in pool.task.answers)
        longest = np.sort(pool.lengths)[-shots:] + max(answers, default=0) + SLACK_EACH
        if lengths.max() + longest.sum() + SLACK > room:
            lengths += list(map(shown, queries))
    found = [queries[at] for at in np.argsort(-lengths, kind="stable")[:LONGEST]]
    found.append(max(queries, key=lambda query: len(pool.twins(query))))  # it has the smallest pool
    if not pool.task.answers_are_text:
        return found + list({query.choices: query for query in queries}.values())
    return found + [query for query in queries if pool.confuses(query.choices)]
