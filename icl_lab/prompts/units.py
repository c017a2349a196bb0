"""What a cipher permutes: tokens, whole words or letters. To a cipher they are all numbered symbols."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np

from icl_lab.prompts.encoding import CIPHERED, INPUT, Encoder, Text, Tokens, rewrite
from icl_lab.prompts.frequencies import Frequencies, WeightedTexts, Wordfreq, cached_counts
from icl_lab.tasks.examples import Span
from icl_lab.tasks.loading import BLANK

MAX_WORDS = 50_000  # about the size of a tokenizer's vocabulary
MIN_LETTER_SHARE = 1e-4  # keeps stray foreign letters out of the alphabet


@dataclass(frozen=True)
class Alphabet:
    names: list[str]  # per symbol, without a leading space
    frequency: np.ndarray  # 0 for a symbol that is never ciphered
    word_initial: np.ndarray


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a prompt before any cipher."""

    text: Text
    tokens: Tokens
    symbols: np.ndarray  # those of its input, in order


class Unit(Protocol):
    alphabet: Alphabet

    def read(self, text: Text, tokens: Tokens) -> Passage: ...

    def write(self, passage: Passage, symbols: np.ndarray, ciphered: np.ndarray) -> Tokens:
        """The passage with `symbols` in place of its own wherever `ciphered` is set."""


class TokenUnit:
    def __init__(
        self, encoder: Encoder, source: Frequencies, retokenize: bool, singles: bool = False
    ) -> None:
        self._encoder, self._retokenize = encoder, retokenize
        frequency = np.zeros(encoder.size)
        for key, count in cached_counts(source, f"token/{encoder.fingerprint}", self._count).items():
            token = int(key)
            if token not in encoder.reserved and _may_cipher(encoder.surfaces[token], singles):
                frequency[token] = count
        if singles and isinstance(source, Wordfreq):  # it lists no punctuation, which is common
            marks = {f" {mark}" for mark in string.punctuation if _may_cipher(f" {mark}", singles)}
            unlisted = [at for at, text in enumerate(encoder.surfaces) if text in marks and not frequency[at]]
            frequency[unlisted] = frequency.max()
        word_initial = np.array([surface.startswith(" ") for surface in encoder.surfaces])
        self.alphabet = Alphabet([surface.strip() for surface in encoder.surfaces], frequency, word_initial)

    def _count(self, texts: WeightedTexts) -> dict[str, float]:
        counts = np.zeros(self._encoder.size)
        for strings, weight in texts:
            ids = np.fromiter(chain.from_iterable(self._encoder.plain_ids(strings)), np.int64)
            counts += weight * np.bincount(ids, minlength=len(counts))
        return {str(token): counts[token] for token in np.flatnonzero(counts)}

    def read(self, text: Text, tokens: Tokens) -> Passage:
        return Passage(text, tokens, tokens.ids[tokens.roles == INPUT])

    def write(self, passage: Passage, symbols: np.ndarray, ciphered: np.ndarray) -> Tokens:
        places = np.flatnonzero(passage.tokens.roles == INPUT)[ciphered]
        if self._retokenize:
            offsets, edits = self._encoder.offsets(passage.text), []
            for place, symbol in zip(places, symbols[ciphered], strict=True):
                start, end = offsets[place]
                start = end - len(passage.text.string[start:end].lstrip())  # the space class is kept
                edits.append(((start, end), self.alphabet.names[symbol]))
            return self._encoder.encode(rewrite(passage.text, edits))
        ids, roles = passage.tokens.ids.copy(), passage.tokens.roles.copy()
        ids[places], roles[places] = symbols[ciphered], CIPHERED
        return Tokens(ids, roles)


def _may_cipher(surface: str, singles: bool) -> bool:
    """Not part of a character, whitespace or the blank; a single character only behind a space, if at all."""
    body = surface.removeprefix(" ")
    long_enough = len(body) > 1 or (singles and len(surface) == 2 and body != "(")
    return long_enough and body.isprintable() and not any(mark in body for mark in (" ", BLANK, "\ufffd"))


class SpellingUnit:
    """Words or letters. They are replaced in the text, keeping their case, and the text is tokenized."""

    def __init__(self, encoder: Encoder, source: Frequencies, unit: str) -> None:
        self._encoder, self._unit = encoder, unit
        self._pattern = re.compile(r"[^\W\d_]{2,}" if unit == "word" else r"[^\W\d_]")
        counts = cached_counts(source, unit, self._count)
        self._numbers = {name: number for number, name in enumerate(counts)}
        self.alphabet = Alphabet(list(counts), np.array(list(counts.values())), np.ones(len(counts), bool))

    def _count(self, texts: WeightedTexts) -> dict[str, float]:
        counts: dict[str, float] = {}
        for strings, weight in texts:
            for name, times in Counter(self._pattern.findall("\n".join(strings).lower())).items():
                counts[name] = counts.get(name, 0) + weight * times
        floor = MIN_LETTER_SHARE * sum(counts.values()) if self._unit == "letter" else 0
        commonest = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_WORDS]
        return {name: counts[name] for name in commonest if counts[name] > floor}

    def _find(self, text: Text) -> Iterator[tuple[Span, int]]:
        for start, end in text.inputs:
            for match in self._pattern.finditer(text.string, start, end):
                if (number := self._numbers.get(match[0].lower())) is not None:
                    yield match.span(), number

    def read(self, text: Text, tokens: Tokens) -> Passage:
        return Passage(text, tokens, np.array([number for _, number in self._find(text)], np.int32))

    def write(self, passage: Passage, symbols: np.ndarray, ciphered: np.ndarray) -> Tokens:
        edits = [
            (span, _in_case_of(passage.text.string[slice(*span)], self.alphabet.names[symbol]))
            for (span, _), symbol, wanted in zip(self._find(passage.text), symbols, ciphered, strict=True)
            if wanted
        ]
        return self._encoder.encode(rewrite(passage.text, edits))


def _in_case_of(original: str, replacement: str) -> str:
    if original.lower() == replacement:
        return original
    if original.isupper():
        return replacement.upper()
    return replacement.capitalize() if original[0].isupper() else replacement
