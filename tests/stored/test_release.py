"""What commit 27b15c6 named, built and stored holds from then on, unless a number is corrected."""

import json
import pkgutil
import shutil

import pandas as pd
import pytest

from icl_lab.cli.main import run
from icl_lab.studies import resources
from tests.stored.released import FINISHED, FOLDER, SWEEPS, names_and_digests, overrides

PINNED = json.loads((FOLDER / "cells.json").read_text())
CORRECTED = {  # the methods whose defaults have since changed, with their keys at the release
    "i2cl": "method.read_at=label method.warmup=0",
    "noise_vector": "method.warmup=0",
    "prompt_tuning": "method.epochs=20 method.batch_size=2 method.warmup=0",
}
PUBLIC = {
    "api": "Ciphered cipher_text load_results load_table run_cell",
    "errors": "UserError",
    "implicit": "ImplicitContext",
    "config": "Cell component_settings",
    "prompts.ciphers": "Cipher",
    "prompts.labels": "LabelMap",
    "prompts.lessons": "Lesson Lessons",
    "methods.method": "Fitted Fitting Method",
    "studies.study": "Study common_settings model_settings digest_of generated_items",
    "studies.resources": "Resources",
    "runs.work": "Chunk Row Work chunked",
    "analysis.study": "Analysis Missing Plot Section Sheet Table",
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_names_and_prompts_are_the_releases(sweep, shared):
    found, pinned = names_and_digests(sweep, shared), PINNED[sweep]
    corrected = {name for name in pinned if any(f"-{method}-" in name for method in CORRECTED)}
    assert len(found) == len(pinned) and not corrected & found.keys()
    assert {name: digest for name, digest in found.items() if name in pinned} == {
        name: digest for name, digest in pinned.items() if name not in corrected
    }


def test_the_old_settings_of_corrected_methods_give_the_old_runs(shared):
    (pinned,) = (PINNED[sweep] for sweep in SWEEPS if sweep.startswith("method="))
    found = {}
    for method, old in CORRECTED.items():
        found |= names_and_digests(f"method={method}{',quick/i2cl' * (method == 'i2cl')} {old}", shared)
    assert len(found) == 4 and found.items() <= pinned.items()


@pytest.mark.filterwarnings("error:Missing or left out")
def test_its_runs_are_skipped_and_give_its_tables(tmp_path, monkeypatch, capsys):
    out = shutil.copytree(FOLDER, tmp_path / "out", ignore=shutil.ignore_patterns("tables"))
    monkeypatch.delattr(resources, "load_model")
    for sweep in FINISHED:
        sweep += f" {CORRECTED['i2cl']}" * ("i2cl" in sweep)
        assert run(overrides(sweep, out)) == 0 and ": 0 to run" in capsys.readouterr().out
    assert run(["tables", str(out)]) == 0
    then = {path.name: pd.read_csv(path) for path in FOLDER.glob("tables/*.csv")}
    assert {path.name for path in out.glob("tables/*.csv")} >= then.keys() and len(then) > 10
    for name, table in then.items():
        pd.testing.assert_frame_equal(pd.read_csv(out / "tables" / name)[table.columns], table)


def test_its_trained_models_serve_a_new_evaluation(tmp_path, caplog):
    out = shutil.copytree(FOLDER, tmp_path / "out")
    caplog.set_level("INFO", "icl_lab")
    for sweep in FINISHED[-2:]:
        assert run(overrides(f"{sweep} limit=2", out)) == 0
    assert caplog.text.count("Using the model in") == len(list(out.glob("models/*"))) == 2


def test_the_public_names_are_there():
    for module, names in PUBLIC.items():
        for name in names.split():
            assert pkgutil.resolve_name(f"icl_lab.{module}:{name}")
