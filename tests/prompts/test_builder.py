import re

import numpy as np
import pytest

from icl_lab.errors import UserError
from icl_lab.prompts.encoding import CIPHERED, TEMPLATE

CIPHERS = ("bijective", "nonbijective", "nonbijective_matched", "rekeyed")
SAMPLINGS = ("priority", "random", "fixed", "balanced")


def ids(prompts):
    return [prompt.request.prompt.tolist() for prompt in prompts]


def mapping(plain, ciphered):
    """The (plain, ciphered) token pairs of one prompt."""
    changed = ciphered.roles == CIPHERED
    return set(
        zip(plain.request.prompt[changed].tolist(), ciphered.request.prompt[changed].tolist(), strict=True)
    )


def is_one_to_one(pairs):
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


@pytest.mark.parametrize("shots", [0, 3])
@pytest.mark.parametrize(
    "dataset", ["sst2", "hellaswag", "winogrande", "hellaswag continuation", "winogrande continuation"]
)
def test_a_plain_prompt_is_what_the_tokenizer_makes_of_its_text(any_lab, data_dir, dataset, shots):
    name, template = [*dataset.split(), "minimal"][:2]
    overrides = (f"dataset={name}", f"dataset.template={template}", f"data_dir={data_dir}", f"shots={shots}")
    task, tokenizer = any_lab.shared.task(any_lab.cell(*overrides)), any_lab.encoder().tokenizer
    for prompt in any_lab.prompts("cipher=none", *overrides):
        demos, cue = [task.pool[demo] for demo in prompt.demo_ids], task.template.cue
        text = "".join(f"{demo.text}{cue} {demo.choices[demo.label]}\n\n" for demo in demos)
        text += task.test[prompt.item_id].text + cue
        assert len(demos) == shots and prompt.request.prompt.tolist() == tokenizer.encode(text)
        for choice, choice_ids in zip(prompt.choices, prompt.request.choices, strict=True):
            assert [*prompt.request.prompt, *choice_ids] == tokenizer.encode(f"{text} {choice}")


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_the_arms_are_paired(any_lab, sampling):
    plain, keyed, *others = (
        any_lab.prompts(f"cipher={c}", f"sampling={sampling}") for c in ("none", *CIPHERS)
    )
    for arm in (keyed, *others):
        for base, first, prompt in zip(plain, keyed, arm, strict=True):
            assert (prompt.item_id, prompt.demo_ids) == (base.item_id, base.demo_ids)
            assert prompt.request.choices == base.request.choices
            changed = prompt.request.prompt != base.request.prompt
            assert changed.any() and (changed == (prompt.roles == CIPHERED)).all()
            assert (changed == (first.roles == CIPHERED)).all()
            assert (base.roles[changed] != TEMPLATE).all()


def test_at_rate_zero_all_arms_are_identical(lab):
    assert all(
        ids(lab.prompts(f"cipher={c}", "shuffle=0")) == ids(lab.prompts("cipher=none", "shuffle=0"))
        for c in CIPHERS
    )


def test_the_template_and_the_blank_survive_a_full_cipher(any_lab, data_dir):
    example = r"Question: [^\n_]+ _ [^\n_]+\nOptions:\n\(1\) [^\n]+\n\(2\) [^\n]+\nAnswer:"
    for prompt in any_lab.prompts(
        "dataset=winogrande", f"data_dir={data_dir}", "shuffle=1", "cipher=nonbijective"
    ):
        text = any_lab.encoder().tokenizer.decode(prompt.request.prompt, skip_special_tokens=True)
        assert re.fullmatch(rf"({example} \([12]\)\n\n){{4}}{example}", text) and " said the _" not in text


@pytest.mark.parametrize(
    ("arm", "within_items", "across_items"),
    [
        (["cipher=bijective"], True, False),
        (["cipher=bijective", "cipher.key=per_seed"], True, True),
        (["cipher=bijective", "sampling=fixed"], True, True),
        (["cipher=nonbijective"], False, False),
        (["cipher=rekeyed"], False, False),
    ],
)
def test_where_one_key_holds(lab, arm, within_items, across_items):
    maps = list(map(mapping, lab.prompts(*arm, "cipher=none"), lab.prompts(*arm)))
    assert all(map(is_one_to_one, maps)) == within_items
    assert is_one_to_one(set().union(*maps)) == across_items


def test_rekeyed_differs_from_bijective_in_the_query_alone(lab):
    for keyed, rekeyed in zip(lab.prompts(), lab.prompts("cipher=rekeyed"), strict=True):
        in_query = np.arange(len(keyed.roles)) >= keyed.demo_ends[-1]
        assert (
            (keyed.request.prompt != rekeyed.request.prompt) == (in_query & (keyed.roles == CIPHERED))
        ).all()


def test_an_item_is_the_same_under_any_limit_and_another_under_another_seed(lab):
    few, many, reseeded = (
        lab.prompts("cipher=nonbijective", more) for more in ("limit=4", "limit=30", "seed=1")
    )
    assert all(prompt in ids(many) for prompt in ids(few))
    assert not any(prompt in ids(many) for prompt in ids(reseeded))
    assert [prompt.item_id for prompt in reseeded] == [prompt.item_id for prompt in lab.prompts()]


def test_unpaired_arms_draw_their_own_demonstrations(lab):
    first, second = (lab.prompts(f"cipher={cipher}", "paired=false") for cipher in CIPHERS[:2])
    assert all(a.demo_ids != b.demo_ids for a, b in zip(first, second, strict=True))


def test_a_long_prompt_is_refused_with_length_and_limit(lab):
    with pytest.raises(UserError, match=r"Item \d+ needs \d{4} tokens .* at most 1024.*overflow=drop"):
        lab.prompts("shots=60")
    with pytest.raises(UserError, match="longer context"):
        lab.prompts("model.max_length=8", "overflow=drop")


@pytest.mark.parametrize("unit", ["token", "word", "letter"])
def test_dropping_takes_whole_demonstrations_alike_in_every_arm(lab, unit):
    settings = ("shots=8", f"cipher.unit={unit}", "limit=5")
    whole = lab.prompts(*settings)
    arms = [
        lab.prompts(*settings, f"cipher={c}", "model.max_length=150", "overflow=drop")
        for c in ("none", *CIPHERS)
    ]
    for uncut, *cut in zip(whole, *arms, strict=True):
        assert 0 < cut[0].n_dropped < 8
        assert {prompt.demo_ids for prompt in cut} == {uncut.demo_ids[cut[0].n_dropped :]}
        assert all(len(p.roles) + max(map(len, p.request.choices)) <= 150 for p in cut)


def test_chat_wraps_the_examples_in_one_turn(lab, model_folder):
    lab.model = model_folder("smollm2")
    tokenizer = lab.encoder().tokenizer
    for raw, chat in zip(lab.prompts("cipher=none"), lab.prompts("cipher=none", "chat=true"), strict=True):
        turn = [{"role": "user", "content": tokenizer.decode(raw.request.prompt).removesuffix("\nOutput:")}]
        text = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False) + "Output:"
        assert chat.request.prompt.tolist() == tokenizer.encode(text, add_special_tokens=False)
