import copy

import pytest
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import INPUT, Encoder, Text, rewrite
from icl_lab.prompts.frame import chat_frame


def test_a_piece_has_the_tokens_it_has_in_running_text(any_lab):
    encoder = any_lab.encoder()
    pieces = [Text("Input: dull\nOutput:", opens=True), Text(" very negative"), Text("\n\nInput: café 😀")]
    joined = [token for piece in pieces for token in encoder.encode(piece).ids]
    assert joined == encoder.tokenizer.encode("".join(p.string for p in pieces), add_special_tokens=False)


def test_a_unigram_tokenizer_gains_no_space_token():
    encoder = Encoder(AutoTokenizer.from_pretrained("google-t5/t5-small"))
    whole = encoder.tokenizer.encode("Output: negative", add_special_tokens=False)
    assert [*encoder.encode(Text("Output:", opens=True)).ids, *encoder.answer("negative").ids] == whole
    assert encoder.bos == []  # it appends an end token, which a prompt must not have


def test_only_tokens_within_a_span_are_input(any_lab):
    encoder = any_lab.encoder()
    tokens = encoder.encode(Text("\n\nInput: naïve but good\nOutput:", ((9, 23),)))
    assert encoder.decode(tokens.ids[tokens.roles == INPUT].tolist()).strip() == "naïve but good"


def test_special_tokens_in_data_are_text(any_lab):
    encoder = any_lab.encoder()
    text = f" it ends {encoder.tokenizer.eos_token} here"
    ids = encoder.encode(Text(text)).ids.tolist()
    assert not encoder.reserved & set(ids) and encoder.decode(ids).strip() == text.strip()


def test_rewriting_moves_the_spans():
    text = rewrite(Text("A: xx yy B: zz.", ((3, 8), (12, 14))), [((6, 8), "longer"), ((12, 14), "z")])
    assert text.string == "A: xx longer B: z."
    assert [text.string[a:b] for a, b in text.inputs] == ["xx longer", "z"]
    assert [text.string[a:b] for a, b in text.ciphered] == ["longer", "z"]


@pytest.mark.parametrize("opening", ["{{ bos_token }}", ""])
@pytest.mark.parametrize("appends_eos", [False, True])
def test_a_chat_has_one_bos_whether_or_not_its_template_writes_it(lab, opening, appends_eos):
    tokenizer = copy.deepcopy(lab.encoder().tokenizer)
    if appends_eos:
        specials = [("<s>", tokenizer.bos_token_id), ("</s>", tokenizer.eos_token_id)]
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
            "<s> $A </s>", special_tokens=specials
        )
    tokenizer.chat_template = opening + "{{ strftime_now('%Y') }} [INST] {{ messages[0].content }} [/INST]"
    encoder = Encoder(tokenizer)
    frame = chat_frame(encoder, "\nOutput:")
    assert encoder.bos == [tokenizer.bos_token_id]
    assert frame.head.ids[0] == tokenizer.bos_token_id and tokenizer.bos_token_id not in frame.head.ids[1:]
    assert encoder.decode(frame.head.ids[1:].tolist()) + frame.lead == "2025 [INST] "
    assert encoder.decode(frame.tail.ids.tolist()).strip() == "[/INST] Output:"


def test_chat_needs_a_template(lab):
    with pytest.raises(UserError, match="instruct model"):
        lab.prompts("chat=true")


def test_a_text_or_choice_of_only_the_unknown_token_is_refused():
    encoder = Encoder(AutoTokenizer.from_pretrained("google-t5/t5-small"))

    def encode(string):
        return encoder.encode(Text(f"Input: {string}", ((7, 7 + len(string)),), opens=True))

    for unreadable in ("这本书很好", "很好, 谢谢!", "😀 😀"):
        with pytest.raises(UserError, match=f"only its unknown token for '{unreadable}'"):
            encode(unreadable)
    with pytest.raises(UserError, match="only its unknown token for '好评'"):
        encoder.answer("好评")
    assert encoder.tokenizer.unk_token_id in encode("a fine 猫").ids
