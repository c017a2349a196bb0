"""The one exception that reaches users without a traceback."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches


class UserError(Exception):
    """Something the user can put right. The message names the cause and the fix."""


def suggest(wrong: str, options: Iterable[str]) -> str:
    """A sentence that offers the closest option, or lists them all if none is close."""
    known = sorted(options)
    if close := get_close_matches(wrong, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}."


def require(subject: str, needs: Mapping[str, bool]) -> None:
    """Refuse, naming every need that is not met."""
    if unmet := [need for need, met in needs.items() if not met]:
        raise UserError(f"{subject} needs {' and '.join(unmet)}.")


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, for quoting inside a message."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
