"""Which symbols are ciphered at a given rate, and how they are paired."""

from dataclasses import dataclass

import numpy as np

from icl_lab.prompts.units import Alphabet

# One symbol cannot move, and two can only swap, which leaves `rekeyed` no second key.
MIN_RING = 3


@dataclass(frozen=True)
class Rings:
    """A partition of `Key.members` into slices, each read as a ring. Both arrays are per member."""

    start: np.ndarray
    size: np.ndarray

    @staticmethod
    def of(sizes: np.ndarray) -> "Rings":
        return Rings(np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sizes, sizes))


@dataclass(frozen=True)
class Key:
    """The ciphered symbols in random order. Every cipher moves a symbol some steps around its ring."""

    members: np.ndarray
    place: np.ndarray  # per symbol: its index in `members`, or -1
    bands: Rings  # one ring per space class and frequency band
    classes: Rings  # one ring per space class
    other_steps: np.ndarray  # per member: the steps of a second key, which agrees with the first nowhere

    def covers(self, symbols: np.ndarray) -> np.ndarray:
        return self.place[symbols] >= 0

    def step(self, symbols: np.ndarray, rings: Rings, steps: np.ndarray | int) -> np.ndarray:
        place = self.place[symbols]
        start = rings.start[place]
        return self.members[start + (place - start + steps) % rings.size[place]]

    def draw(self, symbols: np.ndarray, rings: Rings, rng: np.random.Generator) -> np.ndarray:
        """For each symbol, a uniform draw from the others in its ring."""
        return self.step(symbols, rings, rng.integers(1, rings.size[self.place[symbols]]))

    def partners(self, text: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Per symbol, one of its space class that this text of members holds about as often, or itself.

        The symbols are sorted by their count, with ties broken at random, and neighbours are paired.
        """
        symbols, counts = np.unique(text, return_counts=True)
        ranked = symbols[np.lexsort((rng.random(len(symbols)), -counts))]
        classes, partner = self.classes.start[self.place[ranked]], np.arange(len(self.place), dtype=np.int32)
        for kind in np.unique(classes):
            own = ranked[classes == kind]
            first, second = own[:-1:2], own[1::2]
            partner[first], partner[second] = second, first
        return partner


class Groups:
    """The eligible symbols, cut into frequency bands of equal size and then by space class."""

    def __init__(self, alphabet: Alphabet, n_bands: int, words: frozenset[str] | None) -> None:
        eligible = alphabet.frequency > 0
        if words is not None:
            eligible &= alphabet.word_initial & np.array([name.lower() in words for name in alphabet.names])
        symbols = np.flatnonzero(eligible)
        ranked = symbols[np.argsort(-alphabet.frequency[symbols], kind="stable")]
        bands = np.array_split(ranked, min(n_bands, max(len(ranked), 1)))
        self.n_symbols = len(alphabet.names)
        self.n_eligible = len(symbols)
        self.groups = [band[alphabet.word_initial[band] == kind] for kind in (True, False) for band in bands]

    def key(self, rate: float, rng: np.random.Generator) -> Key:
        """The orders drawn don't depend on the rate, so a lower rate's members lie inside a higher one's."""
        rings = [rng.permutation(group)[: _ring_size(len(group), rate)] for group in self.groups]
        members = np.concatenate(rings).astype(np.int32)
        sizes = np.array([len(ring) for ring in rings])
        place = np.full(self.n_symbols, -1, np.int32)
        place[members] = np.arange(len(members))
        other_steps = np.repeat(rng.integers(2, np.maximum(sizes, MIN_RING)), sizes)
        return Key(members, place, Rings.of(sizes), Rings.of(sizes.reshape(2, -1).sum(1)), other_steps)


def _ring_size(group_size: int, rate: float) -> int:
    wanted = round(rate * group_size)
    if wanted >= MIN_RING:
        return wanted
    return MIN_RING if wanted > MIN_RING / 2 and group_size >= MIN_RING else 0
