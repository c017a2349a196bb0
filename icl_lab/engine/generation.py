"""Greedy generation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, PreTrainedModel

from icl_lab.engine.models import evaluating
from icl_lab.engine.packed import can_pack
from icl_lab.engine.plain import forget_length


def generate(
    model: PreTrainedModel, prompts: Sequence[np.ndarray], max_new_tokens: int, pad_id: int
) -> list[list[int]]:
    """The likeliest next token again and again, for each prompt, up to but without an end-of-text token."""
    if not prompts or max_new_tokens == 0:
        return [[] for _ in prompts]
    # Padding is proved harmless only where packing is; it would reach a recurrent state, for one.
    groups = [prompts] if can_pack(model) else [[prompt] for prompt in prompts]
    shipped = model.generation_config.eos_token_id
    eos = [] if shipped is None else np.ravel(shipped).tolist()
    with greedy(model, max_new_tokens=max_new_tokens, eos_token_id=eos or None, pad_token_id=pad_id):
        rows = [row for group in groups for row in _continue(model, group, pad_id)]
    return [list(takewhile(lambda token: token not in eos, row)) for row in rows]


@contextmanager
def greedy(model: PreTrainedModel, **settings: Any) -> Iterator[None]:
    """Inside, `model.generate` has these settings and none of the checkpoint's, such as its penalties."""
    shipped = model.generation_config
    # Swapped, not passed: transformers fills whatever a passed config leaves unset from the model's own.
    model.generation_config = GenerationConfig(do_sample=False, **settings)
    try:
        with evaluating(model):
            yield
    finally:
        model.generation_config = shipped


def _continue(model: Any, prompts: Sequence[np.ndarray], pad_id: int) -> list[list[int]]:
    width = max(map(len, prompts))
    ids = torch.full((len(prompts), width), pad_id)
    mask = torch.zeros_like(ids)
    for row, prompt in enumerate(prompts):
        ids[row, -len(prompt) :] = torch.tensor(prompt)
        mask[row, -len(prompt) :] = 1
    forget_length(model)
    output = model.generate(input_ids=ids.to(model.device), attention_mask=mask.to(model.device))
    return output[:, width:].tolist()
