"""What a model's files or the caller's settings get wrong must not reach the rows."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from icl_lab.errors import UserError
from icl_lab.implicit import ImplicitContext
from tests.support import run_generated
from tests.tiny_models import tiny_model


def reciting(architecture, size, said):
    """A model that says these tokens in turn after any other, and then starts again."""
    model = tiny_model(architecture, size, 1024, tie_word_embeddings=False, num_hidden_layers=1)
    embedding, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(1 if weight.ndim == 1 and name.endswith("weight") else 0)
        embedding[:, 0] = 1
        for step, token in enumerate(said):
            head[token, step] = 1
            embedding[token] = torch.eye(embedding.shape[1])[(step + 1) % len(said)]
    return model


@pytest.mark.parametrize("architecture", ["llama", "bloom"])  # the fast path, and the safe one
def test_a_free_answer_ends_at_a_token_that_the_generation_config_lacks(lab, tmp_path, architecture):
    lab = replace(lab, model=shutil.copytree(lab.model, tmp_path / "model"))
    tokenizer = AutoTokenizer.from_pretrained(lab.model)
    tokenizer.add_tokens(["<|im_end|>"], special_tokens=True)
    tokenizer.save_pretrained(lab.model)
    said = tokenizer.encode("food<|im_end|>", add_special_tokens=False)
    reciting(architecture, len(tokenizer), said).save_pretrained(lab.model)
    assert lab.run("dataset=arithmetic", "limit=2", "cipher=none") == 0
    assert [row["generated"] for row in lab.rows()] == ["food", "food"]


def test_implicit_context_refuses_a_model_that_reads_both_ways(lab):
    tokenizer = lab.encoder().tokenizer
    model = tiny_model("llama", len(tokenizer), is_causal=False)
    with pytest.raises(UserError, match="is_causal=False"):
        ImplicitContext.calibrate(model, tokenizer, [("The food was", "good")], epochs=1)


def test_an_lstm_is_trained_and_tested_without_cudnns_tf32(tmp_path):
    seen = set()

    def note(*_):
        seen.add(torch.backends.cudnn.rnn.fp32_precision)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        assert run_generated(tmp_path, "study=ginc", "study.model=lstm") == 0
    assert seen == {"ieee"} and torch.backends.cudnn.rnn.fp32_precision == "tf32"
