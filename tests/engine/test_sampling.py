import numpy as np
import pytest
import torch

from icl_lab.engine.sampling import sample_paths
from tests.tiny_models import ARCHITECTURES, tiny_model

SPELLINGS = [(5, 9), (5, 7, 9), (6, 9), (8, 7, 7, 9)]
PROMPTS = np.random.default_rng(0).integers(3, 12, (3, 11))


def plain(model, prompt, length, rng, temperature):
    """One path, with a whole forward pass for every token."""
    ids, values, invalid = prompt.tolist(), [], 0
    for _ in range(length):
        begun, valid = (), 1
        while begun not in SPELLINGS:
            with torch.no_grad():
                p = (model(torch.tensor([ids])).logits[0, -1].double() / temperature).softmax(0).numpy()
            allowed = sorted({s[len(begun)] for s in SPELLINGS if s[: len(begun)] == begun})
            ids.append(int(rng.choice(allowed, p=p[allowed] / p[allowed].sum())))
            begun, valid = (*begun, ids[-1]), valid * p[allowed].sum()
        values.append(SPELLINGS.index(begun))
        invalid += 1 - valid
    return values, invalid


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "bloom"])
def test_batched_cached_sampling_equals_the_plain_loop(architecture):
    model = tiny_model(architecture, vocab_size=12)
    model.generation_config.repetition_penalty, model.generation_config.eos_token_id = 5.0, 9
    paths = sample_paths(model, PROMPTS, SPELLINGS, 7, [np.random.default_rng(row) for row in range(3)], 1.5)
    for row, path in enumerate(paths):
        values, invalid = plain(model, PROMPTS[row], 7, np.random.default_rng(row), 1.5)
        assert path.values == values and path.invalid == pytest.approx(invalid, abs=1e-4)
    assert len({tuple(path.values) for path in paths}) == 3
