import pytest
import torch
from transformers import AutoConfig

from icl_lab.engine.memory import Accumulator
from icl_lab.engine.padded import choice_logprobs, lay_out
from icl_lab.engine.precision import exact_float32, gpu_dtype
from tests.engine.cases import mixed_requests, score_all
from tests.tiny_models import tiny_model

backends = torch.backends
OPERATIONS = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
OLDER_SWITCHES = (
    torch.get_float32_matmul_precision,
    lambda: backends.cuda.matmul.allow_tf32,
    lambda: backends.cudnn.allow_tf32,
)
EXACT = ["ieee"] * 4 + ["highest", False, False]
CHOICES = {
    "none": lambda: None,
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "no cudnn": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "one operation": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "everything": lambda: setattr(backends, "fp32_precision", "tf32"),
}


def switches():
    """All that a caller can read of PyTorch's settings."""
    found = [operation.fp32_precision for operation in OPERATIONS]
    for read in OLDER_SWITCHES:
        try:
            found.append(read())
        except RuntimeError:
            found.append("unreadable")
    return found


@pytest.fixture(autouse=True)
def default_switches():
    yield
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = True
    for part in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
        part.fp32_precision = "none"


@pytest.mark.parametrize(
    ("billions", "stated", "expected"),
    [
        (0.16, {"torch_dtype": "float16"}, "float32"),
        (1.7, {"dtype": "bfloat16"}, "float32"),
        (7, {"torch_dtype": "float16"}, "float16"),
        (7, {"dtype": "bfloat16"}, "bfloat16"),
        (7, {"dtype": "float32"}, "float32"),
        (7, {}, "float32"),
        (1, {"dtype": "float16", "quantization_config": {"quant_method": "awq"}}, "float16"),
    ],
)
def test_a_gpu_takes_float32_or_the_checkpoints_own_type(billions, stated, expected):
    assert gpu_dtype(AutoConfig.for_model("llama", **stated), int(billions * 1e9)) == expected


def test_a_multimodal_checkpoint_may_state_the_type_of_its_language_model_alone():
    assert gpu_dtype(AutoConfig.for_model("llava", text_config={"dtype": "float16"}), 7 * 10**9) == "float16"


@pytest.mark.parametrize("choice", CHOICES)
def test_tf32_is_off_inside_and_the_callers_choice_is_back_even_after_an_error(choice):
    CHOICES[choice]()
    before = switches()
    with pytest.raises(ZeroDivisionError), exact_float32():
        assert switches() == EXACT
        raise ZeroDivisionError
    assert switches() == before


def test_the_callers_general_switch_still_works_afterwards():
    backends.fp32_precision = "tf32"
    with exact_float32():
        pass
    backends.fp32_precision = "ieee"
    assert [operation.fp32_precision for operation in OPERATIONS] == ["ieee"] * 4


def test_scoring_and_both_passes_of_training_run_without_tf32():
    torch.set_float32_matmul_precision("high")
    before, seen = switches(), []
    model, requests = tiny_model("llama"), mixed_requests()[:1]
    weight = model.model.norm.weight
    model.model.norm.register_forward_hook(lambda *_: seen.append(switches()))
    weight.register_hook(lambda _: seen.append(switches()))

    def loss(_=None):
        return choice_logprobs(model, lay_out(requests))[0].sum()

    score_all(model, requests, 1000)
    loss()
    Accumulator([weight], 1, [], "").backward(loss, 1)
    assert seen == [EXACT] * 4 and switches() == before
