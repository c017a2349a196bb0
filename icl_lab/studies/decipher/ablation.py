"""Which heads `study.ablate` knocks out."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.random import Generator

from icl_lab.engine.heads import induction_scores
from icl_lab.files import write_atomic
from icl_lab.prompts.encoding import Encoder
from icl_lab.seeds import stream

SCORES = "heads.safetensors"  # in a run's folder
SEQUENCES, LENGTH = 8, 50


def save_scores(model: Any, encoder: Encoder, folder: Path) -> None:
    """Once: every rank, and every later attempt, then knocks out the same heads."""
    ordinary = np.setdiff1d(np.arange(encoder.size), list(encoder.reserved))
    rng = stream(0, "induction")
    sequences = np.stack([rng.permutation(ordinary)[:LENGTH] for _ in range(SEQUENCES)])
    scores = induction_scores(model, encoder.bos, sequences)
    write_atomic(folder / SCORES, safetensors.numpy.save({"induction_scores": scores}))


def load_scores(folder: Path) -> np.ndarray | None:
    try:
        return safetensors.numpy.load_file(folder / SCORES)["induction_scores"]
    except (OSError, safetensors.SafetensorError):
        return None


def strongest(scores: np.ndarray, share: float) -> np.ndarray:
    """A [layers, heads] mask of this share of the heads, and at least one."""
    mask = np.zeros(scores.size, bool)
    mask[np.argsort(-scores, axis=None, kind="stable")[: max(1, int(share * scores.size))]] = True
    return mask.reshape(scores.shape)


def as_many_others(chosen: np.ndarray, rng: Generator) -> np.ndarray:
    """For each chosen head another one: from its own layer, or from the nearest that has one left."""
    layers, others = np.indices(chosen.shape)[0], np.zeros_like(chosen)
    for layer in layers[chosen]:
        distance = np.abs(layers - layer) + rng.random(chosen.shape)
        others.flat[np.where(chosen | others, np.inf, distance).argmin()] = True
    return others
