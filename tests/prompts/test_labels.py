import re

import numpy as np
import pytest


def shown_words(lab, prompt):
    return re.findall(r"Output: (\S+)", lab.encoder().decode(prompt.request.prompt.tolist()))


def agreement(lab, *overrides):
    """Per prompt, the share of demonstrations that show their true class under the prompt's own names."""
    pool, test = (getattr(lab.shared.task(lab.cell()), split) for split in ("pool", "test"))
    shares = []
    for prompt in lab.prompts("shots=20", *overrides):
        assert prompt.label == test[prompt.item_id].label
        truth = [prompt.choices[pool[demo].label] for demo in prompt.demo_ids]
        shares.append(np.mean([a == b for a, b in zip(shown_words(lab, prompt), truth, strict=True)]))
    return shares


@pytest.mark.parametrize(
    ("overrides", "share"),
    [
        (["labels=gold"], 1),
        (["labels=flipped"], 0),
        (["labels=flipped", "labels.rate=0.25"], 0.75),
        (["labels=abstract"], 1),
        (["labels=unrelated"], 1),
    ],
)
def test_demonstrations_show_the_labels_they_should(lab, overrides, share):
    assert set(agreement(lab, *overrides)) == {share}


def test_random_labels_say_nothing_of_the_truth(lab):
    assert np.mean(agreement(lab, "labels=random", "limit=60")) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("symbols", "pair"), [("numbers", "01"), ("letters", "AB"), ("symbols", "@#")])
def test_abstract_labels_are_mapped_afresh_for_each_item(any_lab, symbols, pair):
    prompts = any_lab.prompts("labels=abstract", f"labels.symbols={symbols}")
    assert {prompt.choices for prompt in prompts} == {tuple(pair), tuple(pair[::-1])}
    for prompt in prompts:
        for end, label in zip(prompt.demo_ends, prompt.demo_labels, strict=True):
            choice = prompt.request.choices[label]
            assert tuple(prompt.request.prompt[end - len(choice) : end]) == choice


def test_labels_leave_demonstrations_and_cipher_alone(lab):
    def inputs(labels):
        return [
            p.request.prompt[p.roles > 0].tolist()
            for p in lab.prompts("cipher=nonbijective", f"labels={labels}")
        ]

    assert (
        inputs("gold") == inputs("random") == inputs("abstract") == inputs("flipped") == inputs("unrelated")
    )


def test_a_label_that_begins_another_is_scored_with_its_end(any_lab):
    (prompt,) = any_lab.prompts(
        "dataset.templates.minimal.choices=[good,good enough]", "limit=1", "cipher=none"
    )
    short, long = prompt.request.choices
    assert long[: len(short)] != short
    for end, label in zip(prompt.demo_ends, prompt.demo_labels, strict=True):
        choice = prompt.request.choices[label]
        assert tuple(prompt.request.prompt[end + 1 - len(choice) : end + 1]) == choice
