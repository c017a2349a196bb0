"""Generated tasks. Each gives its train and test rows."""

from collections.abc import Callable
from itertools import combinations, combinations_with_replacement
from typing import Any

from icl_lab.seeds import stream

Splits = dict[str, list[dict[str, Any]]]

N_CLASSES = 3
OWN, COMMON = 5, 15  # strings that belong to each class, and to none
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
NUMBERS = (
    *("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"),
)
TOPICS = (  # model-written, in the order of the labels
    "dog cat horse cow pig sheep bird fish lion wolf bear mouse",
    "red blue green yellow black white brown pink purple gray gold silver",
    "bread rice cheese soup cake butter milk egg apple sugar salt pizza",
    "hand foot head arm leg eye nose ear mouth neck knee finger",
)
TOPIC_TESTS = 50  # of each class


def topics() -> Splits:
    """Each text is three words of one topic. No set of three occurs twice."""
    splits: Splits = {"train": [], "test": []}
    for label, words in enumerate(TOPICS):
        rng = stream(0, "topics", label)
        for number, three in enumerate(rng.permutation(list(combinations(words.split(), 3)))):
            row = {"text": " ".join(rng.permutation(three)), "label": label}
            splits["test" if number < TOPIC_TESTS else "train"].append(row)
    return splits


def strings() -> Splits:
    """Each text is three meaningless strings of its class and two common ones, in random order."""
    syllables = stream(0, "strings").permutation(SYLLABLES)[: 2 * (N_CLASSES * OWN + COMMON)].reshape(-1, 2)
    stock, splits = ["".join(pair) for pair in syllables], Splits()
    for split, size in {"train": 600, "test": 300}.items():
        rng, rows = stream(0, "strings", split), splits.setdefault(split, [])
        for number in range(size):
            label = number % N_CLASSES
            own = rng.choice(stock[label * OWN : (label + 1) * OWN], 3, replace=False)
            common = rng.choice(stock[-COMMON:], 2, replace=False)
            rows.append({"text": " ".join(rng.permutation([*own, *common])), "label": label})
    return splits


def prefix() -> Splits:
    """A common English word, and its first two letters."""
    from wordfreq import top_n_list

    words = [
        word for word in top_n_list("en", 6000) if word.isascii() and word.isalpha() and 5 <= len(word) <= 8
    ]
    rows = [
        {"word": word, "answer": word[:2]} for word in stream(0, "prefix").permutation(words[:2500]).tolist()
    ]
    return {"train": rows[500:], "test": rows[:500]}


def arithmetic() -> Splits:
    """Two numbers and their sum. They are words, since a cipher leaves digits alone."""
    pairs = stream(0, "arithmetic").permutation(list(combinations_with_replacement(range(len(NUMBERS)), 2)))
    # A pair and its reverse stay together, or one would show the other its answer.
    return {
        split: [
            {"first": NUMBERS[first], "second": NUMBERS[second], "answer": str(first + second + 2)}
            for a, b in own.tolist()
            for first, second in sorted({(a, b), (b, a)})
        ]
        for split, own in {"train": pairs[80:], "test": pairs[:80]}.items()
    }


GENERATED: dict[str, Callable[[], Splits]] = {
    task.__name__: task for task in (topics, strings, prefix, arithmetic)
}
