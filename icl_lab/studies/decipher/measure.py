"""What is read of a trial, and how its four readings become a gain at each token."""

import numpy as np

from icl_lab.engine.requests import Request
from icl_lab.prompts.trials import SEEN, STATES, Trial

REACH = 8  # how far behind a token a copier is assumed to look
READINGS = ("logprob_aa", "logprob_ab", "logprob_ba", "logprob_bb")  # the context's key, then the query's
# By the state of the previous token, then by that of the predicted one.
KINDS = np.array([["plain", "other", "writing"], ["unseen", "other", "other"], ["reading", "other", "other"]])


class Measure:
    """Step 0 predicts a query's second token. The first, a line break, has no previous one of its own."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.distances = self._copy_distances()
        self.kinds = np.where(self.distances == 1, "copyable", KINDS[trial.states[:-1], trial.states[1:]])
        followers = {step: self._followers(step) for step in np.flatnonzero(self.kinds == "reading").tolist()}
        # At each step of the strict measure, the tokens that a copier would favour.
        self.barred = {step: own for step, own in followers.items() if trial.plain[step + 1] not in own}

    def requests(self) -> list[Request]:
        """One for each context, with both queries."""
        first, choices = self.trial.queries[0, 0], tuple(map(tuple, self.trial.queries[:, 1:].tolist()))
        also = tuple((step, token) for step, tokens in self.barred.items() for token in tokens.tolist())
        return [Request(np.append(context, first), choices, also) for context in self.trial.contexts]

    def columns(self, reads: np.ndarray) -> dict[str, list]:
        """`reads` are the log-probabilities of all that `requests` asks for."""
        trial, steps = self.trial, np.arange(len(self.kinds))
        logprobs, others = np.hsplit(reads.astype(np.float64).reshape(4, -1), [len(steps)])
        last_seen = np.maximum.accumulate(np.where(trial.states[:-1] == SEEN, steps, -1)).tolist()
        return {
            "position": (steps + 1).tolist(),
            "kind": self.kinds.tolist(),
            "gain": _gain(logprobs).tolist(),
            "strict_gain": self._strict_gains(logprobs, others),
            **dict(zip(READINGS, logprobs.tolist(), strict=True)),
            "plain_id": trial.plain[1:].tolist(),
            "id_a": trial.queries[0, 1:].tolist(),
            "id_b": trial.queries[1, 1:].tolist(),
            "state": [STATES[state] for state in trial.states[1:]],
            "count": trial.counts[1:].tolist(),
            "partner_count": trial.partner_counts[1:].tolist(),
            "previous_state": [STATES[state] for state in trial.states[:-1]],
            "previous_count": trial.counts[:-1].tolist(),
            "previous_partner_count": trial.partner_counts[:-1].tolist(),
            "copy_distance": [distance or None for distance in self.distances.tolist()],
            "since_seen": [step - last + 1 if last >= 0 else None for step, last in enumerate(last_seen)],
        }

    def _strict_gains(self, logprobs: np.ndarray, others: np.ndarray) -> list[float | None]:
        """Gains that an n-gram model fitted on the context cannot have.

        Leaving out the copyable tokens selects by the outcome, which rewards a model for knowing how often a
        substitute is followed by something new. So `reading` takes probabilities given that selection.
        `writing` rewards knowing how common a substitute is, so it keeps the pairs that are equally common.
        """
        trial = self.trial
        even = (self.kinds == "writing") & (self.distances == 0) & (trial.counts == trial.partner_counts)[1:]
        gains = [gain if kept else None for gain, kept in zip(_gain(logprobs).tolist(), even, strict=True)]
        start = 0
        for step, tokens in self.barred.items():
            left = 1 - np.exp(others[:, start : start + len(tokens)]).sum(axis=1)
            start += len(tokens)
            left = np.maximum(left, np.exp(logprobs[:, step]))  # only rounding can make it less
            gains[step] = float(_gain(logprobs[:, step] - np.log(left)))
        return gains

    def _copy_distances(self) -> np.ndarray:
        """How closely, under either key, a token followed its previous one in either context; 0 for never."""
        pairs = _pairs(self.trial.queries, 1)
        distances = np.zeros(pairs.shape[1], int)
        for distance in range(REACH, 0, -1):
            distances[np.isin(pairs, _pairs(self.trial.contexts, distance)).any(axis=0)] = distance
        return distances

    def _followers(self, step: int) -> np.ndarray:
        """All that came within REACH after either substitute of the previous token, so far in any reading."""
        so_far = np.hstack([self.trial.contexts, self.trial.queries[:, : step + 1]])
        places = np.flatnonzero(np.isin(so_far[0], so_far[:, -1]))[:, None] + np.arange(1, REACH + 1)
        return np.unique(so_far[:, places[places < so_far.shape[1]]])


def _gain(logprobs: np.ndarray) -> np.ndarray:
    aa, ab, ba, bb = logprobs
    return ((aa - ab) + (bb - ba)) / 2


def _pairs(ids: np.ndarray, distance: int) -> np.ndarray:
    return ids[:, :-distance].astype(np.int64) << 32 | ids[:, distance:]
