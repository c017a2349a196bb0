"""Shared demonstrations, one by one, for methods that learn from them before any query is seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from icl_lab.engine.requests import Request
from icl_lab.files import digest_of
from icl_lab.prompts.encoding import TEMPLATE, Encoder, Text, Tokens

Alteration = Literal["intact", "random_labels", "shuffled_words", "no_template"]


@dataclass(frozen=True)
class Lesson:
    """One example, written as a zero-shot query, with the label that it is shown with."""

    request: Request
    label: int
    at_label: np.ndarray | None = None  # the ids of `answered`, where the request does not give them
    at_break: np.ndarray | None = None  # the same, followed by a line break

    @property
    def answered(self) -> np.ndarray:
        """The prompt followed by its label."""
        if self.at_label is not None:
            return self.at_label
        return np.append(self.request.prompt, self.request.choices[self.label])

    @property
    def right_choice_only(self) -> Request:
        return Request(self.request.prompt, (self.request.choices[self.label],))


@dataclass(frozen=True)
class Lessons:
    demonstrations: list[Lesson]
    held_out: list[Lesson]  # other pool examples, for choosing a layer or a strength
    context: np.ndarray | None  # all demonstrations in one prompt, followed by a dummy query from the pool
    task: str = ""  # the data set's name
    plain: bool = True  # whether they have no cipher, and their true labels

    @property
    def digest(self) -> str:
        parts: list[Any] = [[len(self.demonstrations), self.plain], list(self.task.encode()), self.context]
        for lesson in (*self.demonstrations, *self.held_out):
            request = lesson.request
            parts += [[lesson.label, len(request.choices)], request.prompt, *request.choices]
            parts += [lesson.at_label, lesson.at_break]
        return digest_of([-1] if part is None else part for part in parts)


def endings(encoder: Encoder, before: np.ndarray, last: str) -> tuple[np.ndarray, np.ndarray]:
    """These ids followed by a last word, without and with a line break, which may merge with the word."""
    return np.append(before, encoder.answer(last).ids), np.append(before, encoder.answer(f"{last}\n").ids)


def altered(
    how: Alteration, encoder: Encoder, prompt: Tokens, label: str, labels: Sequence[str], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A demonstration's `endings`, after one of the ablations of Li et al."""
    before = prompt.ids
    if how == "random_labels":
        label = labels[int(rng.integers(len(labels)))]
    elif how == "no_template":
        before = np.array([*encoder.bos, *prompt.ids[prompt.roles != TEMPLATE]], np.int32)
    elif how == "shuffled_words":
        words = f"{encoder.decode(prompt.ids[len(encoder.bos) :].tolist())} {label}".split()
        *others, label = (words[at] for at in rng.permutation(len(words)))
        before = np.array([*encoder.bos, *encoder.encode(Text(" ".join(others), opens=True)).ids], np.int32)
    return endings(encoder, before, label)
