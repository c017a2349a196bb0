import pytest
from transformers import AutoTokenizer

from icl_lab.prompts.encoding import Encoder
from icl_lab.prompts.turn_ends import TurnEnds

TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<|done|>\n{% endfor %}"


@pytest.fixture
def tokenizer(model_folder):
    return AutoTokenizer.from_pretrained(model_folder("sentencepiece"))


@pytest.mark.parametrize("known_as", ["end of text", "special token", "added token", "template's text"])
def test_an_answer_ends_at_the_mark_however_it_is_known(tokenizer, known_as):
    if known_as == "end of text":
        tokenizer.add_special_tokens({"eos_token": "<|done|>"})
    elif known_as == "special token":
        tokenizer.add_tokens(["<|done|>"], special_tokens=True)
    else:
        tokenizer.chat_template = TEMPLATE
    if known_as == "added token":
        tokenizer.add_tokens(["<|done|>"])
    ends, said = TurnEnds(Encoder(tokenizer)), "the food<|done|> was cold"
    tokens = tokenizer.encode(said, add_special_tokens=False)
    assert ends.answer_in_tokens(tokens) == ends.answer_in_text(said) == "the food"
    assert ends.is_over(tokens) and not ends.is_over(tokens[:1])


def test_tokens_that_stand_for_text_end_nothing(tokenizer):
    tokenizer.add_tokens(["<b>"])
    tokenizer.add_special_tokens({"pad_token": "!"})
    tokenizer.chat_template = "{{ raise_exception('no finished turns') }}"
    tokens = tokenizer.encode("good! <b> <unk> food", add_special_tokens=False)
    assert {tokenizer.pad_token_id, tokenizer.unk_token_id} < set(tokens)
    assert not TurnEnds(Encoder(tokenizer)).is_over(tokens)
