"""From a hub id or folder to a pinned checkpoint on disk: revision, tokenizer and size, without weights."""

from icl_lab.checkpoints.checkpoint import Checkpoint
from icl_lab.checkpoints.finding import (
    at_revision,
    base_of,
    cached_checkpoint,
    find_checkpoint,
    find_model,
    find_tokenizer,
)

__all__ = [
    "Checkpoint",
    "at_revision",
    "base_of",
    "cached_checkpoint",
    "find_checkpoint",
    "find_model",
    "find_tokenizer",
]
