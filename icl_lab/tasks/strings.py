"""A generated task of meaningless strings, whose classes only the demonstrations can teach."""

import pyarrow as pa

from icl_lab.errors import UserError
from icl_lab.seeds import stream

SIZES = {"train": 600, "test": 300}
N_CLASSES = 3
OWN, COMMON = 5, 15  # strings that belong to each class, and to none
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def generate(split: str) -> pa.Table:
    """Each text is three strings of its class and two common ones, in random order."""
    if split not in SIZES:
        raise UserError(f"The strings task has no split '{split}'. Use {' or '.join(SIZES)}.")
    rng = stream(0, "strings")
    syllables = rng.permutation(SYLLABLES)[: 2 * (N_CLASSES * OWN + COMMON)].reshape(-1, 2)
    strings = ["".join(pair) for pair in syllables]
    rng = stream(0, "strings", split)
    rows = []
    for number in range(SIZES[split]):
        label = number % N_CLASSES
        own = rng.choice(strings[label * OWN : (label + 1) * OWN], 3, replace=False)
        common = rng.choice(strings[-COMMON:], 2, replace=False)
        rows.append({"text": " ".join(rng.permutation([*own, *common])), "label": label})
    return pa.Table.from_pylist(rows)
