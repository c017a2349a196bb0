"""One trial of `study=decipher`: a context and a query, each written under two keys."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import INPUT, Encoder, Text, Tokens
from icl_lab.prompts.keys import Groups
from icl_lab.seeds import stream
from icl_lab.tasks.texts import Texts

SEPARATOR = "\n\n"

Neighbours = Literal["both", "before", "after", "neither"]

STATES = ("plain", "unseen", "seen")
PLAIN, UNSEEN, SEEN = range(3)


@dataclass(frozen=True)
class Trial:
    """Row 0 of `contexts` and `queries` is under key A, and row 1 under B, which swaps its substitutes."""

    contexts: np.ndarray  # [2, context tokens], after any BOS
    queries: np.ndarray  # [2, query tokens]
    plain: np.ndarray  # the query; the arrays below are per token of it too
    states: np.ndarray
    counts: np.ndarray  # how often the context holds the plain word
    partner_counts: np.ndarray  # the same for the word with which it exchanges substitutes


class TrialBuilder:
    """Trials are independent draws, so they stay independent where a small data set makes them share texts.

    A trial's key and query don't depend on the context's length, and a shorter context starts a longer one.
    """

    def __init__(self, texts: Texts, encoder: Encoder, groups: Groups, shuffle: float, seed: int) -> None:
        self._texts, self._encoder, self._groups = texts.texts, encoder, groups
        self._shuffle, self._seed = shuffle, seed
        self._encoded: dict[int, Tokens] = {}
        self.draws = 0  # of a text, by all trials so far

    @property
    def distinct_texts(self) -> int:
        return len(self._encoded)

    def build(self, number: int, context_tokens: int, query_tokens: int, neighbours: Neighbours) -> Trial:
        def draws(purpose: str) -> Generator:
            return stream(self._seed, f"trial {purpose}", number)

        order = draws("texts").permutation(len(self._texts))
        query, used = self._fill(order, query_tokens)
        context, _ = self._fill(order[used:], context_tokens)
        if len(query.ids) < query_tokens or len(context.ids) < context_tokens:
            raise UserError(
                f"A trial needs {context_tokens} tokens of context and {query_tokens} of other texts, but "
                f"the {len(order)} distinct texts are too few for that. Give more text, or lower "
                "study.context_tokens and study.query_tokens."
            )
        key = self._groups.key(self._shuffle, draws("key"))
        in_context, in_query = (key.covers(part.ids) & (part.roles == INPUT) for part in (context, query))
        partner = key.partners(context.ids[in_context], draws("pairs"))
        counts = np.bincount(context.ids[context.roles == INPUT], minlength=len(partner))

        def written(ids: np.ndarray, covered: np.ndarray) -> np.ndarray:
            both = np.stack([ids, ids])
            both[:, covered] = key.step(np.stack([ids[covered], partner[ids[covered]]]), key.bands, 1)
            return both

        contexts, queries = written(context.ids, in_context), written(query.ids, in_query)
        contexts = contexts[:, _scrambled(contexts[0] != contexts[1], neighbours, draws("pieces"))]
        return Trial(
            np.hstack([np.tile(np.array(self._encoder.bos, np.int32), (2, 1)), contexts]),
            queries,
            query.ids,
            np.where(queries[0] != queries[1], SEEN, np.where(in_query, UNSEEN, PLAIN)),
            counts[query.ids],
            counts[partner[query.ids]],
        )

    def _fill(self, order: np.ndarray, size: int) -> tuple[Tokens, int]:
        """The first `size` tokens of these texts, and how many texts that took."""
        pieces, length = [Tokens.template([])], 0
        for at in map(int, order):
            if length >= size:
                break
            if at not in self._encoded:
                string = SEPARATOR + self._texts[at]
                self._encoded[at] = self._encoder.encode(Text(string, ((len(SEPARATOR), len(string)),)))
            pieces.append(self._encoded[at])
            length += len(pieces[-1].ids)
        whole = Tokens.join(pieces)
        self.draws += len(pieces) - 1
        return Tokens(whole.ids[:size], whole.roles[:size]), len(pieces) - 1


def _scrambled(seen: np.ndarray, neighbours: Neighbours, rng: Generator) -> np.ndarray:
    """An order of the context's tokens in which a seen substitute keeps only these of its neighbours."""
    places = np.flatnonzero(seen)
    cuts = {
        "both": places[:0],
        "before": places + 1,
        "after": places,
        "neither": np.union1d(places, places + 1),
    }[neighbours]
    pieces = np.split(np.arange(len(seen)), cuts)
    return np.concatenate([pieces[at] for at in rng.permutation(len(pieces))])
