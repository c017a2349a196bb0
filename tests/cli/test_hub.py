"""A hub that refuses, or is not there: a local server stands in for it."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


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


def test_gated_and_unknown_sources_are_named_with_the_fix(lab, refusing_hub):
    refusing_hub()
    models = f"model.id=someone/gated,someone/unknown,{lab.model}"
    code, output = lab.launch(models, "dataset=sst2", "dataset.source.path=someone/no-data")
    assert code == 2 and "Traceback" not in output and not lab.out.exists()
    assert "someone/gated is gated. Accept its licence" in output
    assert "Cannot fetch the model 'someone/unknown'" in output
    assert "the data set 'someone/no-data'" in output and "data_dir" in output


def test_after_prefetch_a_job_asks_the_hub_nothing(lab, refusing_hub):
    cell = ("model.id=distilbert/distilgpt2", "limit=2")
    assert lab.run(*cell, "prefetch=true") == 0 and not lab.out.exists()
    requests = refusing_hub()
    code, output = lab.launch(*cell)
    assert code == 0, output
    assert requests == [] and "Counting frequencies" not in output and len(lab.rows()) == 2
