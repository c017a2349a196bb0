"""A model folder's runs are named after all that is loaded from it."""

import json
import shutil
from dataclasses import replace

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from icl_lab.checkpoints import find_checkpoint
from icl_lab.errors import UserError
from icl_lab.studies.resources import Resources
from tests.tiny_models import tiny_model


@pytest.fixture
def own(lab, tmp_path):
    return replace(lab, model=shutil.copytree(lab.model, tmp_path / "model"))


def test_a_retrained_adapter_beside_the_weights_gives_a_new_run(own, lab):
    for seed in (0, 1):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
            peft.get_peft_model(AutoModelForCausalLM.from_pretrained(lab.model), config).save_pretrained(
                own.model
            )
        assert own.run("limit=2") == 0
    first, second = (rows[0]["logprobs"] for rows in own.results().values())
    assert first != second


def test_shards_count_whatever_they_are_called(tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"a": "part-1.safetensors"}})
    )
    revisions = set()
    for content in (b"one", b"two"):
        (tmp_path / "part-1.safetensors").write_bytes(content)
        (tmp_path / "optimizer.pt").write_bytes(content)
        revisions.add(find_checkpoint(str(tmp_path), None).revision)
    (tmp_path / "optimizer.pt").unlink()
    assert len(revisions) == 2 and find_checkpoint(str(tmp_path), None).revision in revisions


def test_weights_replaced_after_planning_are_not_scored_under_the_old_name(own):
    resources, cell = Resources(), own.cell("model.dtype=float32")
    size = resources.checkpoint(cell).config.vocab_size
    tiny_model("llama", size, max_positions=1024).bfloat16().float().save_pretrained(own.model)
    with pytest.raises(UserError, match="changed after this sweep began"):
        resources.model(cell, "cpu")
