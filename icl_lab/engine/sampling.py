"""Sampling sequences of values from a fixed list, many paths at once on the key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from icl_lab.engine.generation import greedy
from icl_lab.engine.plain import forget_length
from icl_lab.errors import UserError

Spelling = tuple[int, ...]


@dataclass
class Path:
    rng: np.random.Generator
    values: list[int] = field(default_factory=list)  # indices into the spellings
    invalid: float = 0  # how many of them would have been invalid without the constraint, in expectation
    begun: Spelling = ()  # the tokens so far of the next value
    valid_share: float = 1  # the probability that those stayed valid


def sample_paths(
    model: Any,
    prompts: np.ndarray,
    spellings: Sequence[Spelling],
    length: int,
    rngs: Sequence[np.random.Generator],
    temperature: float = 1,
) -> list[Path]:
    """Continue each row of `prompts` with `length` values. No spelling may be the start of another.

    Each token is drawn among those that continue a spelling, with the row's own generator.
    """
    value_of = {spelling: value for value, spelling in enumerate(spellings)}
    following: dict[Spelling, set[int]] = {}
    for spelling in spellings:
        for depth, token in enumerate(spelling):
            following.setdefault(spelling[:depth], set()).add(token)
    tokens = sorted(set[int]().union(*following.values()))
    columns = {begun: np.searchsorted(tokens, sorted(allowed)) for begun, allowed in following.items()}
    paths = [Path(rng) for rng in rngs]

    def advance(path: Path, logprobs: np.ndarray) -> int:
        if len(path.values) == length:
            return tokens[0]  # it waits for paths whose values had more tokens
        allowed = columns[path.begun]
        total = np.logaddexp.reduce(logprobs[allowed])
        token = tokens[path.rng.choice(allowed, p=np.exp(logprobs[allowed] - total))]
        path.begun, path.valid_share = (*path.begun, token), path.valid_share * np.exp(total)
        if path.begun in value_of:
            path.values.append(value_of[path.begun])
            path.invalid += 1 - path.valid_share
            path.begun, path.valid_share = (), 1
        return token

    def force(_: Tensor, logits: Tensor) -> Tensor:
        logprobs = (logits.float() / temperature).log_softmax(dim=-1)[:, tokens].cpu().double().numpy()
        if not np.isfinite(logprobs).all():
            raise UserError("The model gave a score that is not finite. Use bfloat16 or float32.")
        forced = torch.full_like(logits, -torch.inf)
        forced[range(len(paths)), list(map(advance, paths, logprobs))] = 0
        return forced

    def all_done(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return torch.full((len(ids),), all(len(path.values) == length for path in paths), device=ids.device)

    ids = torch.as_tensor(prompts, dtype=torch.long, device=model.device)
    forget_length(model)
    with greedy(model, max_new_tokens=length * max(map(len, spellings)), use_cache=True):
        model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=LogitsProcessorList([force]),
            stopping_criteria=StoppingCriteriaList([all_done]),
        )
    return paths
