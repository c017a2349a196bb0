"""The space between a cue and its answer."""

# ruff: noqa: RUF001 (Chinese punctuation)

import pytest
from transformers import AutoModelForCausalLM

from icl_lab import implicit
from tests.support import Lab
from tests.tasks.own_files import delimited


@pytest.fixture
def own(tmp_path):
    def own(rows, header=("text", "label")):
        (tmp_path / "rows.csv").write_text(delimited(rows, header), encoding="utf-8")
        return "dataset=file", f"dataset.train={tmp_path}/rows.csv", "cipher=none", "shots=2"

    return own


def written(lab, prompt):
    """The prompt, and what each choice adds to its text."""
    ids = prompt.request.prompt.tolist()
    text = lab.encoder().decode(ids)
    return text, [lab.encoder().decode([*ids, *choice])[len(text) :] for choice in prompt.request.choices]


@pytest.mark.parametrize(
    ("cue", "shown", "gap"),
    [
        (r"\nAnswer:\n", "\nAnswer:\n", ""),
        (r"\n答案：", "\n答案：", ""),
        (r"\n答案:", "\n答案:", ""),
        (r"\nこたえは", "\nこたえは", ""),
        (r"\n答案: ", "\n答案: ", ""),
        (r"\nAnswer: ", "\nAnswer:", " "),
        (r"\n정답:", "\n정답:", " "),
    ],
)
def test_demonstrations_and_choices_follow_the_cue_alike(any_lab, own, cue, shown, gap):
    rows = [[f"text {n}", ["bad", "good"][n % 2]] for n in range(8)]
    prompt = any_lab.prompts(*own(rows), f"dataset.cue='{cue}'")[0]
    text, choices = written(any_lab, prompt)
    assert choices == [f"{gap}bad", f"{gap}good"] and text.endswith(shown)
    assert [part.split("\n")[0] for part in text.split(shown)[1:-1]] == [
        choices[label] for label in prompt.demo_labels
    ]


@pytest.mark.parametrize(("start", "gap"), [("今天的天气", ""), ("The weather is", " ")])
def test_a_continuation_follows_the_script_of_its_text(lab, own, start, gap):
    rows = [[f"{n} {start}", "很好", "很差", "ab"[n % 2]] for n in range(8)]
    overrides = (*own(rows, ["text", "a", "b", "label"]), "dataset.choice_columns=[a,b]")
    text, choices = written(lab, lab.prompts(*overrides, "dataset.template=continuation")[0])
    assert choices == [f"{gap}很好", f"{gap}很差"] and text.count(f"{start}{gap}很") == 2


def test_a_chat_keeps_the_line_break_that_ends_the_cue(model_folder, corpus, shared, tmp_path, own):
    lab = Lab(model_folder("smollm2"), corpus, tmp_path / "out", shared)
    rows = [[f"text {n}", ["bad", "good"][n % 2]] for n in range(8)]
    text, choices = written(lab, lab.prompts(*own(rows), r"dataset.cue='\nAnswer:\n'", "chat=true")[0])
    assert text.endswith("assistant\nAnswer:\n") and choices == ["bad", "good"]


@pytest.mark.parametrize(("prompt", "whole"), [("Mood:\n", "Mood:\ngood"), ("Mood: ", "Mood: good")])
def test_a_users_own_i2cl_prompt_is_followed_alike(lab, prompt, whole):
    model, encoder = AutoModelForCausalLM.from_pretrained(lab.model), lab.encoder()
    (lesson,) = implicit._lessons(model, encoder, [(prompt, "good")])
    scored = [*lesson.request.prompt, *lesson.request.choices[0]]
    assert scored == lesson.answered.tolist() == encoder.tokenizer.encode(whole)
