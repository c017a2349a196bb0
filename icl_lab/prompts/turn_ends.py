"""Where a model's generated turn ends, as far as its tokenizer and chat template tell."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from icl_lab.prompts.encoding import Encoder

MARKUP = re.compile(r"<[^<>]+>|\[[^][]+]")  # as <|im_end|> or [SEP]
ANSWER = "\ue001"  # a private-use character that stands for the assistant's text


class TurnEnds:
    """The marks that end a generated answer. A generation config often lists only the end of a document.

    They are the tokenizer's end of text, its other special tokens, and the mark with which the chat template
    closes the assistant's turn. Data is never read as special tokens, so no right answer holds one.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, tokenizer = encoder, encoder.tokenizer
        self._closer = _closing_mark(tokenizer)  # some templates spell it in ordinary tokens
        self.marks: dict[int, str] = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.content in (tokenizer.eos_token, self._closer)
            # An ordinary word may serve for padding, and the unknown token stands for text.
            or (token.special and MARKUP.fullmatch(token.content) and token.content != tokenizer.unk_token)
        }

    def is_over(self, tokens: Sequence[int]) -> bool:
        """Whether generation can stop after these tokens."""
        return self.answer_in_tokens(tokens) != self._encoder.decode(tokens)

    def answer_in_tokens(self, tokens: Sequence[int]) -> str:
        """The text of generated tokens, up to the end of the turn."""
        text = self._encoder.decode(list(takewhile(lambda token: token not in self.marks, tokens)))
        return _before(text, [self._closer])

    def answer_in_text(self, text: str) -> str:
        """The same for a server that returns only text, in which special tokens are written out."""
        return _before(text, [*self.marks.values(), self._closer])


def _before(text: str, marks: Iterable[str | None]) -> str:
    """The text up to the first of these marks."""
    return text[: min((text.index(mark) for mark in marks if mark and mark in text), default=None)]


def _closing_mark(tokenizer: Any) -> str | None:
    """The markup that the chat template writes right after an assistant's text, if any."""
    if not tokenizer.chat_template:
        return None
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": ANSWER}]
    try:
        conversation = tokenizer.apply_chat_template(turns, tokenize=False)
    except Exception:  # a template is a program, and need not be able to write a finished turn
        return None
    mark = MARKUP.match(conversation.partition(ANSWER)[2].lstrip())
    return mark[0] if mark else None
