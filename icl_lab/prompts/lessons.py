"""Shared demonstrations, one by one, for methods that learn from them before any query is seen."""

from dataclasses import dataclass

import numpy as np

from icl_lab.engine.requests import Request


@dataclass(frozen=True)
class Lesson:
    """One example, written as a zero-shot query, with the label that it is shown with."""

    request: Request
    label: int

    @property
    def answered(self) -> np.ndarray:
        """The prompt followed by its label."""
        return np.append(self.request.prompt, self.request.choices[self.label])

    @property
    def right_choice_only(self) -> Request:
        return Request(self.request.prompt, (self.request.choices[self.label],))


@dataclass(frozen=True)
class Lessons:
    demonstrations: list[Lesson]
    held_out: list[Lesson]  # other pool examples, for choosing a layer or a strength
    context: np.ndarray | None  # all demonstrations in one prompt, followed by a dummy query from the pool
