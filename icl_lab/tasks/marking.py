"""Whether generated text is one of a free answer's accepted forms."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from icl_lab.errors import UserError
from icl_lab.tasks.writing import CASE_FOLDS, SPACELESS, ungrouped

_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-") | dict.fromkeys("\u2018\u2019", "'")
)
_EMPHASIS = regex.compile(r"(?<!\w)([*_]+)([^\s*_][^*_]*)\1(?!\w)")
# Unicode counts these signs as punctuation, but they belong to the answer in C#, 50%, A* and O-.
_MARK = r"[\p{P}--[#%&*/@\\_\xa7\u2030-\u2034\-]]"
_IN_WORD = rf"[\w--{SPACELESS}]"
_NEEDLESS_MARKS = regex.compile(
    rf"""
    (?<!{_IN_WORD}) (?: (?!\.\d) {_MARK} )+  # before a word, unless it is a number's leading point
    | {_MARK}+ (?!{_IN_WORD})                # after a word
    | (?<!\S) -+ (?=\ \D)                    # a bullet, or a dash between words
    """,
    regex.V1 | regex.VERBOSE,
)
# An article has a word behind it. Any "a" but the first word may be a letter, as in "vitamin A deficiency".
_ARTICLE = regex.compile(r"\Aa |(?<!\S)(?:an|the) ")


@dataclass(frozen=True)
class Marking:
    stop: tuple[str, ...]
    loose: bool

    @staticmethod
    def of(stop: Iterable[str], match: str, separator: str) -> "Marking":
        """The separator always ends an answer, unless it is only a space."""
        own = (text.replace("\\n", "\n") for text in stop)  # a shell passes \n on as two characters
        return Marking(tuple(filter(None, (*own, separator.rstrip(" ")))), match == "loose")

    def stop_in(self, text: str) -> str | None:
        text = text.lstrip(" ")  # the space before an answer does not end it
        return min((stop for stop in self.stop if stop in text), key=text.index, default=None)

    def cut(self, text: str) -> str:
        return (text.lstrip(" ").partition(stop)[0] if (stop := self.stop_in(text)) else text).strip()

    def accepts(self, text: str, answers: Iterable[str]) -> bool:
        said, accepted = _exact_form(self.cut(text)), list(map(_exact_form, answers))
        if not self.loose:
            return said in accepted
        return any(
            _loose_form(fold(said)) == _loose_form(fold(answer)) for answer in accepted for fold in CASE_FOLDS
        )

    def require_reachable(self, answers: Iterable[str], where: str) -> None:
        for answer in answers:
            if stop := self.stop_in(answer):
                raise UserError(
                    f"{where}: the answer {answer[:40]!r} holds {stop!r}, at which generation stops. "
                    "Change dataset.stop, or the answer."
                )


def _exact_form(text: str) -> str:
    return ungrouped(" ".join(unicodedata.normalize("NFC", text).split()))


def _loose_form(text: str) -> str:
    """The text without articles and the punctuation around its words, unless nothing else is left."""
    plain = _EMPHASIS.sub(r"\2", text.translate(_PLAIN_MARKS))
    words = _NEEDLESS_MARKS.sub("", plain).split()
    return _ARTICLE.sub("", " ".join(words)) or text
