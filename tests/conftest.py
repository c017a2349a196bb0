import gc
import io
import json
import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
from transformers import AutoTokenizer, LlamaTokenizer

from icl_lab.studies.resources import Resources
from tests.support import ROOT, Lab
from tests.tiny_models import tiny_model

HUB_TOKENIZERS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",  # byte-level BPE, with a chat template
    "gpt2": "distilbert/distilgpt2",  # byte-level BPE that merges newlines otherwise
}


def pytest_collection_finish():
    """Loading a model collects garbage, which need not search the libraries each time."""
    gc.freeze()
    gc.set_threshold(50_000)


def demo_rows(split):
    lines = (ROOT / "icl_lab/tasks/demo" / f"{split}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, worker_id):
    """One for all workers, since counting frequencies takes a while."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ICL_LAB_CACHE", str((base if worker_id == "master" else base.parent) / "cache"))
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(row["text"] for row in demo_rows("train") + demo_rows("test")))
    return path


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, corpus):
    """Gives the folder of a tiny random model that has the named tokenizer."""
    made = {}

    def train_sentencepiece(folder):
        """With Llama 2's settings: BPE, byte fallback, a dummy prefix and BOS. Needs no network."""
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            input=str(corpus),
            model_writer=proto,
            model_type="bpe",
            vocab_size=2000,
            byte_fallback=True,
            normalization_rule_name="identity",
            minloglevel=2,
        )
        (folder / "tokenizer.model").write_bytes(proto.getvalue())
        return LlamaTokenizer.from_pretrained(folder, add_bos_token=True)

    def get(kind, architecture="llama"):
        if architecture == "qwen2":  # transformers reads any tokenizer beside it as byte-level BPE
            kind = "gpt2"
        if (kind, architecture) not in made:
            folder = tmp_path_factory.mktemp(f"{architecture}-{kind}")
            if kind == "sentencepiece":
                tokenizer = train_sentencepiece(folder)
            else:
                tokenizer = AutoTokenizer.from_pretrained(HUB_TOKENIZERS[kind])
            tokenizer.save_pretrained(folder)
            tiny_model(architecture, len(tokenizer), max_positions=1024).save_pretrained(folder)
            made[kind, architecture] = folder
        return made[kind, architecture]

    return get


@pytest.fixture(scope="session")
def shared():
    return Resources()


@pytest.fixture
def lab(model_folder, corpus, tmp_path, shared):
    return Lab(model_folder("sentencepiece"), corpus, tmp_path / "out", shared)


@pytest.fixture(params=["sentencepiece", *HUB_TOKENIZERS])
def any_lab(request, model_folder, corpus, tmp_path, shared):
    """A lab for each kind of tokenizer."""
    return Lab(model_folder(request.param), corpus, tmp_path / "out", shared)


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    """The folder that steers tests.troubles."""
    folder = tmp_path / "trouble"
    folder.mkdir()
    monkeypatch.setenv("TROUBLE", str(folder))
    return folder


@pytest.fixture(scope="session")
def write_data():
    def write(data_dir, dataset, split, rows):
        (data_dir / dataset).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), data_dir / dataset / f"{split}.parquet")

    return write


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory, write_data):
    """The four benchmarks' columns and label codings, filled with the demo sentences."""
    shapes = {
        "sst2": lambda text, label, _: {"sentence": f"{text} ", "label": label},
        "amazon": lambda text, label, _: {"title": "A title", "content": text, "label": label},
        "hellaswag": lambda text, label, n: {
            "activity_label": "Reviewing",
            "ctx": text,
            "endings": ["they left early.", "the staff smiled.", "nothing worked.", f"it cost {n} coins."],
            "label": str(n % 4),
        },
        "winogrande": lambda text, label, _: {
            "sentence": f"{text[:-1]}, said the _ quietly.",
            "option1": "waiter",
            "option2": "guest",
            "answer": str(label + 1),
        },
    }
    folder = tmp_path_factory.mktemp("data")
    for dataset, shape in shapes.items():
        for source, split in (("train", "train"), ("test", "test" if dataset == "amazon" else "validation")):
            rows = [shape(row["text"], row["label"], n) for n, row in enumerate(demo_rows(source))]
            write_data(folder, dataset, split, rows)
    return folder
