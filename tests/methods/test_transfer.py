"""What names a run of i2cl_transfer."""

import json
import shutil

import pytest

from icl_lab.errors import UserError

QUICK = ("cipher=none", "method.epochs=1", "limit=2", "shots=6")


def test_only_the_runs_that_it_reads_name_it(lab):
    cell = lab.cell(*QUICK, "method=i2cl_transfer")

    def sources():
        return cell.method.build().settings_on("demo", lab.shared.checkpoint(cell))["method.sources"]

    assert lab.run(*QUICK, "method=i2cl", "dataset=demo") == 0
    (same_task,) = lab.folders()
    with pytest.raises(UserError, match="has no task but demo"):
        sources()
    assert lab.run(*QUICK, "method=i2cl", "dataset=strings") == 0
    before = sources()
    shutil.rmtree(same_task)
    assert sources() == before

    copy = shutil.copytree(lab.model, lab.out / "copy")  # another revision of the same weights
    (copy / "config.json").write_text((copy / "config.json").read_text() + "\n")
    assert lab.run(*QUICK, "method=i2cl", "dataset=strings", "seed=1", f"model.id='{copy}'") == 0
    assert sources() != before


def test_a_later_run_of_the_same_task_does_not_repeat_it(lab):
    for method, dataset in [("i2cl", "strings"), ("i2cl_transfer", "demo"), ("i2cl", "demo")]:
        assert lab.run(*QUICK, f"method={method}", f"dataset={dataset}") == 0
    assert lab.run(*QUICK, "method=i2cl_transfer") == 0 and len(lab.folders()) == 3


def test_the_fits_of_an_earlier_version_are_no_sources(lab):
    assert lab.run(*QUICK, "method=i2cl", "dataset=strings") == 0
    path = lab.folders()[0] / "provenance.json"
    provenance = json.loads(path.read_text())
    del provenance["settings"]["version"]
    path.write_text(json.dumps(provenance))
    with pytest.raises(UserError, match="from this version"):
        lab.run(*QUICK, "method=i2cl_transfer")
