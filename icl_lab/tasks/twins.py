"""The pool examples that would show a query its own answer."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from icl_lab.tasks.examples import Example


class Question(NamedTuple):
    text: tuple[str, ...]
    options: frozenset[str]
    answer: str


def normalized(text: str) -> str:
    """Equal for two texts that differ only in case, spacing or Unicode form."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


class Twins:
    def __init__(self, pool: Sequence["Example"]) -> None:
        self._by_text: dict[str, list[int]] = {}
        self._by_question: dict[tuple[str, ...], list[tuple[int, Question]]] = {}
        for position, example in enumerate(pool):
            self._by_text.setdefault(example.normalized(), []).append(position)
            if question := question_of(example):
                self._by_question.setdefault(question.text, []).append((position, question))

    def of(self, example: "Example") -> list[int]:
        return self._by_text.get(example.normalized(), []) + self.reordered(example)

    def reordered(self, example: "Example") -> list[int]:
        """Those with another text but the same question, and the same options or the same right one."""
        if not (own := question_of(example)):
            return []
        same = self._by_text.get(example.normalized(), [])
        return [
            position
            for position, other in self._by_question.get(own.text, [])
            if position not in same and (other.options == own.options or other.answer == own.answer)
        ]


def question_of(example: "Example") -> Question | None:
    """Of an example that lists options: each is the text that the template puts behind a choice's name."""
    if len(example.spans) < len(example.choices) or len(example.choices) < 2:
        return None
    rest, options, done = [], {}, 0
    for start, end in example.spans:
        text, name = normalized(example.text[start:end]), _named(example.text[done:start], example.choices)
        if name is None:
            rest.append(text)
        else:
            options[name] = text
        done = end
    if len(options) < len(example.choices):
        return None
    return Question(tuple(rest), frozenset(options.values()), options[example.label])


@cache
def _named(wording: str, choices: tuple[str, ...]) -> int | None:
    ends = (re.search(rf"(?<!\w){re.escape(choice)}\W*\Z", wording) for choice in choices)
    return next((at for at, match in enumerate(ends) if match), None)
