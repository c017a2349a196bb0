"""Train on GINC's documents, then test on prompts of n examples of k tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor, nn

from icl_lab.config import Cell, Count, Positive
from icl_lab.errors import UserError
from icl_lab.files import fingerprint
from icl_lab.runs.format import Settings
from icl_lab.runs.work import Chunk, Row, chunked
from icl_lab.seeds import stream
from icl_lab.studies.ginc.language import draw_prompt, infer, make_language
from icl_lab.studies.ginc.models import Lstm, Transformer
from icl_lab.studies.pretraining import FromScratch, Training
from icl_lab.studies.resources import Resources
from icl_lab.studies.study import generated_items

REVISION = 1  # as in the classify study

MAX_STATES = 1000  # a concept's transition matrix has their square
LANGUAGE = ("vocabulary", "entities", "properties", "concepts", "permutations")

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("model", "dataset"), pa.string()),
        **dict.fromkeys(("seed", "item_id", "k", "n", "concept"), pa.int64()),
        "prompt_ids": pa.list_(pa.int32()),
        **dict.fromkeys(("label", "prediction", "bayes_prediction"), pa.int64()),
        **dict.fromkeys(("correct", "bayes_correct"), pa.bool_()),
        "posterior": pa.list_(pa.float32()),
    }
)

AtLeastTwo = Annotated[Positive, Field(ge=2)]


@dataclass(frozen=True)
class Ginc(FromScratch):
    name = "ginc"

    vocabulary: AtLeastTwo
    entities: Positive
    properties: AtLeastTwo
    concepts: Positive
    permutations: Positive
    ablation: Literal["none", "one_concept", "random_transitions", "unseen_concepts"]
    model: Literal["transformer", "lstm"]
    context: AtLeastTwo
    examples: Annotated[tuple[Count, ...], Field(min_length=1)]
    lengths: Annotated[tuple[AtLeastTwo, ...], Field(min_length=1)]

    def training_settings(self, cell: Cell) -> Settings:
        return {
            "study": self.name,
            "revision": REVISION,
            "model": f"{self.model}-{self.layers}x{self.width}",
            "dataset": "ginc" if self.ablation in ("none", "unseen_concepts") else self.ablation,
            "seed": cell.seed,
            **self.own_settings(*LANGUAGE, "context"),
            **self.schedule_settings(),
        }

    def settings(self, cell: Cell, shared: Resources) -> Settings:
        if self.entities * self.properties > MAX_STATES:
            raise UserError(f"study.entities times study.properties may be at most {MAX_STATES}.")
        if (longest := (max(self.examples) + 1) * (max(self.lengths) + 1) - 2) > self.context:
            raise UserError(
                f"The longest prompt has {longest} tokens, but study.context is {self.context}. "
                "Raise it, or lower study.examples or study.lengths."
            )
        return {
            **self.training_settings(cell),
            "dataset": "ginc" if self.ablation == "none" else self.ablation,
            **self.own_settings("examples", "lengths"),
            "limit": generated_items(cell),
        }

    def prepare(self, cell: Cell, shared: Resources) -> "Prompting":
        return Prompting(self, cell, self.settings(cell, shared))


class Prompting:
    schema = SCHEMA

    def __init__(self, study: Ginc, cell: Cell, settings: Settings) -> None:
        self._study, self._seed = study, cell.seed
        self._columns = {column: settings[column] for column in ("model", "dataset", "seed")}
        sizes = (study.vocabulary, study.entities, study.properties, 2 * study.concepts, study.permutations)
        both = make_language(cell.seed, *sizes)
        seen, unseen = both.only(slice(study.concepts)), both.only(slice(study.concepts, None))
        ablated = {"one_concept": seen.only(slice(1)), "random_transitions": seen.without_structure()}
        self.trained_on = ablated.get(study.ablation, seen)
        self.tested_on = unseen if study.ablation == "unseen_concepts" else seen
        build: partial[Any] = partial(Lstm, study.vocabulary, study.width, study.layers)
        if study.model == "transformer":
            build = partial(Transformer, study.gpt2_config(study.vocabulary, study.context))
        self.training = Training(study, cell, study.training_settings(cell), build, self._loss)
        self.item_ids = list(range(generated_items(cell)))
        self.digest = fingerprint(settings)
        self.notes: dict[str, Any] = {"warnings": []}

    def plan(self, budget: int) -> list[Chunk]:
        return chunked(len(self.item_ids), self._study.context, budget)

    def set_up(self, folder: Path, device: str) -> None:
        self.notes.update(self.training.ensure(device))

    def run(self, steps: Sequence[Chunk], folder: Path, device: str) -> Iterator[list[Row]]:
        model, lengths = self.training.model(self._study.steps, device), sorted(set(self._study.lengths))
        return ([row for k in lengths for row in self._rows(model, k, chunk.items)] for chunk in steps)

    def _loss(self, model: nn.Module, step: int, rng: Generator, rows: slice) -> Tensor:
        documents = self.trained_on.documents(rng, self._study.batch_size, self._study.context + 1)
        tokens = _beside(model, documents[rows])
        return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    def _rows(self, model: nn.Module, k: int, items: range) -> Iterator[Row]:
        """An item keeps its query as n grows, and gains examples."""
        language, counts = self.tested_on, sorted(set(self._study.examples))
        prompts = [draw_prompt(language, stream(self._seed, "prompt", k, i), counts[-1], k) for i in items]
        exact = [infer(language, prompt) for prompt in prompts]
        for n in counts:
            tokens = np.stack([prompt.tokens(n) for prompt in prompts])
            predictions = model(_beside(model, tokens))[:, -1].argmax(dim=-1).tolist()
            for item, prompt, ids, found, said in zip(
                items, prompts, tokens, exact, predictions, strict=True
            ):
                yield {
                    **self._columns,
                    **{"item_id": item, "k": k, "n": n, "concept": prompt.concept},
                    "prompt_ids": ids.astype(np.int32),
                    "label": found.label,
                    "prediction": said,
                    "correct": said == found.label,
                    "bayes_prediction": found.predictions[n],
                    "bayes_correct": found.predictions[n] == found.label,
                    "posterior": found.posteriors[n].astype(np.float32),
                }


def _beside(model: nn.Module, tokens: np.ndarray) -> Tensor:
    return torch.from_numpy(tokens).to(next(model.parameters()).device)
