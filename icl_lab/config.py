"""One cell's configuration, as frozen dataclasses. Defaults and what each key means are in conf/."""

import json
import os
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, field, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic.dataclasses import dataclass

from icl_lab.declarations import Declared, Neutral
from icl_lab.declarations import component_settings as component_settings  # public under this name too
from icl_lab.errors import UserError, first_line

T = TypeVar("T")

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # wheel or checkout

SERVED = "served"
WITHOUT_WEIGHTS = (
    SERVED,
    "overlap",
    *(f"context-{kind}" for kind in ("unigram", "bigram", "cache", "skipgram", "trigger")),
)

ONE_SHARED_SET = ("fixed", "balanced")  # the samplings that give all items the same demonstrations

STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Whole = Annotated[int, Field(gt=-(2**63), lt=2**63, strict=True)]  # as parquet stores it
Count = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Whole, Field(ge=1)]
UserPath = Annotated[Path, BeforeValidator(lambda value: _path(value))]
InModel = Annotated[T, Declared(through="model")]
IF_LOADED = Declared(when=lambda cell: cell.model.has_weights, was=False)
IF_FREE = Declared(when=lambda cell: cell.dataset.answer_column)
Columns = Annotated[tuple[str, ...], BeforeValidator(lambda value: _listed(value)), Field(min_length=1)]
InData = Annotated[T, Declared(through="dataset.fingerprint")]
InFormat = Annotated[T, Declared(through="dataset.format")]
Label = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)
]


def _path(value: Any) -> Path:
    if not isinstance(value, str | Path | int | float) or isinstance(value, bool) or value == "":
        raise ValueError("it should be a path")
    path = Path(os.path.expanduser(str(value))).absolute()  # noqa: PTH111 (pathlib's raises for ~nobody)
    if (
        max(len(os.fsencode(part)) for part in path.parts) > 255
        or len(bytes(path)) > 3800
        or "\0" in str(path)
    ):
        raise ValueError("it should be a path that the file system takes, with no name over 255 bytes")
    return path


def _server_url(url: str) -> str:
    parts = urlsplit(url := url.rstrip("/"))
    if "@" in url or parts.query:  # not a ValueError, which would print the address
        raise UserError("model.url is stored with the runs, so it may hold no secret. Use ICL_LAB_API_KEY.")
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.endswith("/v1"):
        raise ValueError("it should look like http://localhost:8000/v1")
    return url


def _as_json(value: Any) -> Any:
    """A setting is flat."""
    value = json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    if not isinstance(value, dict | None):
        raise ValueError("it should name its arguments, as in chat_args.enable_thinking=false")
    return json.dumps(value, sort_keys=True) if value else None


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


_adapter: Any = cache(TypeAdapter)  # slow to make


def parse(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a config dataclass from plain values, or say which keys are wrong."""
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as error:
        raise UserError("\n".join(_explain(fault, prefix) for fault in error.errors())) from None


def _explain(fault: Mapping[str, Any], prefix: str) -> str:
    key = prefix + ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "unexpected_keyword_argument":
        return f"'{key}' is not a config key. `--help` lists the keys."
    if fault["type"] == "missing":
        return f"'{key}' is not set. Give it a value."
    why = fault["msg"].replace("Input should", "it should").removeprefix("Value error, ")
    return f"{key}={'null' if fault['input'] is None else fault['input']!s:.80} is not allowed: {why}."


@dataclass(frozen=True, config=STRICT)
class Component:
    """A class that a config group names by `_target_`, with its arguments."""

    group: str
    target: str
    params: dict[str, Any]

    def build(self) -> Any:
        try:
            kind = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"{self.group}._target_={self.target} cannot be imported ({first_line(error)}). "
                "Check the name, and that its module is on PYTHONPATH."
            ) from error
        if not (isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, BaseModel))):
            raise UserError(
                f"{self.group}._target_={self.target} must name a dataclass. See docs/extending.md."
            )
        return parse(kind, self.params, f"{self.group}.")


@dataclass(frozen=True, config=STRICT)
class ModelConfig:
    id: InModel[str]
    revision: InModel[str | None]
    dtype: InModel[Literal["auto", "float32", "bfloat16", "float16"]]
    gpus: Neutral[Count]
    max_length: Annotated[Positive | None, Declared(when=lambda cell: cell.overflow == "drop", was=None)]
    tokenizer: InModel[str | None] = None
    kernels: Annotated[bool, IF_LOADED] = False
    base: InModel[str | None] = None
    quantize: Annotated[Literal["nf4", "int8"] | None, replace(IF_LOADED, was=None)] = None
    trust_remote_code: Annotated[bool, IF_LOADED] = False
    url: Neutral[Annotated[str, AfterValidator(_server_url)] | None] = None
    name: InModel[str | None] = None
    concurrency: Neutral[Annotated[Positive, Field(le=256)]] = 8
    timeout: Neutral[Annotated[float, Field(gt=0, le=86_400)]] = 300
    retries: Neutral[Annotated[Count, Field(le=100)]] = 6

    @property
    def has_weights(self) -> bool:
        return self.id not in WITHOUT_WEIGHTS


@dataclass(frozen=True, config=STRICT)
class Source:
    """The arguments of `datasets.load_dataset`."""

    path: str
    name: str | None = None
    revision: str | None = None


@dataclass(frozen=True, config=STRICT)
class Template:
    input: str  # {column} and {column[0]} are filled from the row, and only they are ciphered
    cue: str  # stands between the input and its answer
    choices: tuple[str, ...] = ()  # each follows the cue, after a space where the cue takes one
    separator: str = "\n\n"  # between examples
    query_input: str | None = None  # these two, if a test item is written otherwise than a demonstration
    query_cue: str | None = None
    searched_fields: Positive | None = None  # priority sampling looks only at so many, from the first

    @property
    def last_cue(self) -> str:
        return self.cue if self.query_cue is None else self.query_cue

    @property
    def stops_short(self) -> bool:
        """Whether the query ends elsewhere than where an answer belongs."""
        return self.last_cue != self.cue

    @property
    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, config=STRICT)
class DatasetConfig:
    name: Annotated[str, Declared(through="dataset")]
    source: InData[Source | None]  # None: the data ships in the package
    train_split: InData[str]
    test_split: InData[str]
    label_column: InData[str]
    label_values: InData[tuple[str, ...]]  # the label column's values, in the order of the choices
    skip_labels: InData[tuple[str, ...]]  # rows with these values are left out
    carve_test: InData[Positive | None]  # for a hub data set with one split: rows set aside as the test split
    holdout: Annotated[
        Positive | None, Declared(was=None)
    ]  # test on so many pool rows in place of the test split
    per_class: Annotated[Positive, Declared(through="shots")]
    blank_column: InFormat[str | None]
    pool_limit: InData[Positive | None]
    template: str
    templates: InFormat[dict[str, Template]]
    shuffle: Annotated[Share, Declared(through="shuffle")]
    limit: Annotated[Positive | None, Declared(through="limit")]
    answer_column: InData[Columns | None]
    stop: Annotated[tuple[str, ...], BeforeValidator(_listed), IF_FREE]
    match: Annotated[Literal["exact", "loose"], IF_FREE]


@dataclass(frozen=True, config=STRICT)
class FileDataset(DatasetConfig):
    """`dataset=file` and `hub`. Its labels may be left to the data, and it writes its own `templates`."""

    label_values: InData[tuple[Label, ...] | None]  # type: ignore[assignment]
    skip_labels: InData[tuple[Label, ...]]
    test_split: InData[str | None]  # type: ignore[assignment]
    train: InData[UserPath | None]
    test: InData[UserPath | None]
    test_share: InData[Annotated[float, Field(gt=0, lt=1)]]
    split_seed: InData[Count]
    text_column: InData[str]
    choice_columns: InData[Columns | None]
    label_names: InData[tuple[Label, ...] | dict[Label, Label] | None]
    input: InFormat[str | None]
    cue: InFormat[str | None]
    encoding: InData[str]
    sheet: InData[str | None]
    test_sheet: InData[str | None]
    trust_quotes: InData[bool] = False
    missing_as_text: InData[bool] = False
    id: InData[str | None] = None  # these three make up `source`
    subset: InData[str | None] = None
    revision: InData[str | None] = None


def key_for(sampling: str) -> str:
    """The default of cipher.key, which draws a key as often as this sampling draws demonstrations."""
    if sampling in ONE_SHARED_SET:
        return "per_seed"
    return "per_block" if sampling == "blocks" else "per_item"


@dataclass(frozen=True, config=STRICT)
class CipherConfig:
    """What the arms of a comparison share. The arm itself is `Cell.arm`."""

    unit: Literal["token", "word", "letter"]
    bands: Positive | None
    key: Literal["per_seed", "per_block", "per_item"]
    words: str
    single_characters: Annotated[bool, Declared(when=lambda cell: cell.cipher.unit == "token", was=False)] = (
        False
    )

    @property
    def n_bands(self) -> int:
        # Ten bands would leave two or three letters in each, too few to take a share of.
        return self.bands or (1 if self.unit == "letter" else 10)


@dataclass(frozen=True, config=STRICT)
class ClusterConfig:
    name: Literal["local", "slurm"]
    partition: str | None
    account: str | None
    qos: str | None
    gpus: Count
    gpu_request: Literal["gres", "gpus_per_node", "gpus"]
    gpu_type: str | None
    tasks: Positive
    cpus: Positive
    memory_gb: Positive | None
    minutes: Positive
    requeues: Count
    max_parallel: Positive
    setup: tuple[str, ...]
    wait: bool
    max_jobs: Positive | None = None
    sbatch: dict[str, bool | int | float | str | list[int | str] | None] = field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class Cell:
    """One job of a sweep."""

    study: Component
    model: ModelConfig
    dataset: DatasetConfig
    arm: Component
    cipher: CipherConfig
    frequencies: Annotated[Component, Declared(through="frequencies.fingerprint")]
    labels: Component
    method: Component
    shuffle: Share
    shots: Count
    shots_per_class: Annotated[Count | None, Declared(through="shots")]
    seed: Whole
    limit: Positive | None
    sampling: Literal["priority", "random", "blocks", "fixed", "balanced"]
    block_items: Annotated[Positive, Declared(when=lambda cell: cell.sampling == "blocks")]
    paired: bool
    retokenize: bool
    scoring: Literal["logprob", "normalized", "first_token", "generate"]
    chat: bool
    overflow: Literal["error", "drop"]

    cluster: Neutral[ClusterConfig]
    device: Neutral[Literal["auto", "cpu", "cuda"]]
    batch_tokens: Neutral[Positive | None]
    save_seconds: Neutral[Annotated[float, Field(ge=0, le=60)]]
    data_dir: InData[UserPath | None]
    output_dir: Neutral[UserPath]
    force: Neutral[bool]
    dry_run: Neutral[bool]
    prefetch: Neutral[bool]
    show_item: Neutral[Count | None]

    priority_shuffle: Annotated[
        Share | None, Declared(when=lambda cell: cell.sampling == "priority", was=None)
    ] = None
    calibration: Annotated[Literal["none", "contextual"], Declared(was="none")] = "none"
    parse: Annotated[
        Literal["word", "substring"],
        Declared(when=lambda cell: cell.scoring == "generate" and not cell.dataset.answer_column, was="word"),
    ] = "word"
    balanced_test: Annotated[bool, Declared(was=False)] = False
    chat_args: Annotated[
        str | None, BeforeValidator(_as_json), Declared(when=lambda cell: cell.chat, was=None)
    ] = None

    resolved: Neutral[dict[str, Any]] = field(
        default_factory=dict
    )  # the YAML it came from, stored with the run
    swept: Neutral[str] = ""  # the overrides that tell it from the sweep's other cells
    launcher: Neutral[dict[str, Any]] = field(default_factory=dict)  # hydra.launcher, for cluster=slurm
    environment: Neutral[dict[str, str]] = field(default_factory=dict)  # hydra.job.env_set
    hydra: Neutral[Any] = None  # for cli/ alone: see hydra_keys.Wishes

    @property
    def typed_revision(self) -> str:
        """As the user named it, before it was pinned to a commit."""
        return str(self.resolved.get("model", {}).get("revision") or "")

    @property
    def generates(self) -> bool:
        """A free answer is always both scored and generated."""
        return self.scoring == "generate" or bool(self.dataset.answer_column)

    @property
    def loads_weights(self) -> bool:
        """Whether a pre-trained model has to be on disk."""
        return self.model.has_weights and self.study.build().pretrained
