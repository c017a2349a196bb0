import numpy as np
import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from transformers import AutoModelForCausalLM, AutoTokenizer

from icl_lab.api import cipher_text, load_results, load_table, run_cell
from icl_lab.cli.main import run
from icl_lab.errors import UserError

SWEEP = "cipher=bijective,nonbijective"


@pytest.fixture
def in_memory(lab):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(lab.model),
        AutoTokenizer.from_pretrained(lab.model),
    )
    overrides = [word for word in lab.overrides() if not word.startswith(("~", "model.id", "output_dir"))]
    return model, lambda *more: run_cell(model, tokenizer, *overrides, *more, output_dir=lab.out / "api")


def test_a_ciphered_text_is_the_query_of_a_run(lab):
    settings = ("frequencies=wordfreq", "shots=0", "seed=3", "shuffle=0.6")
    prompt, tokenizer = lab.prompts(*settings)[0], lab.encoder().tokenizer
    example = lab.shared.task(lab.cell()).test[prompt.item_id]
    ciphered = cipher_text(example.text.removeprefix("Input: "), tokenizer, shuffle=0.6, seed=3)
    assert ciphered.ids == prompt.request.prompt[prompt.roles > 0].tolist() != ciphered.plain_ids
    assert cipher_text("a fine film", tokenizer, "none").text == "a fine film"
    with pytest.raises(UserError, match="Did you mean 'bijective'"):
        cipher_text("text", tokenizer, "bijectiv")


def test_a_model_in_memory_gives_the_rows_and_table_of_the_command_line(lab, in_memory):
    rows = in_memory[1](SWEEP)
    lab.run(SWEEP), run(["tables", str(lab.out)])
    assert np.array_equal(np.stack(rows.logprobs), np.stack(load_results(lab.out).logprobs))
    assert len(rows) == 24 and set(rows["cipher.bands"]) == {10}
    pd.testing.assert_frame_equal(load_table(lab.out), pd.read_parquet(lab.out / "tables/gaps.parquet"))
    assert load_table(lab.out / "api").gap.tolist() == load_table(lab.out).gap.tolist()


def test_changing_one_weight_is_a_new_run(in_memory):
    model, launch = in_memory
    model.train()
    first = launch().run[0]
    assert launch().run[0] == first and model.training
    with torch.no_grad():
        model.model.norm.weight[3] += 1e-4
    model(torch.tensor([[1]]), output_hidden_states=True)
    assert launch().run[0] != first
    model.lm_head.register_forward_hook(lambda *_: None)
    with pytest.raises(UserError, match="forward hooks"):
        launch()


def test_the_callers_own_hydra_is_left_alone(in_memory, tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert len(in_memory[1]()) == 12 and compose("theirs").answer == 42


def test_what_is_missing_is_said(lab):
    lab.run()
    with pytest.warns(UserWarning, match="no finished run with cipher=nonbijective"):
        assert load_table(lab.out).empty
    with pytest.raises(UserError, match="no finished runs of study=lens"):
        load_results(lab.out, "lens")
    with pytest.raises(UserError, match="causal language model"):
        run_cell("gpt2", None)
