import numpy as np
import pytest
import torch

from icl_lab.engine import lens
from icl_lab.engine.lens import layer_ranks
from icl_lab.errors import UserError
from tests.engine.cases import snapshot
from tests.tiny_models import ARCHITECTURES, RELATIVES, tiny_model

PROMPT = np.arange(40, 60, dtype=np.int32)
POSITIONS = [19, 0, 7]
TOKENS = np.random.default_rng(0).integers(0, 128, (3, 5))


def own_ranks(model):
    with torch.no_grad():
        logits = model(torch.tensor([PROMPT.tolist()]), use_cache=False).logits[0, POSITIONS]
    return np.take_along_axis(logits.argsort(descending=True).argsort().numpy(), TOKENS, axis=1)


@pytest.mark.parametrize("final_norm", [True, False])
@pytest.mark.parametrize("architecture", ARCHITECTURES + RELATIVES)
def test_each_layer_ranks_as_a_model_that_ends_there(architecture, final_norm, monkeypatch):
    monkeypatch.setattr(lens, "LOGIT_ROWS", 2)
    model = tiny_model(architecture)
    state = snapshot(model)
    ranks = layer_ranks(model, PROMPT, POSITIONS, TOKENS, final_norm)
    assert snapshot(model) == state
    assert ranks.shape == (2, 3, 5)

    base = model.base_model
    if not final_norm:
        (name,) = (name for name, _ in base.named_children() if "norm" in name or name == "ln_f")
        setattr(base, name, torch.nn.Identity())
    np.testing.assert_array_equal(ranks[1], own_ranks(model))
    del (base.h if hasattr(base, "h") else base.layers)[1]
    np.testing.assert_array_equal(ranks[0], own_ranks(model))


@pytest.mark.parametrize("architecture", ARCHITECTURES + RELATIVES)
def test_block_inputs_are_transformers_hidden_states_without_the_last(architecture):
    model = tiny_model(architecture)
    with torch.no_grad():
        states = model(torch.tensor([PROMPT.tolist()]), output_hidden_states=True).hidden_states[:-1]
        logits = model.get_output_embeddings()(torch.cat(states)[:, POSITIONS])
    expected = np.take_along_axis(logits.argsort(descending=True).argsort().numpy(), TOKENS[None], axis=2)
    ranks = layer_ranks(model, PROMPT, POSITIONS, TOKENS, final_norm=False, block_inputs=True)
    np.testing.assert_array_equal(ranks, expected)


def test_the_final_norm_changes_the_last_layers_ranks():
    model = tiny_model("llama")
    normed, raw = (layer_ranks(model, PROMPT, POSITIONS, TOKENS, norm)[-1] for norm in (True, False))
    assert (normed != raw).any()


def test_a_soft_cap_that_saturates_makes_no_ties():
    capped, free = (tiny_model("gemma2", final_logit_softcapping=cap) for cap in (0.1, None))
    np.testing.assert_array_equal(
        layer_ranks(capped, PROMPT, POSITIONS, TOKENS, final_norm=False),
        layer_ranks(free, PROMPT, POSITIONS, TOKENS, final_norm=False),
    )


def test_no_positions_give_no_ranks():
    assert layer_ranks(tiny_model("gpt2"), PROMPT, [], TOKENS[:0]).shape == (2, 0, 5)


def test_a_nan_does_not_pass_for_the_top_rank():
    model = tiny_model("llama")
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        layer_ranks(model, PROMPT, POSITIONS, TOKENS)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(UserError, match="BloomForCausalLM"):
        layer_ranks(tiny_model("bloom"), PROMPT, POSITIONS, TOKENS)
