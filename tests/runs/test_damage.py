"""`status` notices a changed byte in a run's results."""

import shutil

import pyarrow.parquet as pq
import pytest

from icl_lab.api import load_results
from icl_lab.errors import UserError
from icl_lab.runs.status import survey
from tests.support import ROOT


def flips(folder, places):
    """Flip one bit of each of these bytes in turn, and yield the run's stage."""
    path = folder / "results.parquet"
    whole = path.read_bytes()
    assert survey([folder])[0].stage == "done"
    for at in range(len(whole))[places]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        yield survey([folder])[0].stage


def test_any_flipped_byte_fails_a_run_and_its_command_mends_it(lab):
    assert lab.run("model=overlap", "limit=2") == 0
    rows = lab.results()
    assert set(flips(lab.folders()[0], slice(None, None, 13))) == {"failed"}
    assert lab.run("model=overlap", "limit=2") == 0
    assert lab.statuses()[0].stage == "done" and lab.results() == rows


def test_a_run_without_a_checksum_is_done_only_while_its_rows_are_the_same(tmp_path):
    folder = shutil.copytree(min(ROOT.glob("tests/stored/27b15c6/runs/lens-*")), tmp_path / "run")
    rows, stages = pq.read_table(folder / "results.parquet"), []
    for stage in flips(folder, slice(None, None, 7)):
        assert stage == "failed" or pq.read_table(folder / "results.parquet") == rows
        stages.append(stage)
    assert "failed" in stages


def test_damaged_rows_are_never_loaded(lab):
    assert lab.run("model=overlap", "limit=2") == 0
    path = lab.folders()[0] / "results.parquet"
    column, content = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    content[column.dictionary_page_offset + column.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        load_results(lab.out)
