"""`study=martingale` (Falck, Wang and Holmes 2024): show a model exchangeable data, and let it go on.

This samples the paths, one item each. The checks on them are in `analysis/martingale`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from icl_lab.config import Cell, NonNegative
from icl_lab.engine.sampling import sample_paths
from icl_lab.errors import UserError, require
from icl_lab.prompts.encoding import Text
from icl_lab.runs.format import Settings
from icl_lab.runs.work import Chunk, Row, chunked
from icl_lab.seeds import stream
from icl_lab.studies.resources import Resources
from icl_lab.studies.study import Study, digest_of, generated_items, model_settings

REVISION = 1  # as in the classify study

MIN_LENGTH = 6  # the longest lag is 5
CACHED_BATCHES = 4  # a sampled token needs only its place in the cache, so more fit than in a scored batch

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("model", "dataset"), pa.string()),
        **dict.fromkeys(("shots", "seed", "item_id"), pa.int64()),
        "prompt_ids": pa.list_(pa.int32()),
        **dict.fromkeys(("observed", "path"), pa.list_(pa.float64())),
        **dict.fromkeys(("observed_x", "path_x"), pa.list_(pa.int8())),
        "invalid": pa.float64(),
    }
)


@dataclass(frozen=True)
class Data:
    """The values that can occur: each one's text, its number z, and for records its X."""

    introduction: str
    texts: list[str]
    z: np.ndarray
    x: np.ndarray | None = None


TENTHS = np.arange(-99, 100)
DATA = {
    "bernoulli": Data("Independent flips of one coin, which may be biased:", ["0", "1"], np.arange(2.0)),
    "gaussian": Data(
        "Independent draws from one normal distribution of variance 1:",
        [f"{tenth / 10:.1f}" for tenth in TENTHS],
        TENTHS / 10,
    ),
    "words": Data(
        "Records of patients, in random order. Each gives the treatment and then the outcome:",
        [f"{x} {y}" for x in ("placebo", "drug") for y in ("sick", "healthy")],
        np.array([0.0, 1, 0, 1]),
        np.array([0, 0, 1, 1], np.int8),
    ),
}


@dataclass(frozen=True)
class Martingale(Study):
    name = "martingale"

    data: Literal["bernoulli", "gaussian", "words"]
    mean: Annotated[float, Field(ge=-5, le=5)] | None
    length: Annotated[NonNegative, Field(gt=0)]
    temperature: Annotated[NonNegative, Field(gt=0)]

    @property
    def true_mean(self) -> float:
        return {"bernoulli": 0.5}.get(self.data, 0.0) if self.mean is None else self.mean

    def settings(self, cell: Cell, shared: Resources) -> Settings:
        needs = {
            "a model with weights": cell.model.has_weights,
            "chat=false": not cell.chat,
            "study.mean from 0 to 1 for a coin": self.data != "bernoulli" or 0 <= self.true_mean <= 1,
            f"shots times study.length of {MIN_LENGTH} or more": cell.shots * self.length >= MIN_LENGTH,
        }
        require("study=martingale", needs)
        return {
            "study": self.name,
            "revision": REVISION,
            **model_settings(cell, shared),
            "dataset": self.data,
            **({} if self.data == "words" else {"dataset.mean": self.true_mean}),
            "study.length": self.length,
            "study.temperature": self.temperature,
            "shots": cell.shots,
            "seed": cell.seed,
            "limit": generated_items(cell),
        }

    def prepare(self, cell: Cell, shared: Resources) -> "Sampling":
        return Sampling(self, cell, shared)

    def observe(self, seed: int, count: int) -> np.ndarray:
        """Indices into the data's values. Fewer observations are the first of more."""
        rng = stream(seed, "observations", self.data)
        if self.data == "bernoulli":
            return (rng.random(count) < self.true_mean).astype(int)
        if self.data == "gaussian":
            tenths = np.rint(10 * rng.normal(self.true_mean, 1, count)).astype(int)
            return tenths.clip(TENTHS[0], TENTHS[-1]) - TENTHS[0]
        for_x, for_y = rng.random((count, 2)).T
        x = for_x < 0.5
        return 2 * x + (for_y < 0.3 + 0.4 * x)


class Sampling:
    schema = SCHEMA

    def __init__(self, study: Martingale, cell: Cell, shared: Resources) -> None:
        self._study, self._cell, self._shared, self._data = study, cell, shared, DATA[study.data]
        settings, encoder = study.settings(cell, shared), shared.encoder(cell)
        self._columns = {column: settings[column] for column in ("model", "dataset", "shots", "seed")}
        self._length = round(cell.shots * study.length)
        # With its comma, no value is the start of another.
        self._spellings = [tuple(encoder.answer(f"{text},").ids.tolist()) for text in self._data.texts]
        if len(set(self._spellings)) < len(self._spellings):
            raise UserError(f"This tokenizer cannot spell the {study.data} data. Use another model.")
        self.item_ids = list(range(generated_items(cell)))
        observed = study.observe(cell.seed, cell.shots)
        self._orders = [stream(cell.seed, "order", item).permutation(observed) for item in self.item_ids]
        head = [*encoder.bos, *encoder.encode(Text(self._data.introduction, opens=True)).ids]
        self._prompts = np.array(
            [np.concatenate([head, *(self._spellings[value] for value in order)]) for order in self._orders],
            np.int32,
        )
        self._tokens = self._prompts.shape[1] + self._length * max(map(len, self._spellings))
        if self._tokens > (context := shared.context_length(cell) or self._tokens):
            raise UserError(
                f"A path can need {self._tokens} tokens, but the model reads at most {context}. "
                "Lower shots or study.length."
            )
        self.digest = digest_of([*self._prompts, *self._spellings])
        self.notes: dict[str, Any] = {"parameters": shared.checkpoint(cell).parameters, "warnings": []}

    def plan(self, budget: int) -> list[Chunk]:
        return chunked(len(self.item_ids), self._tokens, CACHED_BATCHES * budget)

    def set_up(self, folder: Path, device: str) -> None:
        """The paths need nothing in common but the model."""

    def run(self, steps: Sequence[Chunk], folder: Path, device: str) -> Iterator[list[Row]]:
        model = self._shared.model(self._cell, device)
        return (self._rows(model, list(chunk.items)) for chunk in steps)

    def _rows(self, model: Any, items: list[int]) -> list[Row]:
        data, rngs = self._data, [stream(self._cell.seed, "path", item) for item in items]
        paths = sample_paths(
            model, self._prompts[items], self._spellings, self._length, rngs, self._study.temperature
        )
        return [
            {
                **self._columns,
                "item_id": item,
                "prompt_ids": self._prompts[item],
                "observed": data.z[self._orders[item]],
                "path": data.z[path.values],
                "observed_x": None if data.x is None else data.x[self._orders[item]],
                "path_x": None if data.x is None else data.x[path.values],
                "invalid": path.invalid,
            }
            for item, path in zip(items, paths, strict=True)
        ]
