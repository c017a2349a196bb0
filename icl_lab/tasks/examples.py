"""Examples, and how a template turns a row into one."""

import string
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from icl_lab.config import Template

Span = tuple[int, int]

_FORMATTER = string.Formatter()


@dataclass(frozen=True, slots=True)
class Example:
    id: int  # row number in its split
    text: str  # the filled input template
    spans: tuple[Span, ...]  # the parts of `text` that came from the row
    choices: tuple[str, ...]
    label: int  # index into `choices`

    def normalized(self) -> str:
        """Equal for two examples whose inputs differ only in case, spacing or Unicode form."""
        return "".join(unicodedata.normalize("NFKC", self.text).casefold().split())


@dataclass(frozen=True)
class Task:
    name: str
    template: Template
    pool: tuple[Example, ...]  # where demonstrations come from
    test: tuple[Example, ...]
    fingerprint: str  # of the data's content

    @property
    def answers_are_text(self) -> bool:
        """Whether the choices come from each row, as a continuation's do, and are not fixed labels."""
        return any(Form(choice).columns for choice in self.template.choices)

    @cached_property
    def answer_ends(self) -> frozenset[str]:
        """The last characters of every choice."""
        return frozenset(choice[-8:] for example in (*self.pool, *self.test) for choice in example.choices)


class Form:
    """A template string, parsed once. Values are inserted as they are: braces in data mean nothing."""

    def __init__(self, text: str) -> None:
        self.parts = [(literal, field) for literal, field, _, _ in _FORMATTER.parse(text)]

    @property
    def columns(self) -> set[str]:
        return {field.partition("[")[0] for _, field in self.parts if field is not None}

    def fill(self, row: Mapping[str, Any]) -> tuple[str, tuple[Span, ...]]:
        text, spans = "", []
        for literal, field in self.parts:
            text += literal
            value = "" if field is None else _FORMATTER.get_field(field, (), row)[0]
            if value is None:
                raise ValueError(f"'{field}' is empty")
            if value := str(value):
                spans.append((len(text), len(text) + len(value)))
                text += value
        return text.rstrip(" "), tuple(spans)
