"""What stands around a prompt: BOS, or a chat template."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from icl_lab.errors import UserError, first_line
from icl_lab.prompts.encoding import Encoder, Tokens

PLACEHOLDER, ANSWER = "\ue000", "\ue001"  # private-use characters that stand for the two turns
REASONING = re.compile(r"(?<!no_)(?<!no)(?:think|thought|reason)\w*", re.IGNORECASE)
OPEN_REASONING = re.compile(
    r"([<[])((?:\w+:)?(?:think|thinking|thought|reasoning)[]>])(\s*)\Z", re.IGNORECASE
)

# Some chat templates print today's date, which would change the prompts from one day to the next.
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
FIXED_DAY = datetime(2025, 1, 1)


@dataclass(frozen=True)
class Frame:
    head: Tokens
    lead: str  # text before the first example, tokenized with it
    opens: bool  # whether the first example starts the text
    cue: str  # text behind the query, tokenized with it
    tail: Tokens


def plain_frame(encoder: Encoder, cue: str) -> Frame:
    return Frame(Tokens.template(encoder.bos), "", True, cue, Tokens.template([]))


def chat_frame(encoder: Encoder, cue: str, arguments: str | None = None) -> Frame:
    """One user turn holds the examples and the query; the assistant's answer begins with the cue.

    `arguments` are the template's, as JSON.
    """
    tokenizer = encoder.tokenizer
    before, opening = _rendered(tokenizer, arguments)
    after = _up_to_answer(tokenizer, arguments, opening)
    head = tokenizer.encode(before.rstrip(" "), add_special_tokens=False)
    if head[: len(encoder.bos)] != encoder.bos:
        head = encoder.bos + head
    answer_start = cue.lstrip()  # its end stays as in the demonstrations
    gap = " " if answer_start and not after[-1:].isspace() else ""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    tail = tokenizer.encode(f"a{after}{gap}{answer_start}", add_special_tokens=False)[len(anchor) :]
    return Frame(Tokens.template(head), before[len(before.rstrip(" ")) :], False, "", Tokens.template(tail))


def skips_reasoning(tokenizer: Any, arguments: str | None) -> bool:
    """Whether the answer goes further on than where the template lets the model start."""
    opening = _rendered(tokenizer, arguments)[1]
    return _up_to_answer(tokenizer, arguments, opening) != opening


def _up_to_answer(tokenizer: Any, arguments: str | None, opening: str) -> str:
    """All between the user's text and the answer, with any reasoning left empty."""
    finished = None
    with suppress(UserError):  # a template need not write finished turns
        between, found, _ = _rendered(tokenizer, arguments, answered=True)[1].partition(ANSWER)
        finished = between if found else None
    if finished and finished.startswith(opening) and finished.removeprefix(opening).strip():
        opening = finished
    if tag := OPEN_REASONING.search(opening):
        closer = f"{tag[1]}/{tag[2]}"
        return opening + (f"\n{closer}\n\n" if tag[3] else closer)
    marks = list(REASONING.finditer(opening))
    # One such word that ends the text opens a block, unless it closes an empty one.
    if (
        len(marks) != 1
        or opening[: marks[0].start()].endswith("/")
        or re.search(r"\w", opening[marks[0].end() :])
    ):
        return opening
    if finished is None or REASONING.search(finished):  # opened in a way that we do not know how to close
        raise UserError(
            "This chat template starts the answer inside reasoning. Turn that off with chat_args."
        )
    return finished


def _rendered(tokenizer: Any, arguments: str | None, answered: bool = False) -> tuple[str, str]:
    """The text before and after that of the user."""
    if not tokenizer.chat_template:
        raise UserError("chat=true needs a chat template, and this model has none. Use an instruct model.")
    template = TODAY.sub(lambda call: repr(FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template())
    given = json.loads(arguments or "{}")
    for name in given:
        if not re.search(rf"{{[{{%][^}}]*?\b{re.escape(name)}\b", template):
            raise UserError(f"This model's chat template does not read '{name}'. Check chat_args.")
    turns = [{"role": "user", "content": PLACEHOLDER}, *[{"role": "assistant", "content": ANSWER}] * answered]
    try:
        text = tokenizer.apply_chat_template(
            turns, add_generation_prompt=not answered, tokenize=False, chat_template=template, **given
        )
        before, after = text.split(PLACEHOLDER)
    except (TemplateError, TypeError, ValueError) as error:
        raise UserError(
            f"The chat template cannot write one user turn: {first_line(error)} "
            "Check chat_args, or set chat=false."
        ) from error
    return before, after
