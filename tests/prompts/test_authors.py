"""The prompts and the parsing of the cipher paper's own code."""

import numpy as np
import pandas as pd
import pytest

from icl_lab.errors import UserError
from icl_lab.methods.answers import find_substring

AUTHORS = ("dataset.template=authors", "scoring=generate", "cipher=none", "shots=1", "limit=1")


def prompt_and_rows(lab, data_dir, dataset):
    words = (*AUTHORS, f"dataset={dataset}", f"data_dir={data_dir}")
    (prompt,), task = lab.prompts(*words), lab.shared.task(lab.cell(*words))
    demo, query = (
        next(example for example in examples if example.id == wanted)
        for examples, wanted in ((task.pool, prompt.demo_ids[0]), (task.test, prompt.item_id))
    )
    fields = [[example.text[start:end].strip() for start, end in example.spans] for example in (demo, query)]
    text = lab.encoder().decode(prompt.request.prompt.tolist()).removeprefix("<s>").lstrip()
    return text, *fields, demo.choices[demo.label]


def test_a_sentiment_query_ends_with_its_input_line(lab, data_dir):
    text, (demo,), (query,), label = prompt_and_rows(lab, data_dir, "sst2")
    assert text == f"Input: {demo}\nOutput: {label}\nInput: {query}\n"


def test_winograndes_options_stand_on_one_line_and_are_not_searched(lab, data_dir):
    text, demo, query, label = prompt_and_rows(lab, data_dir, "winogrande")
    assert f"\nOptions:\n(1) {demo[-2]}, (2) {demo[-1]}\nAnswer: {label}\n\nQuestion: " in text
    assert text.endswith(f"\nOptions:(1) {query[-2]}, (2) {query[-1]}\n")
    cell = lab.cell(*AUTHORS, "dataset=winogrande", f"data_dir={data_dir}")
    pool = lab.shared.pool(cell)
    searched = lab.encoder().decode(pool.searched(example := pool.task.test[0]).tolist())
    assert searched.strip() == example.text.partition("\nOptions")[0].removeprefix("Question: ")


def test_a_query_without_a_cue_cannot_be_scored(lab, data_dir):
    with pytest.raises(UserError, match="scoring=generate"):
        lab.run(*AUTHORS, "dataset=sst2", f"data_dir={data_dir}", "scoring=logprob")


def test_a_query_without_a_cue_has_no_label_scores(lab, data_dir):
    assert lab.run(*AUTHORS, "dataset=sst2", f"data_dir={data_dir}") == 0
    (rows,) = map(pd.read_parquet, lab.out.glob("runs/*/*.parquet"))
    assert np.isnan(rows["logprobs"][0]).tolist() == [True, True]


@pytest.mark.parametrize("names", ["[put,get]", "[kind,unkind]"])
def test_a_label_inside_the_cue_or_another_label_is_refused(lab, names):
    with pytest.raises(UserError, match="parse=word"):
        lab.run("scoring=generate", "parse=substring", "labels=unrelated", f"labels.names={names}")


@pytest.mark.parametrize(
    ("text", "choices", "found"),
    [
        ("Output: nonnegative", ("negative", "positive"), 0),
        ("negative, not Positive", ("negative", "positive"), 1),
        ("Output: negative\nInput: positive", ("negative", "positive"), 0),
        ("Output: fine\nInput: positive", ("negative", "positive"), -1),
        ("Answer: 2", ("(1)", "(2)"), 1),
    ],
)
def test_substrings(text, choices, found):
    assert find_substring(text, choices) == found


@pytest.mark.slow
@pytest.mark.parametrize("singles", [False, True])
def test_a_space_and_one_character_is_ciphered_on_request(lab, singles):
    model = "model.id=distilbert/distilgpt2"
    cell = lab.cell(model, "frequencies=wordfreq", f"cipher.single_characters={singles}")
    frequency, surfaces = lab.shared.unit(cell).alphabet.frequency, lab.shared.encoder(cell).surfaces
    eligible = {surface for surface, count in zip(surfaces, frequency, strict=True) if count}
    assert {text in eligible for text in (" a", " I", " .", " ,")} == {singles}
    assert " the" in eligible and not eligible & {" (", " _", "a", ".", " "}
