"""From a hub id or folder to a pinned checkpoint on disk: revision, tokenizer and size, without weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors

from icl_lab.caches import hub_closed, model_cache, writing
from icl_lab.errors import UserError, first_line
from icl_lab.files import cache_dir, file_fingerprint, fingerprint, read_json, write_json

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
WEIGHT_FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))  # in order of preference
# transformers also reads these: an adapter beside the weights, which it applies, and further templates.
ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")
OTHER_FILES = (*ADAPTER, "additional_chat_templates/*.jinja")


@dataclass(frozen=True)
class Checkpoint:
    name: str  # the hub id, or the folder's absolute path
    folder: Path
    revision: str  # the hub commit, or a hash of the folder's content
    on_hub: bool

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        tokenizer = self._read("tokenizer", AutoTokenizer)
        # Given a config and no tokenizer files, transformers builds an empty tokenizer without a word.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise UserError(f"{self.name} has no tokenizer files. Save the tokenizer beside the weights.")
        return tokenizer

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return self._read("config", AutoConfig)

    @property
    def context_length(self) -> int | None:
        text_config = self.config.get_text_config()
        lengths = (getattr(text_config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
        return next((length for length in lengths if length), None)

    @property
    def parameters(self) -> int:
        return self._skeleton.num_parameters()

    @property
    def architecture(self) -> str:
        return type(self._skeleton).__name__

    @cached_property
    def _skeleton(self) -> Any:
        """The model without weights, which also shows that this is a causal language model."""
        import torch
        from transformers import AutoModelForCausalLM
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING

        config = self.config
        # transformers loads BERT and BART "for causal LM" too: one sees the answer, one lost its encoder.
        reads_both_ways = type(config) in MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder
        refusal = f"{self.name} is a {config.model_type} model. Set model.id to a causal language model."
        if reads_both_ways and not getattr(config, "is_decoder", False):
            raise UserError(refusal)
        try:
            with torch.device("meta"), hub_closed():
                return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        except ValueError as error:
            raise UserError(refusal) from error

    def has_weights(self) -> bool:
        for stem, suffix in WEIGHT_FORMATS:
            index = read_json(self.folder / f"{stem}.{suffix}.index.json")
            names = set(index["weight_map"].values()) if index else {f"{stem}.{suffix}"}
            if all((self.folder / name).is_file() for name in names):
                return True
        return False

    def fetch_weights(self) -> None:
        for stem, suffix in WEIGHT_FORMATS:
            if self.on_hub and not self.has_weights():
                _download(self.name, self.revision, [f"{stem}*.{suffix}"])
        if not self.has_weights():
            raise UserError(
                f"The weights of {self.name} are not in {self.folder}. For a hub model, run the same "
                "command with prefetch=true on a machine with network access."
            )

    def check_unchanged(self) -> None:
        """After loading: a trainer may have saved into the folder since the runs were named."""
        if not self.on_hub and _local(self.folder).revision != self.revision:
            raise UserError(
                f"The files in {self.folder} changed after this sweep began, so its runs would be named "
                "after other weights. Repeat the command, best on a copy that nothing writes to."
            )

    def _read(self, what: str, auto_class: Any) -> Any:
        try:
            return auto_class.from_pretrained(self.folder, trust_remote_code=False)
        except Exception as error:  # transformers and tokenizers raise many kinds, a bare Exception too
            raise UserError(
                f"Cannot read the {what} of {self.name}: {first_line(error)} "
                "Set model.id to a model that transformers loads without remote code."
            ) from error


def find_checkpoint(source: str, revision: str | None) -> Checkpoint:
    """A hub model keeps the revision it was first seen at, so that a sweep's arms stay comparable."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        return _local(folder.resolve())
    if source.startswith((".", "/", "~")):
        raise UserError(f"The model folder {source} does not exist. Check model.id.")
    if known := cached_checkpoint(source, revision):
        return known
    pin = read_json(_pin_file(source, revision))
    folder = _download(source, _commit(pin) if pin else revision, SMALL_FILES)
    names = [path.name for path in _files(folder, SMALL_FILES)]
    pin = {"commit": folder.name, "files": names, "folder": str(folder)}  # older releases read the folder
    for alias in (revision, folder.name):
        write_json(_pin_file(source, alias), pin)
    return Checkpoint(source, folder, revision=folder.name, on_hub=True)


def cached_checkpoint(repo: str, revision: str | None) -> Checkpoint | None:
    """A hub model at its pinned commit, if the hub's cache, wherever that is now, has its small files."""
    if not (pin := read_json(_pin_file(repo, revision))):
        return None
    paths = [
        huggingface_hub.try_to_load_from_cache(repo, name, revision=_commit(pin)) for name in pin["files"]
    ]
    if not paths or not all(isinstance(path, str) for path in paths):
        return None
    return Checkpoint(repo, Path(str(paths[0])).parent.resolve(), _commit(pin), on_hub=True)


def _commit(pin: dict[str, Any]) -> str:
    return pin.get("commit") or Path(pin["folder"]).name  # older pins name the commit's folder


def _pin_file(source: str, revision: str | None) -> Path:
    return cache_dir("models") / f"{fingerprint([source, revision])}.json"


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _named_weights(folder: Path) -> Iterator[Path]:
    """A config or an index can send transformers to files of any name."""
    for path in (folder / "config.json", *folder.glob("*.index.json")):
        if isinstance(found := read_json(path), dict):
            shards = found["weight_map"].values() if isinstance(found.get("weight_map"), dict) else ()
            names = [found.get("transformers_weights"), *shards]
            yield from (folder / name for name in names if isinstance(name, str) and not name.startswith("/"))


def _local(folder: Path) -> Checkpoint:
    weights = [f"{stem}*.{suffix}" for stem, suffix in WEIGHT_FORMATS]
    files = {*_files(folder, [*SMALL_FILES, *weights, *OTHER_FILES]), *_named_weights(folder)}
    content = {str(path.relative_to(folder)): file_fingerprint(path) for path in files if path.is_file()}
    return Checkpoint(str(folder), folder, revision=fingerprint(content), on_hub=False)


def _download(repo: str, revision: str | None, patterns: Sequence[str]) -> Path:
    try:
        with writing(model_cache()):
            folder = huggingface_hub.snapshot_download(
                repo, revision=revision, allow_patterns=list(patterns), ignore_patterns=["*/*"]
            )
        return Path(folder)
    except hub_errors.GatedRepoError as error:
        raise UserError(
            f"{repo} is gated. Accept its licence at https://huggingface.co/{repo}, then run `hf auth login`."
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise UserError(f"{repo} has no revision '{revision}'. Check model.revision.") from error
    except (OSError, hub_errors.HFValidationError) as error:
        raise UserError(
            f"Cannot fetch the model '{repo}' ({type(error).__name__}). Check model.id; if the model is "
            "gated or private, run `hf auth login`; if this machine has no network, run the same command "
            "with prefetch=true on one that has."
        ) from error
