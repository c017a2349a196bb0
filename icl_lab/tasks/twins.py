"""Examples that ask the same thing: those of the pool would show a query its own answer."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import regex

if TYPE_CHECKING:
    from icl_lab.tasks.examples import Example

_UNREAD = regex.compile(
    r"""
    [\p{Terminal_Punctuation}\p{Quotation_Mark}\p{Pd}`¿¡](?!\d)  # but -1 is not 1, nor 1.5 the same as 15
    | [*_~\s]+\Z                                                # marks of emphasis at the end
    | (?<!\d)\s | \s(?!\d)                                      # a space counts only between two numbers
    | \p{Cf}                                                    # invisible marks
    """,
    regex.VERBOSE,
)
_FINAL_MARKS = regex.compile(r"(?<=\w) ?\p{Terminal_Punctuation}+\Z")


class Question(NamedTuple):
    text: tuple[str, ...]
    options: frozenset[str]
    answer: str


def normalized(text: str) -> str:
    """The text without what a reader passes over: case, spacing, punctuation and Unicode form.

    A text with no letter or digit, such as a row of brackets, keeps its punctuation.
    """
    folded = _folded(text)
    if any(character.isalnum() for character in folded):
        return _UNREAD.sub("", folded)
    return folded.replace(" ", "")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class Twins:
    """Finds, among some examples, those that ask the same as another."""

    def __init__(self, examples: Sequence["Example"]) -> None:
        self._by_text: dict[str, list[int]] = defaultdict(list)
        self._by_question: dict[tuple[str, ...], list[tuple[int, Question]]] = defaultdict(list)
        for position, example in enumerate(examples):
            self._by_text[example.normalized()].append(position)
            if question := question_of(example):
                self._by_question[question.text].append((position, question))

    def of(self, example: "Example") -> list[int]:
        """The positions of those with its text, or with its question and its options or its right option."""
        same_text = self._by_text.get(example.normalized(), [])
        question = question_of(example)
        if question is None:
            return same_text
        return same_text + [
            position
            for position, other in self._by_question.get(question.text, [])
            if position not in same_text
            and (other.options == question.options or other.answer == question.answer)
        ]


def without_repeats(examples: Sequence["Example"]) -> tuple["Example", ...]:
    """The first of every group of examples that ask the same and have the same right answer.

    This is stricter than `Twins`, since it removes items: of all punctuation, only final marks may differ.
    """
    first: dict[object, Example] = {}
    for example in examples:
        texts = [_FINAL_MARKS.sub("", _folded(example.text[start:end])) for start, end in example.spans]
        question = question_of(example)
        if question:  # its options may stand in any order
            content = (tuple(sorted(texts)), question.text, question.answer)
        else:
            content = (tuple(texts), tuple(sorted(example.choices)), example.choices[example.label])
        first.setdefault(content, example)
    return tuple(first.values())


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
