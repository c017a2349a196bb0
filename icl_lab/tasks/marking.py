"""Whether generated text is one of a free answer's accepted forms."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from icl_lab.errors import UserError

ARTICLES = ("a", "an", "the")
# Marks at the edge of a word. Those inside one, and a number's sign or leading point, change its meaning.
_MARKS = re.compile(r"""(?<!\w)(?![-.]\d)[-.,;:!?'"“”\u2018\u2019()]+|[-.,;:!?'"“”\u2018\u2019()]+(?!\w)""")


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
        text = text.lstrip(" ")  # every answer starts with a space
        return min((stop for stop in self.stop if stop in text), key=text.index, default=None)

    def cut(self, text: str) -> str:
        return (text.lstrip(" ").partition(stop)[0] if (stop := self.stop_in(text)) else text).strip()

    def accepts(self, text: str, answers: Iterable[str]) -> bool:
        return self.key(self.cut(text)) in map(self.key, answers)

    def key(self, text: str) -> str:
        exact = " ".join(unicodedata.normalize("NFC", text).split())
        if not self.loose:
            return exact
        words = _MARKS.sub("", exact.casefold()).split()
        return " ".join([word for word in words if word not in ARTICLES] or words) or exact

    def require_reachable(self, answers: Iterable[str], where: str) -> None:
        for answer in answers:
            if stop := self.stop_in(answer):
                raise UserError(
                    f"{where}: the answer {answer[:40]!r} holds {stop!r}, at which generation stops. "
                    "Change dataset.stop, or the answer."
                )
