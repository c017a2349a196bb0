"""What the engine is asked to score."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Request:
    prompt: np.ndarray  # [length] int32 token ids
    choices: tuple[tuple[int, ...], ...]  # the token ids of each continuation
    # (step, token): further log-probabilities that `score_tokens` reads, at that step of every choice.
    also: tuple[tuple[int, int], ...] = ()

    def reads(self, choice: tuple[int, ...]) -> list[tuple[int, int]]:
        return [*enumerate(choice), *self.also]

    def __post_init__(self) -> None:
        if len(self.prompt) == 0 or not self.choices or not all(self.choices):
            raise ValueError(
                "A request needs a prompt and choices of at least one token each, "
                f"got a prompt of {len(self.prompt)} tokens and the choices {self.choices}."
            )
