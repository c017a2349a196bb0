"""The outcome of one check, and how it is printed."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from icl_lab.errors import UserError, first_line


class Line(NamedTuple):
    name: str
    passed: bool
    text: str  # what was found; after a failure, also what to do


def check(
    name: str, probe: Callable[..., str], *arguments: Any, fix: str = "Run `make install` again."
) -> Line:
    """A probe returns what it found, or raises `UserError`. `fix` is for any other exception."""
    try:
        return Line(name, True, probe(*arguments))
    except UserError as error:
        return Line(name, False, str(error))
    except Exception as error:  # a broken installation is what this command is for
        return Line(name, False, f"{type(error).__name__}: {first_line(error).rstrip('.')}. {fix}")


def show(title: str | None, lines: Iterable[Line]) -> list[Line]:
    if title:
        print(title, flush=True)
    shown = []
    for line in lines:
        head = f"  {'ok' if line.passed else 'FAILED':<7}{line.name:<15}"
        # Never inside a word: paths and commands are there to be copied.
        wrapper = textwrap.TextWrapper(110 - len(head), break_long_words=False, break_on_hyphens=False)
        rows = [row for paragraph in line.text.splitlines() for row in wrapper.wrap(paragraph)]
        print(head + f"\n{' ' * len(head)}".join(rows), flush=True)
        shown.append(line)
    return shown
