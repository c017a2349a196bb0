"""What a cipher permutes: tokens, whole words or letters. To a cipher they are all numbered symbols."""

import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

import numpy as np
from regex import Pattern

from icl_lab.errors import UserError
from icl_lab.prompts import words
from icl_lab.prompts.encoding import CIPHERED, INPUT, Encoder, Text, Tokens, rewrite
from icl_lab.prompts.frequencies import Frequencies, WeightedTexts, Wordfreq, cached_counts
from icl_lab.tasks.examples import Span
from icl_lab.tasks.loading import BLANK

MAX_WORDS = 50_000  # about the size of a tokenizer's vocabulary
MIN_LETTER_SHARE = 1e-4  # keeps stray foreign letters out of the alphabet
MAX_SPACELESS_WORD = 4  # characters. Few words are longer, and most clauses are.
MIN_SPACELESS_SHARE = 0.1  # of a source's letters, for it to count as written in such a script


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
        self,
        encoder: Encoder,
        source: Frequencies,
        retokenize: bool,
        singles: bool = False,
        listed: frozenset[str] = frozenset(),
    ) -> None:
        """The user's `listed` words are ciphered however short or rare they are."""
        self._encoder, self._retokenize = encoder, retokenize
        frequency = np.zeros(encoder.size)
        counts = cached_counts(source, f"token/{encoder.fingerprint}", self._count)
        for key, count in counts.items():
            token = int(key)
            if token not in encoder.reserved and _may_cipher(encoder.surfaces[token], singles):
                frequency[token] = count
        if singles and isinstance(source, Wordfreq):  # it lists no punctuation, which is common
            marks = {f" {mark}" for mark in string.punctuation if _may_cipher(f" {mark}", singles)}
            unlisted = [at for at, text in enumerate(encoder.surfaces) if text in marks and not frequency[at]]
            frequency[unlisted] = frequency.max()
        rarest = min(counts.values(), default=1)
        for token in _tokens_of(listed, encoder):
            frequency[token] = frequency[token] or counts.get(str(token), rarest)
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


def _tokens_of(listed: frozenset[str], encoder: Encoder) -> list[int]:
    """The tokens that are one of these words behind a space, in any case. Each word must have one."""
    if not listed:
        return []
    found = {
        token: words.lower(surface[1:])
        for token, surface in enumerate(encoder.surfaces)
        if surface.startswith(" ") and token not in encoder.reserved and _may_cipher(surface, singles=True)
    }
    whole = {word for word in found.values() if not words.is_spaceless(word)}
    _refuse_listed(listed - whole, "not one token behind a space", "Take them out, or set cipher.unit=word.")
    return [token for token, word in found.items() if word in listed]


def _refuse_listed(unusable: frozenset[str], why: str, fix: str) -> None:
    if unusable:
        first = ", ".join(sorted(unusable)[:10])
        raise UserError(
            f"Of the words in cipher.words, {len(unusable)} would stay plain, being {why}: {first}. {fix}"
        )


def cipherable_share(encoder: Encoder, texts: Sequence[str]) -> float:
    """The share of these texts' tokens that a cipher on tokens could replace, whatever the frequencies."""
    tokens = list(chain.from_iterable(encoder.plain_ids(texts)))
    usable = (t not in encoder.reserved and _may_cipher(encoder.surfaces[t], singles=False) for t in tokens)
    return sum(usable) / max(1, len(tokens))


class SpellingUnit:
    """Words or letters. They are replaced in the text, keeping their case, and the text is tokenized."""

    def __init__(
        self, encoder: Encoder, source: Frequencies, unit: str, listed: frozenset[str] = frozenset()
    ) -> None:
        """The user's `listed` words are ciphered however short or rare they are."""
        self._encoder = encoder
        self._spans: Callable[[str, int, int], Iterator[Span]]
        if unit == "word":
            counts = _word_counts(source, listed)
            self._spans = words.Segmenter(counts, listed).spans
        else:
            counts = cached_counts(source, "letters", _count_letters)
            self._spans = _letter_spans
        self._numbers = {name: number for number, name in enumerate(counts)}
        self.alphabet = Alphabet(list(counts), np.array(list(counts.values())), np.ones(len(counts), bool))

    def _find(self, text: Text) -> Iterator[tuple[Span, int]]:
        for start, end in text.inputs:
            for span in self._spans(text.string, start, end):
                if (number := self._numbers.get(words.lower(text.string[slice(*span)]))) is not None:
                    yield span, number

    def read(self, text: Text, tokens: Tokens) -> Passage:
        return Passage(text, tokens, np.array([number for _, number in self._find(text)], np.int32))

    def write(self, passage: Passage, symbols: np.ndarray, ciphered: np.ndarray) -> Tokens:
        edits = [
            (span, _in_case_of(passage.text.string[slice(*span)], self.alphabet.names[symbol]))
            for (span, _), symbol, wanted in zip(self._find(passage.text), symbols, ciphered, strict=True)
            if wanted
        ]
        return self._encoder.encode(rewrite(passage.text, edits))


def _letter_spans(text: str, start: int, end: int) -> Iterator[Span]:
    return (match.span() for match in words.LETTER.finditer(text, start, end))


def _count_matches(pattern: Pattern, texts: WeightedTexts) -> dict[str, float]:
    """In lower case, and the commonest first."""
    counts: dict[str, float] = {}
    for strings, weight in texts:
        text = unicodedata.normalize("NFC", words.lower("\n".join(strings)))
        for name, times in Counter(pattern.findall(text)).items():
            counts[name] = counts.get(name, 0) + weight * times
    return {name: counts[name] for name in sorted(counts, key=lambda name: (-counts[name], name))}


def _count_letters(texts: WeightedTexts) -> dict[str, float]:
    counts = _count_matches(words.LETTER, texts)
    floor = MIN_LETTER_SHARE * sum(counts.values())
    return {letter: count for letter, count in counts.items() if count > floor}


def _count_words(texts: WeightedTexts) -> dict[str, float]:
    """The commonest words, and the single letters, which a user may list."""
    counts = _without_clauses(_count_matches(words.RUN, texts))
    letters = _lone_letters(counts)
    kept = letters.union(islice((word for word in counts if word not in letters), MAX_WORDS))
    return {word: count for word, count in counts.items() if word in kept}


def _lone_letters(counts: dict[str, float]) -> set[str]:
    """The runs of one letter, less those of a source in a spaceless script, where they are words."""
    letters = {run for run in counts if len(run) == 1}
    if _is_written_spaceless(counts):
        return {letter for letter in letters if not words.is_spaceless(letter)}
    return letters


def _size(counts: dict[str, float], runs: Iterable[str]) -> float:
    """How many letters of the source these runs make up."""
    return sum(counts[run] * len(run) for run in runs)


def _is_written_spaceless(counts: dict[str, float]) -> bool:
    return _size(counts, filter(words.is_spaceless, counts)) > MIN_SPACELESS_SHARE * _size(counts, counts)


def _without_clauses(counts: dict[str, float]) -> dict[str, float]:
    """Runs of a spaceless script are words only where the source has put spaces between the words."""
    spaceless = set(filter(words.is_spaceless, counts))
    long = [run for run in spaceless if len(words.characters(run)) > MAX_SPACELESS_WORD]
    if _size(counts, long) <= _size(counts, spaceless) / 2:
        return counts
    if _is_written_spaceless(counts):
        raise UserError(
            "The text that the frequencies are counted on has no spaces between its words, so a word cipher "
            "would swap whole sentences. Put spaces in, or set cipher.unit=letter. The default frequencies "
            "have the words of Chinese (frequencies.language=zh) and Japanese (ja)."
        )
    return {run: count for run, count in counts.items() if run not in spaceless}


def _word_counts(source: Frequencies, listed: frozenset[str]) -> dict[str, float]:
    """Of the words that may be ciphered. A listed one that the source lacks counts as its rarest."""
    broken = frozenset(word for word in listed if not words.RUN.fullmatch(word))
    _refuse_listed(broken, "more than a run of letters", "Take them out, or list their parts.")
    counts = cached_counts(source, "whole words", _count_words)
    left_out = _lone_letters(counts) - listed
    usable = {word: count for word, count in counts.items() if word not in left_out}
    return usable | dict.fromkeys(sorted(listed - usable.keys()), min(counts.values(), default=1))


def _in_case_of(original: str, replacement: str) -> str:
    if words.lower(original) == replacement:
        return original
    if original.isupper():
        return replacement.upper()
    return replacement.capitalize() if original[0].isupper() else replacement
