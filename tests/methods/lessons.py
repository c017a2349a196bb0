"""Random lessons for tiny models."""

import numpy as np

from icl_lab.engine.batching import plan_batches
from icl_lab.engine.requests import Request
from icl_lab.engine.scoring import score
from icl_lab.prompts.lessons import Lesson

CHOICES = ((5,), (6, 7, 8))


def random_lessons(count, seed=0):
    """Of different lengths, some past the tiny models' sliding window."""
    rng = np.random.default_rng(seed)
    prompts = [rng.integers(10, 128, rng.integers(3, 14), dtype=np.int32) for _ in range(count)]
    return [Lesson(Request(prompt, CHOICES), number % 2) for number, prompt in enumerate(prompts)]


def scores_of(model, lessons, scorer=score):
    requests = [lesson.request for lesson in lessons]
    found = {}
    for batch, scores in scorer(model, requests, plan_batches(requests, 40)):
        found.update(zip(batch.items, scores, strict=True))
    return np.array([found[item] for item in range(len(requests))])
