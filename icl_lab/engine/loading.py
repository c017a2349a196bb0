"""Load a causal language model, whole and on the devices asked for."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from icl_lab.caches import hub_closed
from icl_lab.engine.devices import tuning_for
from icl_lab.engine.spreading import spread_over
from icl_lab.errors import UserError, first_line, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# Leftovers that have no part in predicting a text's next token.
HARMLESS = re.compile(
    r"\.(masked_bias|causal_mask|inv_freq|position_ids)$|\.(attn|attention)\.bias$"  # constants, once saved
    r"|(^|\.)(v_head|value_head|multiple_choice_head|mtp)\."  # heads for other purposes
    r"|(^|\.)(vision_tower|vision_model|visual|multi_modal_projector|audio_tower)\."
)


def auto_dtype(device_type: str) -> str:
    """A CPU without bfloat16 instructions is many times slower in it."""
    return "bfloat16" if device_type == "cuda" else "float32"


def default_budget(device_type: str) -> int:
    """Tokens in a batch."""
    return tuning_for(device_type).budget


def hub_kernels() -> dict[str, str]:
    """The commit of each kernel that this process has loaded from the hub."""
    from kernels import get_loaded_kernels

    origins = (kernel.repo_info for kernel in get_loaded_kernels())
    return {origin.repo_id: str(origin.revision) for origin in origins if origin}


def load_model(
    source: str, revision: str | None, dtype: str, device: str, spread: int = False, kernels: bool = False
) -> PreTrainedModel:
    """Load from a hub id or a folder onto `device`, or `spread` over so many GPUs (True: all).

    A folder loads without the network, unless `kernels` asks for the hub's.
    """
    if dtype not in DTYPES:
        raise UserError(f"Unknown dtype '{dtype}'. {suggest(dtype, DTYPES)}")
    whole = None if spread else {"": _device(device)}
    try:
        with hub_closed() if Path(source).is_dir() and not kernels else nullcontext():
            config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
            # Fused attention has no soft cap.
            capped = getattr(config.get_text_config(), "attn_logit_softcapping", None) is not None
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                source,
                revision=revision,
                dtype=DTYPES[dtype],
                device_map=whole or spread_over(config, spread),
                attn_implementation="eager" if capped else None,
                trust_remote_code=False,
                use_kernels=kernels,
                output_loading_info=True,
            )
    except UserError:
        raise
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The model '{source}' does not fit in GPU memory in {dtype}. "
            "Raise model.gpus, or use larger GPUs or a 16-bit dtype."
        ) from error
    except Exception as error:  # the hub, safetensors, pickle and transformers share no narrower class
        fix = (
            "Check the name and the connection. For a gated model, accept its licence and run "
            "`hf auth login`. If its files are damaged, delete them and download them again."
        )
        if kernels:
            fix = f"Hub kernels need a node with network: try model.kernels=false. {fix}"
        raise UserError(f"Cannot load the model '{source}': {first_line(error)}\n{fix}") from error

    model, report = loaded
    # transformers loads BERT and its kin as causal models, but their tokens would see the answer.
    if config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False):
        raise UserError(f"'{source}' is not a causal language model. Use one that predicts the next token.")
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The checkpoint '{source}' lacks {len(missing)} of the model's weights, such as {missing[0]}, "
            "and they would be random. Use a complete checkpoint of a causal language model."
        )
    if unused := sorted(key for key in report["unexpected_keys"] if not HARMLESS.search(key)):
        raise UserError(
            f"The checkpoint '{source}' has {len(unused)} weights that its architecture would ignore, such "
            f"as {unused[0]}. Check that config.json belongs to these weights, and merge an adapter before "
            "saving."
        )
    return model.eval()


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(f"Unknown device '{name}'. Use 'cpu', 'cuda' or one such as 'cuda:1'.") from error
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        raise UserError(f"There is no device '{name}': {gpus} GPUs are visible. Ask for GPUs or use 'cpu'.")
    return device
