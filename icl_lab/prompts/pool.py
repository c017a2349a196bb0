"""A task's examples as passages, tokenized once, with an index from symbols to pool examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from icl_lab.prompts.encoding import Encoder, Text
from icl_lab.prompts.units import Passage, Unit
from icl_lab.tasks.examples import Example, Task

RECENT = 8192  # passages kept besides the demonstrations: every cell reads the same queries


class Pool:
    """Pool examples are addressed by position in `task.pool`."""

    def __init__(self, task: Task, encoder: Encoder, unit: Unit) -> None:
        self.task, self.encoder, self._unit = task, encoder, unit
        self._passages: dict[int, Passage] = {}
        self.read = lru_cache(RECENT)(self._read)
        self._lengths: dict[Example, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self.task.pool)

    def _read(self, example: Example, lead: str, tail: str, opens: bool = False) -> Passage:
        text = _text(example, lead, tail, opens)
        return self._unit.read(text, self.encoder.encode(text))

    def passage(self, position: int) -> Passage:
        """A demonstration as it stands behind another: separator, input and cue."""
        if position not in self._passages:
            template = self.task.template
            self._passages[position] = self.read(self.task.pool[position], template.separator, template.cue)
        return self._passages[position]

    @cached_property
    def index(self) -> sparse.csc_array:
        """[pool examples, symbols]: how often each holds each."""
        self._read_all()
        symbols = [self._passages[position].symbols for position in range(len(self))]
        if self.task.template.searched_fields:
            symbols = list(map(self.searched, self.task.pool))
        rows = np.repeat(np.arange(len(self)), [len(row) for row in symbols])
        shape = (len(self), len(self._unit.alphabet.names))
        return sparse.csc_array((np.ones(len(rows), np.int32), (rows, np.concatenate(symbols))), shape)

    def length(self, query: Example) -> tuple[int, int]:
        """Its tokens behind a demonstration, and those of its longest choice."""
        if query not in self._lengths:
            template = self.task.template
            asked = self.encoder.encode(_text(query, template.separator, template.cue, False))
            self._lengths[query] = len(asked.ids), self._longest(query.choices)
        return self._lengths[query]

    @cached_property
    def lengths(self) -> np.ndarray:
        """The sum of both, for every pool example."""
        self._read_all()
        passages = (len(self._passages[position].tokens.ids) for position in range(len(self)))
        return np.add(list(passages), [self._longest(example.choices) for example in self.task.pool])

    def _longest(self, choices: tuple[str, ...]) -> int:
        return max(len(self.encoder.answer(choice).ids) for choice in choices)

    def confuses(self, choices: tuple[str, ...]) -> bool:
        """Whether two of them have the same tokens."""
        return len({self.encoder.answer(choice).ids.tobytes() for choice in choices}) < len(set(choices))

    def _read_all(self) -> None:
        template = self.task.template
        unread = [position for position in range(len(self)) if position not in self._passages]
        texts = [_text(self.task.pool[at], template.separator, template.cue, False) for at in unread]
        self._passages.update(
            zip(unread, map(self._unit.read, texts, self.encoder.encode_all(texts)), strict=True)
        )

    def searched(self, example: Example) -> np.ndarray:
        """The symbols that priority sampling looks at."""
        template = self.task.template
        part = replace(example, spans=example.spans[: template.searched_fields])
        return self.read(part, template.separator, template.cue).symbols

    def holding(self, symbol: int) -> np.ndarray:
        return self.index.indices[self.index.indptr[symbol] : self.index.indptr[symbol + 1]]

    def twins(self, example: Example) -> list[int]:
        return self.task.twins.of(example)

    def apart_from(self, examples: Sequence[Example]) -> np.ndarray:
        """The positions of the pool examples that are no twin of any of these."""
        allowed = np.ones(len(self), bool)
        allowed[[position for example in examples for position in self.twins(example)]] = False
        return np.flatnonzero(allowed)

    @cached_property
    def apart_from_test(self) -> np.ndarray:
        return self.apart_from(self.task.test)

    @cached_property
    def labels(self) -> np.ndarray:
        """With free answers, places in `task.answers`."""
        places = {answer: at for at, answer in enumerate(self.task.answers)}
        return np.array([places[e.choices[0]] if places else e.label for e in self.task.pool])


def _text(example: Example, lead: str, tail: str, opens: bool) -> Text:
    spans = tuple((start + len(lead), end + len(lead)) for start, end in example.spans)
    return Text(lead + example.text + tail, spans, opens=opens)
