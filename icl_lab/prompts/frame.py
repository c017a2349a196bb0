"""What stands around a prompt: BOS, or a chat template."""

import re
from dataclasses import dataclass
from datetime import datetime

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import Encoder, Tokens

PLACEHOLDER = "\ue000"  # private-use character that stands for the user's turn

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


def chat_frame(encoder: Encoder, cue: str) -> Frame:
    """One user turn holds the examples and the query; the assistant's turn begins with the cue."""
    tokenizer = encoder.tokenizer
    if not tokenizer.chat_template:
        raise UserError("chat=true needs a chat template, and this model has none. Use an instruct model.")
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": PLACEHOLDER}],
        add_generation_prompt=True,
        tokenize=False,
        chat_template=TODAY.sub(
            lambda call: repr(FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template()
        ),
    )
    before, after = text.split(PLACEHOLDER)
    head = tokenizer.encode(before.rstrip(" "), add_special_tokens=False)
    if head[: len(encoder.bos)] != encoder.bos:
        head = encoder.bos + head
    answer_start = cue.strip()
    gap = " " if answer_start and not after[-1:].isspace() else ""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    tail = tokenizer.encode(f"a{after}{gap}{answer_start}", add_special_tokens=False)[len(anchor) :]
    return Frame(Tokens.template(head), before[len(before.rstrip(" ")) :], False, "", Tokens.template(tail))
