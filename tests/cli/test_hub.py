"""A hub that refuses, or is not there: a local server stands in for it."""

import errno
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, is_offline_mode
from transformers import LlamaModel

from icl_lab.checkpoints import find_checkpoint
from icl_lab.config import Source
from icl_lab.errors import UserError
from icl_lab.files import read_json
from icl_lab.tasks.sources import load_dataset
from tests.support import PRETEND_GPUS


@pytest.fixture
def refusing_hub(monkeypatch, tmp_path):
    """Call it to point later launches at a hub that refuses everything. It returns the requests made."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def switch():
            monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
            return requests

        yield switch
        server.shutdown()


@pytest.mark.slow
def test_gated_and_unknown_sources_are_named_with_the_fix(lab, refusing_hub):
    refusing_hub()
    models = f"model.id=someone/gated,someone/unknown,{lab.model}"
    code, output = lab.launch(models, "dataset=sst2", "dataset.source.path=someone/no-data")
    assert code == 2 and "Traceback" not in output and not lab.out.exists()
    assert "someone/gated is gated. Accept its licence" in output
    assert "Cannot fetch the model 'someone/unknown'" in output
    assert "the data set 'someone/no-data'" in output and "data_dir" in output


def test_after_prefetch_a_gpu_job_asks_the_hub_nothing(lab, refusing_hub, monkeypatch):
    cell = ("model.id=distilbert/distilgpt2", "limit=2", "model.dtype=float32")
    assert lab.run(*cell, "prefetch=true") == 0 and not lab.out.exists()
    requests = refusing_hub()
    monkeypatch.setenv("PYTHONPATH", str(PRETEND_GPUS), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    code, output = lab.launch(*cell, "device=cuda")
    assert code == 0, output
    assert requests == [] and "Counting frequencies" not in output and len(lab.rows()) == 2


def test_a_model_that_fetches_kernels_as_it_is_built_cannot(lab, monkeypatch):
    was_offline, build = [], LlamaModel.__init__
    monkeypatch.setattr(
        LlamaModel, "__init__", lambda *args: (was_offline.append(is_offline_mode()), build(*args))[1]
    )
    assert lab.run() == 0 and was_offline == [True, True] and not is_offline_mode()


@pytest.mark.parametrize("older_pin", [False, True])
def test_a_moved_cache_is_followed_at_the_pinned_commit(tmp_path, monkeypatch, older_pin):
    monkeypatch.setenv("ICL_LAB_CACHE", str(tmp_path / "own"))
    first = find_checkpoint("distilbert/distilgpt2", None)
    for path in (tmp_path / "own/models").glob("*.json") if older_pin else []:
        path.write_text(json.dumps({"folder": str(first.folder), "files": read_json(path)["files"]}))
    moved = tmp_path / "hub" / first.folder.relative_to(first.folder.parents[2])
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    asked = []

    def download(repo, revision, **_):
        asked.append(revision)
        return shutil.copytree(first.folder, moved, ignore=shutil.ignore_patterns("*.safetensors"))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for _ in range(2):
        found = find_checkpoint("distilbert/distilgpt2", None)
        assert (found.folder, found.revision, asked) == (moved, first.revision, [first.revision])


@pytest.mark.parametrize("variable", ["HF_HUB_CACHE", "ICL_LAB_CACHE"])
def test_a_cache_that_cannot_be_written_is_named_with_its_variable(tmp_path, monkeypatch, variable):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ICL_LAB_CACHE", str(tmp_path / "own"))
    monkeypatch.setenv(variable, folder := str(tmp_path / "file/cache"))
    if variable == "HF_HUB_CACHE":
        monkeypatch.setattr(constants, variable, folder)
    with pytest.raises(UserError, match=f"cache, {folder}: Not a directory. Set {variable} to"):
        find_checkpoint("distilbert/distilgpt2", None)


def test_a_full_disk_is_blamed_on_the_cache_that_holds_the_file(monkeypatch, tmp_path):
    def load(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(tmp_path / "hub/blob"))

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("datasets.load_dataset", load)
    with pytest.raises(UserError, match=r"^Cannot write to the model cache[^\n]*HF_HUB_CACHE[^\n]*$"):
        load_dataset(Source("someone/data"), "train")
