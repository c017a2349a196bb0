"""A real llama-server on loopback, holding a Llama model's own float32 weights."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.request import urlopen

import gguf
from transformers import AutoModelForCausalLM, AutoTokenizer

EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")


def write_gguf(source: str | Path, path: Path) -> Path:
    """`source` is a Llama model with SmolLM2's tokenizer."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype="float32")
    config, file = model.config, gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokenizer = AutoTokenizer.from_pretrained(source)
    special = set(tokenizer.added_tokens_decoder)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    file.add_token_types([3 if token in special else 1 for token in range(config.vocab_size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_bos_token_id(config.bos_token_id)
    file.add_eos_token_id(config.eos_token_id)
    file.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, transformers the two halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        file.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weight.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return path


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LlamaServer:
    def __init__(self, file: Path, *options: str) -> None:
        """`options` come last, and so replace ours."""
        self.port, self.file, self.options = free_port(), file, options
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self) -> "LlamaServer":
        command = [os.environ["LLAMA_SERVER"], "--host", "127.0.0.1", "--port", str(self.port), *EXACT]
        command += ["-m", str(self.file), "--alias", "tiny", "-np", "2", "-t", "1", *self.options]
        with self.file.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 240
        while not self._is_up():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(
                    f"llama-server did not start: {self.file.with_suffix('.log').read_text()[-2000:]}"
                )
            time.sleep(0.2)
        return self

    def __exit__(self, *_: Any) -> None:
        self.process.kill()
        self.process.wait()

    def _is_up(self) -> bool:
        try:
            return urlopen(f"http://127.0.0.1:{self.port}/health", timeout=5).status == 200
        except (URLError, ConnectionError):
            return False
