"""Finding the words of a text, also in scripts that put no space between them."""

import math
from collections.abc import Iterator, Mapping

import regex

from icl_lab.tasks.examples import Span
from icl_lab.tasks.writing import SPACELESS

_LETTER = r"[\p{L}\p{Nl}\p{No}]"
_SPACED = rf"[{_LETTER}--{SPACELESS}]"
LETTER = regex.compile(_LETTER, regex.V1)
# A word with its vowel signs, accents and inner joiners, or an unbroken stretch of a spaceless script.
RUN = regex.compile(rf"{SPACELESS}+|{_SPACED}(?:[\u200c\u200d]?[{_SPACED}\p{{M}}])*", regex.V1)
_SPACELESS = regex.compile(SPACELESS, regex.V1)
_CHARACTER = regex.compile(r"\X")  # a letter with its marks


def is_spaceless(run: str) -> bool:
    return bool(_SPACELESS.match(run))


def characters(run: str) -> list[str]:
    return _CHARACTER.findall(run)


def lower(text: str) -> str:
    """As `str.lower`, which would leave a loose dot behind the Turkish capital of `i`."""
    return text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").lower()


class Segmenter:
    """Cuts a spaceless run into the sequence of words that is likeliest by their frequencies."""

    def __init__(self, counts: Mapping[str, float], preferred: frozenset[str] = frozenset()) -> None:
        """The `preferred` words are never cut into others, however common those are."""
        total = sum(counts.values())
        self._costs = {word: math.log(total / count) for word, count in counts.items() if is_spaceless(word)}
        self._longest = max(map(len, self._costs), default=1)
        self._cost_if_unknown = max(self._costs.values(), default=0) + 1
        for word in preferred & self._costs.keys():  # a reward that outweighs any cut of its neighbours
            self._costs[word] = -2 * self._longest * self._cost_if_unknown * len(word) ** 2

    def spans(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Where the words of `text[start:end]` lie."""
        for run in RUN.finditer(text, start, end):
            if not is_spaceless(run[0]):
                yield run.span()
                continue
            done = run.start()
            for word in self._cut(run[0]):
                yield done, done + len(word)
                done += len(word)

    def _cut(self, run: str) -> list[str]:
        units = characters(run)
        # Per place: the least cost of all that lies before it, and where the last of those words starts.
        best = [(0.0, 0)]
        for end in range(1, len(units) + 1):
            ways = [(best[end - 1][0] + self._cost_if_unknown, end - 1)]
            for start in range(max(0, end - self._longest), end):
                if (cost := self._costs.get("".join(units[start:end]))) is not None:
                    ways.append((best[start][0] + cost, start))
            best.append(min(ways))
        words, end = [], len(units)
        while end:
            start = best[end][1]
            words.append("".join(units[start:end]))
            end = start
        return words[::-1]
