from functools import wraps

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers.models.llama import modeling_llama as llama

from icl_lab.engine import cpu, fused
from icl_lab.engine.batching import plan_batches
from icl_lab.engine.forward import Forward
from icl_lab.engine.scoring import score
from icl_lab.methods.injection import Placement, injected
from tests.engine.cases import distance, mixed_requests, plain_all, request, score_all
from tests.tiny_models import tiny_model

pytestmark = pytest.mark.skipif(not cpu.has_onednn(), reason="blocks are fused on x86 only")
REQUESTS = mixed_requests()
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4, "original_max_position_embeddings": 128}


@pytest.mark.parametrize("blas", [True, False])
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rms_norm_eps": 0.1}),
        ("llama", {"rope_parameters": YARN, "sliding_window": 4, "num_key_value_heads": 4}),
        ("mistral", {}),
        ("qwen2", {}),
    ],
)
def test_fused_blocks_equal_the_models_own(architecture, settings, blas, monkeypatch):
    model, passes, run = tiny_model(architecture, **settings), [], fused.hidden_states
    monkeypatch.setattr(cpu, "_blas_is_best", lambda: blas)
    monkeypatch.setattr(fused, "hidden_states", lambda *args: passes.append(1) or run(*args))
    found = score_all(model, REQUESTS, 100)
    assert passes and distance(found, plain_all(model, REQUESTS)) < 1e-4


@pytest.mark.parametrize(
    "change",
    [
        lambda model: inject_adapter_in_model(LoraConfig(init_lora_weights=False), model),
        lambda model: setattr(model.model.layers[1].mlp, "act_fn", torch.nn.Tanh()),
        lambda model: setattr(model.model.layers[0], "input_layernorm", torch.nn.LayerNorm(32)),
        lambda model: setattr(model.model.layers[0].mlp, "forward", lambda x: x),
        lambda model: setattr(model.model.layers[0], "mlp", torch.nn.Linear(32, 32)),
    ],
)
def test_a_changed_block_runs_its_own_code(change):
    model = tiny_model("llama")
    before = score_all(model, REQUESTS, 100)
    change(model)
    after = score_all(model, REQUESTS, 100)
    assert distance(after, plain_all(model, REQUESTS)) < 1e-4 < distance(after, before)


@pytest.mark.parametrize(
    ("owner", "name", "patched"),
    [
        (llama.LlamaMLP, "forward", lambda _, x: x),
        (llama, "apply_rotary_pos_emb", lambda query, key, *_: (query, key)),
        (llama, "rotate_half", lambda x: x),
    ],
)
def test_a_patch_of_transformers_acts_on_the_scores(owner, name, patched, monkeypatch):
    model = tiny_model("llama")
    before = score_all(model, REQUESTS, 100)
    monkeypatch.setattr(owner, name, wraps(getattr(owner, name))(patched))
    after = score_all(model, REQUESTS, 100)
    assert distance(after, plain_all(model, REQUESTS)) < 1e-4 < distance(after, before)


def test_a_hook_sees_the_last_attention_whole():
    model, outputs = tiny_model("llama"), []
    model.model.layers[-1].self_attn.register_forward_hook(lambda _, __, output: outputs.append(output[0]))
    score_all(model, [request(list(range(100)) * 4, [4])], 1000)
    assert outputs[0].any(dim=-1).all()


def test_a_hook_may_come_between_two_batches_of_one_prefix():
    model, found = tiny_model("llama"), {}
    for at, (batch, scores) in enumerate(score(model, REQUESTS, plan_batches(REQUESTS, 1))):
        found.update(zip(batch.items, scores, strict=True))
        if at % 2 == 0:
            hook = model.model.norm.register_forward_hook(lambda *_: None)
        else:
            hook.remove()
    assert distance([found[item] for item in sorted(found)], plain_all(model, REQUESTS)) < 1e-4


@pytest.mark.parametrize("modules", ["both", "attention", "mlp", "block"])
def test_a_steered_model_stays_fused(modules):
    model, placement = tiny_model("llama"), Placement(modules=modules)
    sites = len(placement.sites(model))
    vector = torch.randn(sites, 32, generator=torch.Generator().manual_seed(0))
    steered = injected(model, vector, torch.tensor([[0.3, 0.8]] * sites), placement=placement)
    found = score_all(steered, REQUESTS, 100)
    assert distance(found, plain_all(steered, REQUESTS)) < 1e-4 < distance(found, plain_all(model, REQUESTS))
    assert Forward(steered).is_fused()
    assert not Forward(injected(model, vector, vector[:, :2], noise=0.1, placement=placement)).is_fused()
