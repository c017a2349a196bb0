"""What a study must offer, and the settings that all studies of a pre-trained model share."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar

import numpy as np

from icl_lab.config import STRICT, Cell, component_settings
from icl_lab.errors import UserError
from icl_lab.files import file_fingerprint, fingerprint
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
    """A user's cipher is also known by its code, so that editing it cannot leave stale results in use."""
    if not isinstance(cipher, Cipher):
        raise UserError("cipher._target_ must name a subclass of icl_lab.prompts.ciphers.Cipher.")
    settings = component_settings("cipher", cipher, prefix="cipher.arm")
    if cipher in BUILT_IN:
        return settings
    if cipher.name in (own.name for own in BUILT_IN):
        raise UserError(
            f"{type(cipher).__name__} would pass for cipher={cipher.name}. Give the class its own `name`."
        )
    source = getattr(sys.modules[type(cipher).__module__], "__file__", None)  # none in a notebook
    return settings | ({"cipher.arm.code": file_fingerprint(Path(source))[:8]} if source else {})


def generated_items(cell: Cell) -> int:
    if cell.limit is None:
        raise UserError("This study generates its items, so they have no end. Give limit a number.")
    return cell.limit


def digest_of(sequences: Iterable[Sequence[int] | np.ndarray]) -> str:
    digest = hashlib.sha256()
    for sequence in sequences:
        digest.update(np.asarray(sequence, "<i8").tobytes() + b"|")
    return digest.hexdigest()[:16]
