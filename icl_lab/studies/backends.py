"""Whatever scores a prompt, behind one interface that says what it can do."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from icl_lab.config import Cell
from icl_lab.declarations import Settings
from icl_lab.engine.batching import Batch
from icl_lab.engine.requests import Request
from icl_lab.engine.residual import unknown_layers
from icl_lab.engine.scoring import score_tokens
from icl_lab.errors import UserError, suggest
from icl_lab.methods import overlap
from icl_lab.methods.answers import Answer
from icl_lab.methods.counters import COUNTERS
from icl_lab.methods.method import ABILITIES, EXPOSE, FITTED, PREDICT, SCORE, TRAIN, Fitted, Fitting, Method
from icl_lab.prompts.builder import Prompt
from icl_lab.prompts.lessons import Lessons

if TYPE_CHECKING:
    from icl_lab.studies.resources import Resources

During = Callable[[int], AbstractContextManager]


class Backend:
    """As it stands, that of a study which reads no pre-trained model."""

    computes: ClassVar[bool] = True  # on this machine's device, at a cost that goes by tokens
    reads_weights: ClassVar[bool] = False

    def __init__(self, cell: Cell, resources: "Resources") -> None:
        self.cell, self.resources = cell, resources

    def source(self) -> str | None:
        """The hub id or folder of the checkpoint from which it reads at least the tokenizer."""
        return None

    def settings(self) -> Settings:
        """What says which model this is."""
        return {}

    def lacks(self) -> dict[str, str]:
        """Those of ABILITIES that it cannot do, each with the cause and the fix."""
        return dict.fromkeys(ABILITIES, "This study reads no pre-trained model.")

    def require(self, needs: Mapping[str, Sequence[str]]) -> None:
        """`needs` maps a choice of the user's to the abilities that it takes."""
        for choice, abilities in needs.items():
            for unknown in (ability for ability in abilities if ability not in ABILITIES):
                raise UserError(
                    f"{choice} needs '{unknown}', which is no ability. {suggest(unknown, ABILITIES)}"
                )
            for ability in (ability for ability in abilities if ability in self.lacks()):
                cause = self.lacks()[ability]
                raise UserError(f"{self.cell.model.id} cannot {ability}, which {choice} needs. {cause}")

    def require_weights(self) -> None:
        """A control's checkpoint only lends its tokenizer, and must never run in the control's name."""
        if not self.cell.model.has_weights:
            study = self.cell.study.build().name
            raise UserError(
                f"{self.cell.model.id} has no weights for study={study} to run. Use another model."
            )

    def parameters(self) -> int | None:
        return None

    def context_length(self) -> int | None:
        return None

    def fit(self, lessons: Lessons | None, prompts: Sequence[Prompt], folder: Path, device: str) -> Any:
        """Make in `folder` what the cell's method keeps of the demonstrations. Returns notes on it."""

    def answer(
        self, prompts: Sequence[Prompt], batches: Sequence[Batch], folder: Path, device: str
    ) -> Iterator[list[Answer]]:
        """The answers of each batch in turn. Anything slow to load is loaded before this returns."""
        raise NotImplementedError

    def predict(self, requests: Iterable[Request], device: str, during: During) -> Iterator[np.ndarray]:
        """For each request in turn, as `score_tokens`. Anything slow to load is loaded first."""
        raise NotImplementedError


class LocalWeights(Backend):
    reads_weights = True

    def source(self) -> str:
        return self.cell.model.id

    def settings(self) -> Settings:
        found = self.resources.checkpoint(self.cell)
        return {"model": found.name, "model.revision": found.revision, "model.dtype": self.cell.model.dtype}

    def lacks(self) -> dict[str, str]:
        kernels = self.cell.model.kernels and "Hub kernels have no gradients: set model.kernels=false."
        causes = {EXPOSE: unknown_layers(self.resources.checkpoint(self.cell).architecture), TRAIN: kernels}
        return {ability: cause for ability, cause in causes.items() if cause}

    def parameters(self) -> int:
        return self.resources.checkpoint(self.cell).parameters

    def context_length(self) -> int | None:
        return self.resources.checkpoint(self.cell).context_length

    def fit(self, lessons: Lessons | None, prompts: Sequence[Prompt], folder: Path, device: str) -> Any:
        """Once: every rank, and every later attempt, then reads the same numbers."""
        cell, method, model = self.cell, self.cell.method.build(), self.resources.model(self.cell, device)
        if lessons is None:
            return {"cached": method.cached(model, prompts), "trained": 0, "seconds": 0}
        try:
            return Fitted.load(folder / FITTED).notes
        except UserError:
            started, checkpoint = time.monotonic(), self.resources.checkpoint(cell)
            fitted = method.fit(model, lessons, Fitting(cell.seed, folder / "training.pt", cell.save_seconds))
            seconds = fitted.notes.get("seconds", 0) + time.monotonic() - started  # of every attempt
            fitted.notes.update(seconds=seconds, model=checkpoint.name, revision=checkpoint.revision)
            fitted.save(folder / FITTED)
            return fitted.notes

    def answer(
        self, prompts: Sequence[Prompt], batches: Sequence[Batch], folder: Path, device: str
    ) -> Iterator[list[Answer]]:
        method: Method = self.cell.method.build()
        fitted = Fitted() if method.in_prompt else Fitted.load(folder / FITTED)
        model = method.adapt(self.resources.model(self.cell, device), fitted)
        return method.answer(model, self.resources.encoder(self.cell), prompts, batches, self.cell.scoring)

    def predict(self, requests: Iterable[Request], device: str, during: During) -> Iterator[np.ndarray]:
        return score_tokens(self.resources.model(self.cell, device), requests, during)


class Control(Backend):
    """A learner with no pre-training, which borrows a tokenizer and has a single ability."""

    computes = False
    able: ClassVar[str]
    instead: ClassVar[str]  # the controls that have the other's

    def source(self) -> str:
        if self.cell.model.tokenizer is None:
            name = self.cell.model.id.removeprefix("context-")
            raise UserError(f"The {name} learner needs a tokenizer. Use model={name}.")
        return self.cell.model.tokenizer

    def settings(self) -> Settings:
        found = self.resources.checkpoint(self.cell)
        return {"model": self.cell.model.id, "model.revision": found.revision, "model.tokenizer": found.name}

    def lacks(self) -> dict[str, str]:
        cause = "It only counts tokens: use a model with weights"
        causes = dict.fromkeys(ABILITIES, f"{cause}.")
        causes |= dict.fromkeys((SCORE, PREDICT), f"{cause}, or {self.instead}.")
        return {ability: cause for ability, cause in causes.items() if ability != self.able}


class Overlap(Control):
    able, instead = SCORE, "model=unigram, bigram, cache, skipgram or trigger"

    def answer(
        self, prompts: Sequence[Prompt], batches: Sequence[Batch], folder: Path, device: str
    ) -> Iterator[list[Answer]]:
        return ([overlap.vote(prompts[item]) for item in batch.items] for batch in batches)


class Counting(Control):
    able, instead = PREDICT, "model=overlap"

    def predict(self, requests: Iterable[Request], device: str, during: During) -> Iterator[np.ndarray]:
        model, vocabulary = COUNTERS[self.cell.model.id], self.resources.encoder(self.cell).size
        return (model.token_logprobs(request, vocabulary) for request in requests)


def backend_of(cell: Cell) -> type[Backend]:
    return backend_of_model(cell) if cell.study.build().pretrained else Backend


def backend_of_model(cell: Cell) -> type[Backend]:
    """That of what `model=` names, whether or not the study reads it."""
    if cell.model.has_weights:
        return LocalWeights
    return Counting if cell.model.id in COUNTERS else Overlap
