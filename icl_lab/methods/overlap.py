"""`model=overlap`: a learner that knows no language, only which tokens the query shares with each label."""

import numpy as np
from scipy.special import log_softmax

from icl_lab.methods.answers import Answer
from icl_lab.prompts.builder import Prompt
from icl_lab.prompts.encoding import TEMPLATE


def vote(prompt: Prompt) -> Answer:
    """Each distinct input token of the query has one vote, shared among the demonstrations that hold it."""
    ids = np.split(prompt.request.prompt, prompt.demo_ends)
    roles = np.split(prompt.roles, prompt.demo_ends)
    *demos, query = (set(part[role != TEMPLATE].tolist()) for part, role in zip(ids, roles, strict=True))
    votes = np.zeros(len(prompt.choices))
    for token in query:
        labels = [label for demo, label in zip(demos, prompt.demo_labels, strict=True) if token in demo]
        if labels:
            votes += np.bincount(labels, minlength=len(votes)) / len(labels)
    # Rounded, so that the order of the additions cannot break a tie.
    return Answer(log_softmax(votes.round(6)).astype(np.float32))
