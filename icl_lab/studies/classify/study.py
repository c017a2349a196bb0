"""The classification loop: prompts in, one row per test item out."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from icl_lab.config import Cell, component_settings
from icl_lab.engine.batching import Batch, plan_batches
from icl_lab.errors import UserError, require
from icl_lab.files import fingerprint
from icl_lab.methods import overlap
from icl_lab.methods.answers import Answer
from icl_lab.methods.method import FITTED, Fitted, Fitting, Method
from icl_lab.methods.training import Trained
from icl_lab.prompts.builder import Prompt, PromptBuilder
from icl_lab.prompts.encoding import CIPHERED, TEMPLATE, ciphered_share
from icl_lab.runs.format import Settings
from icl_lab.runs.work import Row
from icl_lab.studies.classify.prompts import make_builder, queries, sample
from icl_lab.studies.resources import Resources
from icl_lab.studies.study import Study, common_settings, digest_of
from icl_lab.tasks.examples import Example

log = logging.getLogger(__name__)

# Part of every run's identity. Raise it when a correction changes the numbers, so that old runs are neither
# reused nor pooled with new ones.
REVISION = 1

MIN_COVERAGE = 0.5  # never 1 even in English: punctuation and single letters are not ciphered

CELL_COLUMNS = ("model", "dataset", "cipher", "shuffle", "shots", "seed", "labels", "method")
SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "dataset": pa.string(),
        "cipher": pa.string(),
        "shuffle": pa.float64(),
        "shots": pa.int64(),
        "seed": pa.int64(),
        "labels": pa.string(),
        "method": pa.string(),
        "item_id": pa.int64(),
        "demo_ids": pa.list_(pa.int64()),
        "demo_labels": pa.list_(pa.int64()),
        "prompt_ids": pa.list_(pa.int32()),
        "choice_ids": pa.list_(pa.list_(pa.int32())),
        "logprobs": pa.list_(pa.float32()),
        "label": pa.int64(),
        "prediction": pa.int64(),
        "correct": pa.bool_(),
        "generated": pa.string(),
        "n_prompt_tokens": pa.int64(),
        "n_input_tokens": pa.int64(),
        "n_ciphered_tokens": pa.int64(),
        "n_dropped_demos": pa.int64(),
    }
)


@dataclass(frozen=True)
class Classify(Study):
    name = "classify"

    def settings(self, cell: Cell, shared: Resources) -> Settings:
        _check(cell, shared)
        words, n_test = shared.words(cell), len(shared.task(cell).test)
        word_list = cell.cipher.words
        if words is not None and word_list != "nouns":
            word_list = f"{Path(word_list).stem}-{fingerprint(sorted(words))[:8]}"
        limits = (
            {"model.max_length": cell.model.max_length}
            if cell.overflow == "drop" and cell.model.max_length
            else {}
        )
        return {
            "study": self.name,
            "revision": REVISION,
            **common_settings(cell, shared),
            "cipher.bands": cell.cipher.n_bands,
            "cipher.unit": cell.cipher.unit,
            "cipher.key": cell.cipher.key,
            "cipher.words": word_list,
            "frequencies": cell.frequencies.build().name,
            "frequencies.fingerprint": shared.frequency_fingerprint(cell),
            "shuffle": abs(cell.shuffle),  # never -0.0
            "limit": min(cell.limit or n_test, n_test),
            "sampling": cell.sampling,
            "paired": cell.paired,
            **component_settings("labels", cell.labels.build()),
            **cell.method.build().settings(shared.checkpoint(cell)),
            "retokenize": cell.retokenize and cell.cipher.unit == "token",
            "scoring": cell.scoring,
            "chat": cell.chat,
            "overflow": cell.overflow,
            **limits,
        }

    def prepare(self, cell: Cell, shared: Resources) -> "Classification":
        return Classification(cell, shared, self.settings(cell, shared))


def _check(cell: Cell, shared: Resources) -> None:
    if cell.scoring == "generate" and not cell.model.has_weights:
        raise UserError("model=overlap cannot generate text. Set scoring=logprob.")
    if cell.scoring == "generate" and shared.task(cell).answers_are_text:
        raise UserError("scoring=generate searches for a label, and continuations have none. Use logprob.")
    if cell.cipher.unit == "letter" and cell.cipher.words != "all":
        raise UserError("cipher.words selects words, not letters. Set cipher.unit to token or word.")
    method: Method = cell.method.build()
    if cell.scoring == "generate" and not method.generates:
        raise UserError(f"method={method.name} cannot generate text. Set scoring=logprob.")
    needs = {
        "a model with weights": cell.model.has_weights,
        "shots=1 or more (zero-shot is method=icl shots=0)": cell.shots > 0,
        "sampling=balanced or fixed": cell.sampling in ("balanced", "fixed"),
        "cipher.key=per_seed": cell.cipher.key == "per_seed",
        "one label map for all items, such as labels=unrelated": not cell.labels.build().differs_by_item,
        "model.kernels=false": not (cell.model.kernels and isinstance(method, Trained)),  # no gradients
        "overflow=error": cell.overflow == "error" or not method.in_prompt,
    }
    if method.needs_shared:
        require(f"method={method.name} reads one set of demonstrations once, so it", needs)


class Classification:
    schema = SCHEMA

    def __init__(self, cell: Cell, shared: Resources, settings: Settings) -> None:
        self._cell, self._shared = cell, shared
        self._columns = {column: settings[column] for column in CELL_COLUMNS}
        builder, items = make_builder(cell, shared), queries(cell, shared)
        self._method = method = cell.method.build()
        self._prompts = list(map(builder.build if method.in_prompt else builder.build_alone, items))
        self._lessons = None if method.in_prompt else builder.lessons(method.n_held_out, method.needs_context)
        self._revision = settings["model.revision"]
        self.item_ids = [item.id for item in items]
        taught = [*self._lessons.demonstrations, *self._lessons.held_out] if self._lessons else []
        requests = [prompt.request for prompt in self._prompts] + [lesson.request for lesson in taught]
        self.digest = digest_of(
            ids for request in requests for ids in (request.prompt, *map(np.array, request.choices))
        )
        self.notes: dict[str, Any] = {
            "parameters": shared.checkpoint(cell).parameters if cell.model.has_weights else None,
            "warnings": self._warnings(builder, items),
            "samples": [sample(builder, items[0])] if method.in_prompt else [],
        }

    def plan(self, budget: int) -> list[Batch]:
        return plan_batches([prompt.request for prompt in self._prompts], budget)

    def set_up(self, folder: Path, device: str) -> None:
        """Fit the method once. Every rank, and every later attempt, then reads the same numbers."""
        if not self._cell.model.has_weights:
            return
        model = self._shared.model(self._cell, device)
        if self._lessons is None:
            self.notes["method"] = {
                "cached": self._method.cached(model, self._prompts),
                "trained": 0,
                "seconds": 0,
            }
            return
        try:
            fitted = Fitted.load(folder / FITTED)
        except UserError:
            started = time.monotonic()
            fitting = Fitting(self._cell.seed, folder / "training.pt", self._cell.save_seconds)
            fitted = self._method.fit(model, self._lessons, fitting)
            seconds = fitted.notes.get("seconds", 0) + time.monotonic() - started  # of every attempt
            fitted.notes.update(seconds=seconds, model=self._columns["model"], revision=self._revision)
            fitted.save(folder / FITTED)
        for warning in fitted.notes.pop("warnings", []):
            log.warning("Warning: %s", warning)
            self.notes["warnings"].append(warning)
        self.notes["method"] = fitted.notes

    def run(self, steps: Sequence[Batch], folder: Path, device: str) -> Iterator[list[Row]]:
        cell, shared, prompts = self._cell, self._shared, self._prompts
        if cell.model.has_weights:
            model = self._method.adapt(
                shared.model(cell, device), Fitted.load(folder / FITTED) if self._lessons else Fitted()
            )
            answers = self._method.answer(model, shared.encoder(cell), prompts, steps, cell.scoring)
        else:
            answers = ([overlap.vote(prompts[item]) for item in batch.items] for batch in steps)
        return (
            [self._row(prompts[item], answer) for item, answer in zip(batch.items, answered, strict=True)]
            for batch, answered in zip(steps, answers, strict=True)
        )

    def _row(self, prompt: Prompt, answer: Answer) -> Row:
        prediction = answer.prediction(prompt.choices)
        return {
            **self._columns,
            "item_id": prompt.item_id,
            "demo_ids": prompt.demo_ids,
            "demo_labels": prompt.demo_labels,
            "prompt_ids": prompt.request.prompt,
            "choice_ids": prompt.request.choices,
            "logprobs": answer.logprobs,
            "label": prompt.label,
            "prediction": prediction,
            "correct": prediction == prompt.label,
            "generated": answer.generated,
            "n_prompt_tokens": len(prompt.roles),
            "n_input_tokens": np.count_nonzero(prompt.roles != TEMPLATE),
            "n_ciphered_tokens": np.count_nonzero(prompt.roles == CIPHERED),
            "n_dropped_demos": prompt.n_dropped,
        }

    def _warnings(self, builder: PromptBuilder, items: list[Example]) -> list[str]:
        warnings = []
        if cut := [prompt.n_dropped for prompt in self._prompts if prompt.n_dropped]:
            warnings.append(f"{len(cut)} prompts lost up to {max(cut)} demonstrations to fit the context.")
        if self._cell.shuffle == 0 or self._columns["cipher"] == "none":
            return warnings
        if abs(builder.real_rate - self._cell.shuffle) > 0.05:
            warnings.append(
                f"shuffle={self._cell.shuffle:g} ciphers {builder.real_rate:.0%} of the eligible "
                f"{self._cell.cipher.unit}s, since the bands are small. Lower cipher.bands."
            )
        share = ciphered_share(np.concatenate([prompt.roles for prompt in self._prompts]))
        if self._cell.cipher.words == "all" and (covered := builder.coverage(items[:200])) < MIN_COVERAGE:
            warnings.append(
                f"Only {share:.0%} of the input tokens were really ciphered: the frequency table covers "
                f"{covered:.0%} of this text. For another language set frequencies.language=<code>, or "
                "frequencies=file frequencies.path=<text>; where its tokens are single characters, also "
                "cipher.unit=word or letter."
            )
        elif share == 0:
            warnings.append("No token of any prompt was ciphered. Check frequencies and cipher.words.")
        return warnings
