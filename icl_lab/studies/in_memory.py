"""Resources for a model that the caller has already loaded."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils.other import AuxiliaryTrainingWrapper
from transformers import PreTrainedModel

from icl_lab.architectures import require_causal, require_plain_adapter
from icl_lab.checkpoints import Checkpoint
from icl_lab.config import Cell
from icl_lab.errors import UserError
from icl_lab.prompts.encoding import Encoder
from icl_lab.studies.resources import Resources


class InMemory(Resources):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        adapters = getattr(model, "peft_config", {})
        for name, adapter in adapters.items():
            require_plain_adapter(f"'{name}'", adapter.to_dict())
        if isinstance(model, PeftModel):
            model = model.get_base_model()  # which holds the adapters' layers
        if not isinstance(model, PreTrainedModel) or not model.can_generate():
            raise UserError("Give a causal language model of transformers, or a PeftModel around one.")
        require_causal(model.name_or_path or "This", model.config)
        if _has_foreign_hooks(model):
            raise UserError(
                "The model has forward hooks, which its weights do not show, so its runs could pass for "
                "those of the plain model. Remove them, or write the change as a method."
            )
        self._loaded = model
        revision = _revision(model, tokenizer, adapters)
        self._checkpoint = Checkpoint(model.name_or_path or "in-memory", Path(), revision, False)
        vars(self._checkpoint).update(  # in place of reading files
            tokenizer=tokenizer,
            tokenizer_revision=revision,
            config=model.config,
            skeleton=model,
            has_adapter=bool(adapters),
        )

    def serving(self, cell: Cell) -> Cell:
        """The cell with this model, as and where it is. `model=overlap` borrows only its tokenizer."""
        if not self.backend(cell).computes:
            return cell
        for key in ("base", "tokenizer", "quantize"):
            if getattr(cell.model, key):
                raise UserError(
                    f"model.{key} says how to load a model, and this one is loaded. Leave it out."
                )
        dtype: Any = str(self._loaded.dtype).removeprefix("torch.")
        kernels = self._loaded.use_kernels and self._loaded.device.type != "cpu"
        model = replace(cell.model, id=self._checkpoint.name, dtype=dtype, gpus=1, kernels=kernels)
        return replace(cell, model=model, device="cuda" if self._loaded.device.type == "cuda" else "cpu")

    def checkpoint(self, cell: Cell) -> Checkpoint:
        return self._checkpoint

    def model(self, cell: Cell, device: str) -> Any:
        self.backend(cell).require_weights()
        return self._loaded


def _has_foreign_hooks(model: PreTrainedModel) -> bool:
    """transformers leaves some of its own, which only record."""
    hooks = (h for m in model.modules() for h in (*m._forward_hooks.values(), *m._forward_pre_hooks.values()))
    return any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks)


def _revision(model: PreTrainedModel, tokenizer: Any, adapters: dict[str, Any]) -> str:
    """Of every weight: the model may have been trained since it was loaded."""
    encoder = Encoder(tokenizer)
    described = [model.config.to_json_string(), encoder.fingerprint, encoder.bos, tokenizer.chat_template]
    described += [_adapter_state(model, adapters)] if adapters else []
    digest = hashlib.sha256(repr(described).encode())
    for name, weight in model.state_dict().items():
        if weight.is_meta:
            raise UserError(f"{name} is offloaded, so the model cannot be identified. Load it whole.")
        digest.update(weight.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def _adapter_state(model: PreTrainedModel, adapters: dict[str, Any]) -> str:
    """What the weights do not show: which adapters are on, and how strongly."""
    switches = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
    layers = (
        module for module in model.modules() if isinstance(module, BaseTunerLayer | AuxiliaryTrainingWrapper)
    )
    state = [[getattr(layer, switch, None) for switch in switches] for layer in layers]
    configs = {name: config.to_dict() for name, config in adapters.items()}
    return json.dumps(
        [configs, state], sort_keys=True, default=lambda v: sorted(v) if isinstance(v, set) else str(v)
    )
