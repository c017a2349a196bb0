"""Load a causal language model, whole and on the devices asked for."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from icl_lab.engine.devices import tuning_for
from icl_lab.errors import UserError, first_line, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def auto_dtype(device_type: str) -> str:
    """A CPU without bfloat16 instructions is many times slower in it."""
    return "bfloat16" if device_type == "cuda" else "float32"


def default_budget(device_type: str) -> int:
    """Tokens in a batch."""
    return tuning_for(device_type).budget


def load_model(
    source: str, revision: str | None, dtype: str, device: str, spread: bool = False
) -> PreTrainedModel:
    """Load from a hub id or a folder onto `device`, or with `spread` over all visible GPUs."""
    if dtype not in DTYPES:
        raise UserError(f"Unknown dtype '{dtype}'. {suggest(dtype, DTYPES)}")
    device_map = _device_map(device, spread)
    try:
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        # Fused attention has no soft cap.
        capped = getattr(config.get_text_config(), "attn_logit_softcapping", None) is not None
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source,
            revision=revision,
            dtype=DTYPES[dtype],
            device_map=device_map,
            attn_implementation="eager" if capped else None,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except torch.OutOfMemoryError as error:
        raise UserError(_too_large(source, dtype)) from error
    except Exception as error:  # the hub, safetensors, pickle and transformers share no narrower class
        raise UserError(
            f"Cannot load the model '{source}': {first_line(error)}\n"
            "Check the name and the connection. For a gated model, accept its licence and run "
            "`hf auth login`. If its files are damaged, delete them and download them again."
        ) from error

    model, report = loaded
    # transformers loads BERT and its kin as causal models, but their tokens would see the answer.
    if config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False):
        raise UserError(f"'{source}' is not a causal language model. Use one that predicts the next token.")
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The checkpoint '{source}' lacks {len(missing)} of the model's weights, such as {missing[0]}, "
            "and they would be random. Use a complete checkpoint of a causal language model."
        )
    if spread and any(weight.device.type != "cuda" for weight in model.parameters()):
        raise UserError(_too_large(source, dtype))
    return model.eval()


def _device_map(device: str, spread: bool) -> str | dict[str, torch.device]:
    gpus = torch.cuda.device_count()
    if spread:
        if not gpus:
            raise UserError(
                "Cannot spread the model over GPUs: none is visible. Ask for GPUs or use the CPU."
            )
        return "auto"
    try:
        target = torch.device(device)
    except RuntimeError as error:
        raise UserError(f"Unknown device '{device}'. Use 'cpu', 'cuda' or one such as 'cuda:1'.") from error
    if target.type == "cuda" and (target.index or 0) >= gpus:
        raise UserError(f"There is no device '{device}': {gpus} GPUs are visible. Ask for GPUs or use 'cpu'.")
    return {"": target}


def _too_large(source: str, dtype: str) -> str:
    return (
        f"The model '{source}' does not fit in GPU memory in {dtype}. "
        "Spread it over more GPUs, or use larger ones or a 16-bit dtype."
    )
