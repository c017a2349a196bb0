"""One value of a user's file as text, whichever program saved it."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from icl_lab.errors import UserError
from icl_lab.tasks.own.formats import SpreadsheetError

MAX_CHARACTERS = 20_000

_BREAKS = re.compile(r"\r\n?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]+)(\.0+([eE][+-]?0+)?|,00?)")


def as_text(value: Any, where: str, column: str) -> str:
    def refusal(what: str, fix: str) -> UserError:
        return UserError(f"{where}: '{column}' {what}. {fix}.")

    if isinstance(value, SpreadsheetError):
        raise refusal(f"is the error {value.code}", "Mend its formula")
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    if not isinstance(value, str | int | float | Decimal | None):
        raise refusal(f"is a {type(value).__name__} value, not text", "Store it as text")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > MAX_CHARACTERS:
        raise refusal(f"has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}", "Shorten it")
    if _SURROGATE.search(text):
        raise refusal("holds half of a character, as when an emoji is cut", "Remove it")
    if not (text := tidy(text)):
        raise refusal("is empty", "Fill it in or delete the row")
    return text


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", _BREAKS.sub("\n", text).replace("\xa0", " "))
    return text.strip().strip("\ufeff\u200b").strip()


def as_label(text: str) -> str:
    """`1.0` is `1`, but `007` is not `7`."""
    text = " ".join(text.split())
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(text)) else text


def label_key(text: str) -> str:
    """Equal for the spellings of one label, `+1.50` and `1.5` among them."""
    label = as_label(unicodedata.normalize("NFC", text))
    if _NUMBER.fullmatch(label):
        return (label.rstrip("0") if "." in label else label).removeprefix("+")
    return label.casefold()
