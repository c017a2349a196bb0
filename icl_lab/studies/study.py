"""What a study must offer, and the settings that all studies of a pre-trained model share."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import ClassVar

import numpy as np

from icl_lab.config import STRICT, Cell, component_settings
from icl_lab.errors import UserError
from icl_lab.files import fingerprint
from icl_lab.prompts.ciphers import BUILT_IN, Cipher
from icl_lab.runs.format import Settings
from icl_lab.runs.work import Work
from icl_lab.studies.resources import Resources


class Study:
    """A subclass is a frozen dataclass whose fields are its config keys."""

    __pydantic_config__ = STRICT
    name: ClassVar[str]
    pretrained: ClassVar[bool] = True  # whether it reads the model that `model=` names
    splits_over_ranks: ClassVar[bool] = True

    def settings(self, cell: Cell, shared: Resources) -> Settings:
        """Everything that changes the numbers, and nothing else. Quick: finished cells need no more."""
        raise NotImplementedError

    def prepare(self, cell: Cell, shared: Resources) -> Work:
        """Build and check all inputs, without loading weights."""
        raise NotImplementedError


def model_settings(cell: Cell, shared: Resources) -> Settings:
    checkpoint = shared.checkpoint(cell)
    model: Settings = {"model": checkpoint.name, "model.dtype": cell.model.dtype}
    if cell.model.kernels:
        model["model.kernels"] = True
    if not cell.model.has_weights:
        model = {"model": cell.model.id, "model.tokenizer": checkpoint.name}
    return {**model, "model.revision": checkpoint.revision}


def common_settings(cell: Cell, shared: Resources) -> Settings:
    task = shared.task(cell)
    return {
        **model_settings(cell, shared),
        "dataset": task.name,
        "dataset.fingerprint": task.fingerprint,
        **({"dataset.holdout": cell.dataset.holdout} if cell.dataset.holdout else {}),
        "dataset.template": cell.dataset.template,
        "dataset.format": fingerprint([asdict(task.template), cell.dataset.blank_column]),
        **_arm_settings(cell.arm.build()),
        "shots": cell.shots,
        "seed": cell.seed,
    }


def _arm_settings(cipher: Cipher) -> Settings:
    if not isinstance(cipher, Cipher):
        raise UserError("cipher._target_ must name a subclass of icl_lab.prompts.ciphers.Cipher.")
    if cipher not in BUILT_IN and cipher.name in (own.name for own in BUILT_IN):
        raise UserError(
            f"{type(cipher).__name__} would pass for cipher={cipher.name}. Give it its own `name`."
        )
    return component_settings("cipher", cipher, prefix="cipher.arm")


def generated_items(cell: Cell) -> int:
    if cell.limit is None:
        raise UserError("This study generates its items, so they have no end. Give limit a number.")
    return cell.limit


def digest_of(sequences: Iterable[Sequence[int] | np.ndarray]) -> str:
    digest = hashlib.sha256()
    for sequence in sequences:
        digest.update(np.asarray(sequence, "<i8").tobytes() + b"|")
    return digest.hexdigest()[:16]
