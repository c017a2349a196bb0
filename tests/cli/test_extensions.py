import importlib
import sys

import pytest

from icl_lab.api import load_table
from icl_lab.errors import UserError

CIPHER = """
from dataclasses import dataclass
from icl_lab.prompts.ciphers import Cipher

@dataclass(frozen=True)
class Shifted(Cipher):
    name = "shifted"
    steps: int

    def demonstration(self, symbols, key, rng):
        return key.step(symbols, key.bands, self.steps)
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Writes a user's module, and gives the overrides that choose its cipher."""
    (tmp_path / "conf/cipher").mkdir(parents=True)
    (tmp_path / "conf/cipher/shifted.yaml").write_text("_target_: mine.Shifted\nsteps: 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    def write(code):
        (tmp_path / "mine.py").write_text(code)
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        return f"--config-dir={tmp_path / 'conf'}", "cipher=bijective,shifted"

    return write


def test_a_users_cipher_is_a_baseline_and_editing_it_a_new_one(lab, own):
    assert lab.run(*own(CIPHER)) == 0
    assert load_table(lab.out)[["baseline", "logprob_gap"]].values.tolist() == [["shifted", 0]]
    assert lab.run(*own(CIPHER.replace("self.steps)", "self.steps + 1)"))) == 0
    gaps = load_table(lab.out)
    assert gaps.baseline.str.startswith("shifted [code=").tolist() == [True, True]
    assert sorted(gaps.logprob_gap == 0) == [False, True]


def test_a_cipher_cannot_pass_for_a_built_in_one(lab, own):
    with pytest.raises(UserError, match="would pass for cipher=none"):
        lab.run(*own(CIPHER.replace('name = "shifted"', "")))


def test_nor_can_a_label_map(lab, own):
    own("from icl_lab.prompts.labels import LabelMap\nclass Mine(LabelMap): pass")
    with pytest.raises(UserError, match="would pass for labels=gold"):
        lab.run("labels._target_=mine.Mine")
