"""Tokenizing the pieces of a prompt so that they can be joined as ids."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer
from tokenizers.decoders import DecodeStream

from icl_lab.errors import UserError
from icl_lab.files import fingerprint
from icl_lab.tasks.examples import Span

# What a token is there for.
TEMPLATE, INPUT, CIPHERED = 0, 1, 2

CHUNK = 4096  # texts per call into the tokenizer, whose encodings are large


@dataclass(frozen=True, slots=True)
class Text:
    """A piece of a prompt."""

    string: str
    inputs: tuple[Span, ...] = ()  # may be ciphered
    ciphered: tuple[Span, ...] = ()
    opens: bool = False  # whether the prompt starts here


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: np.ndarray  # int32
    roles: np.ndarray  # TEMPLATE, INPUT or CIPHERED, per token

    @staticmethod
    def template(ids: Sequence[int]) -> "Tokens":
        return Tokens(np.array(ids, np.int32), np.zeros(len(ids), np.int8))

    @staticmethod
    def join(pieces: Sequence["Tokens"]) -> "Tokens":
        return Tokens(np.concatenate([p.ids for p in pieces]), np.concatenate([p.roles for p in pieces]))


class Encoder:
    """A tokenizer that keeps track of input spans, and reads special tokens in data as plain text.

    A piece from the middle of a prompt is tokenized behind an anchor, whose tokens are then dropped.
    Tokenized alone, it would gain a space from SentencePiece and other tokenizers that add one.
    """

    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UserError(
                f"{type(tokenizer).__name__} gives no character offsets. Use a model with a tokenizer.json."
            )
        self.tokenizer = tokenizer
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.post_processor = None  # it would trim spaces from the offsets
        self._backend.encode_special_tokens = True
        self._anchor_ids = {anchor: self._backend.encode(anchor).ids for anchor in ("", "a", "\n")}
        self._answers: dict[str, Tokens] = {}
        self._unknown: int | None = tokenizer.unk_token_id
        if name := getattr(self._backend.model, "unk_token", None):
            self._unknown = self._backend.token_to_id(name)
        self.gap = " "  # between a cue and its answer
        self.size: int = max(self._backend.get_vocab().values()) + 1
        self.fingerprint = fingerprint(self._backend.to_str())

    @cached_property
    def unspaced(self) -> "Encoder":
        """This encoder, for answers that follow their cue without a space."""
        other = copy.copy(self)
        other.gap, other._answers = "", {}
        return other

    @cached_property
    def bos(self) -> list[int]:
        """The special tokens that the tokenizer puts before a text: one BOS, or none."""
        bare = self.tokenizer.encode("a", add_special_tokens=False)
        dressed = self.tokenizer.encode("a", add_special_tokens=True)
        return dressed[: dressed.index(bare[0])]

    @cached_property
    def reserved(self) -> set[int]:
        return {*self._backend.get_added_tokens_decoder(), *self.tokenizer.all_special_ids}

    @cached_property
    def surfaces(self) -> list[str]:
        """Each token's text in the middle of a sentence, leading space included."""
        anchor = self._anchor_ids["a"]
        texts = self._backend.decode_batch([[*anchor, token] for token in range(self.size)], False)
        start = len(self.decode(anchor))
        return [text[start:] for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=False)

    def plain_ids(self, strings: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(list(strings))]

    def answer(self, choice: str) -> Tokens:
        """The one tokenization of a choice, both where it is scored and inside a demonstration."""
        if choice not in self._answers:
            tokens = self.encode(Text(self.gap + choice))
            self._require_known(choice, tokens.ids.tolist())
            self._answers[choice] = tokens
        return self._answers[choice]

    def encode(self, text: Text) -> Tokens:
        return self._tokens(text, self._backend.encode(_anchor(text) + text.string))

    def encode_all(self, texts: Sequence[Text]) -> Iterator[Tokens]:
        for start in range(0, len(texts), CHUNK):
            chunk = texts[start : start + CHUNK]
            encodings = self._backend.encode_batch([_anchor(text) + text.string for text in chunk])
            yield from map(self._tokens, chunk, encodings)

    def offsets(self, text: Text) -> list[Span]:
        """Where in the string each token of `encode(text)` lies."""
        anchor = _anchor(text)
        offsets = self._backend.encode(anchor + text.string).offsets[len(self._anchor_ids[anchor]) :]
        return [(start - len(anchor), end - len(anchor)) for start, end in offsets]

    def texts(self, ids: np.ndarray) -> list[str]:
        """The text of each token. A character that is spread over several belongs to the last of them."""
        decoder = DecodeStream(skip_special_tokens=False)
        return [decoder.step(self._backend, token) or "" for token in ids.tolist()]

    def pieces(self, tokens: Tokens) -> list[tuple[str, bool]]:
        """The text of some tokens, cut into runs that are ciphered and runs that are not."""
        marked = zip(self.texts(tokens.ids), (tokens.roles == CIPHERED).tolist(), strict=True)
        runs = groupby(marked, key=lambda pair: pair[1])
        return [("".join(text for text, _ in run), ciphered) for ciphered, run in runs]

    def _tokens(self, text: Text, encoding: Encoding) -> Tokens:
        anchor, ids = _anchor(text), encoding.ids
        skip = len(self._anchor_ids[anchor])
        if ids[:skip] != self._anchor_ids[anchor]:
            raise UserError(
                f"This tokenizer merges {text.string[:20]!r} with the text before it. "
                "Start the template's separator with a space or a newline."
            )
        roles = np.zeros(len(ids), np.int8)
        if text.inputs:
            # Input tokens lie wholly inside a span, apart from the space before it.
            starts, ends = np.array(encoding.offsets).T - len(anchor)
            for start, end in text.inputs:
                first = start - 1 if text.string[start - 1 : start] == " " else start
                roles[(starts >= first) & (ends <= end) & (ends > start)] = INPUT
            for start, end in text.ciphered:
                roles[(starts < end) & (ends > start)] = CIPHERED
            if self._unknown in ids:
                inputs = " ".join(text.string[start:end] for start, end in text.inputs)
                self._require_known(inputs, self.plain_ids([f" {inputs}"])[0])
        return Tokens(np.array(ids[skip:], np.int32), roles[skip:])

    def _require_known(self, string: str, ids: list[int]) -> None:
        """Refuse a text of which the model would get only the unknown token, and perhaps punctuation."""
        if self._unknown not in ids:
            return
        known = self.decode([token for token in ids if token != self._unknown]).strip()
        lost_all_words = any(map(str.isalnum, string)) and not any(map(str.isalnum, known))
        if lost_all_words or not known:
            raise UserError(
                f"The tokenizer has only its unknown token for {string[:40]!r}, so the model cannot read it. "
                "Use a model that knows this script, check model.tokenizer, or take the text out."
            )


def ciphered_share(roles: np.ndarray) -> float:
    """Of the input tokens."""
    return float(np.sum(roles == CIPHERED) / (np.sum(roles != TEMPLATE) or 1))


def _anchor(text: Text) -> str:
    if text.opens:
        return ""
    return "a" if text.string[:1].isspace() else "\n"


def rewrite(text: Text, edits: Sequence[tuple[Span, str]]) -> Text:
    """Replace spans of the input, given in order, and mark the replacements as ciphered."""
    string, done, ciphered = "", 0, []
    for (start, end), replacement in edits:
        string += text.string[done:start]
        ciphered.append((len(string), len(string) + len(replacement)))
        string += replacement
        done = end

    def moved(position: int) -> int:
        return position + sum(len(new) - (end - start) for (start, end), new in edits if end <= position)

    inputs = tuple((moved(start), moved(end)) for start, end in text.inputs)
    return Text(string + text.string[done:], inputs, tuple(ciphered), text.opens)
