"""`method=icl`: the demonstrations stand in the prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from icl_lab.config import STRICT
from icl_lab.engine.batching import Batch
from icl_lab.engine.generation import generate
from icl_lab.engine.scoring import score
from icl_lab.methods.answers import Answer
from icl_lab.prompts.builder import MAX_NEW_TOKENS, Prompt
from icl_lab.prompts.encoding import Encoder


@dataclass(frozen=True)
class InContext:
    __pydantic_config__ = STRICT
    name: ClassVar[str] = "icl"

    def answer(
        self, model: Any, encoder: Encoder, prompts: Sequence[Prompt], batches: Sequence[Batch], scoring: str
    ) -> Iterator[list[Answer]]:
        """The answers of each batch in turn."""
        for batch, scores in score(model, [prompt.request for prompt in prompts], batches):
            if scoring == "generate":
                ids = [prompts[item].request.prompt for item in batch.items]
                yield list(map(Answer, scores, _generate(model, encoder, ids, batch.tokens)))
            else:
                yield list(map(Answer, scores))


def _generate(model: Any, encoder: Encoder, prompts: Sequence[np.ndarray], budget: int) -> Iterator[str]:
    # Generation shares no prefixes, so a batch that counts on them is cut smaller.
    size = max(1, round(budget / np.mean([len(prompt) for prompt in prompts])))
    for start in range(0, len(prompts), size):
        yield from map(
            encoder.decode, generate(model, prompts[start : start + size], MAX_NEW_TOKENS, pad_id=0)
        )
