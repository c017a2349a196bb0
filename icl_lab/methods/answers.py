"""What a method gives back, and reading a choice out of generated text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

UNPARSABLE = -1


@dataclass(frozen=True)
class Answer:
    logprobs: np.ndarray  # per choice
    generated: str | None = None
    lean: np.ndarray | None = None  # per choice, the log-probability that calibration takes off

    def prediction(self, choices: Sequence[str]) -> int:
        if self.generated is None:
            return int(np.argmax(self.logprobs if self.lean is None else self.logprobs - self.lean))
        return parse_choice(self.generated, choices)


def parse_choice(text: str, choices: Sequence[str]) -> int:
    """The choice that comes first in the text as a whole word; of two that start together, the longer."""
    found = []
    for index, choice in enumerate(choices):
        flags = re.IGNORECASE if len(choice) > 1 else re.NOFLAG  # the article "a" is not the label "A"
        if match := re.search(rf"(?<!\w){re.escape(choice)}(?!\w)", text, flags):
            found.append((match.start(), -len(choice), index))
    return min(found)[2] if found else UNPARSABLE
