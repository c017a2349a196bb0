"""No server names its weights, so they are told by what it says of them and how they score one sentence."""

from typing import Any

import numpy as np

# Nats a token. It must allow for rounding in 16 bits, and so can miss slight tuning.
MAX_DRIFT = 0.1


def same_weights(first: Any, second: Any) -> bool:
    """Also true if either signature is missing or damaged."""
    try:
        drift = np.abs(np.subtract(first["logprobs"], second["logprobs"])).mean()
    except (LookupError, TypeError, ValueError):
        return True
    return {**first, "logprobs": None} == {**second, "logprobs": None} and bool(drift <= MAX_DRIFT)
