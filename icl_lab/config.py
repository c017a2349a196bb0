"""One cell's configuration, as frozen dataclasses. Defaults and what each key means are in conf/."""

import hashlib
import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import asdict, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from icl_lab.errors import UserError, first_line

T = TypeVar("T")

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # wheel or checkout

STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[int, Field(ge=1, strict=True)]
UserPath = Annotated[Path, BeforeValidator(lambda path: Path(str(path)).expanduser().absolute())]
Label = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)
]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def parse(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a config dataclass from plain values, or say which keys are wrong."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        raise UserError("\n".join(_explain(fault, prefix) for fault in error.errors())) from None


def _explain(fault: Mapping[str, Any], prefix: str) -> str:
    key = prefix + ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "unexpected_keyword_argument":
        return f"'{key}' is not a config key. `--help` lists the keys."
    if fault["type"] == "missing":
        return f"'{key}' is not set. Give it a value."
    return f"{key}={fault['input']} is not allowed: {fault['msg'].replace('Input should', 'it should')}."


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
        return parse(kind, self.params, f"{self.group}.")


def component_settings(key: str, component: Any, prefix: str | None = None) -> dict[str, Any]:
    """A built component's name and each of its fields, for a run's identity."""
    fields = {
        f"{prefix or key}.{name}": ",".join(map(str, value)) if isinstance(value, tuple | list) else value
        for name, value in asdict(component).items()
    }
    kind = type(component)
    if not _is_ours(kind):  # so that neither the class nor an edit of it can pass for something else
        if _is_ours(next(base for base in kind.__mro__ if "name" in vars(base))):
            raise UserError(f"{kind.__name__} would pass for {key}={component.name}. Give it its own `name`.")
        if source := getattr(sys.modules[kind.__module__], "__file__", None):  # a notebook has none
            fields[f"{prefix or key}.code"] = hashlib.sha256(Path(source).read_bytes()).hexdigest()[:8]
    return {key: component.name, **fields}


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("icl_lab.")


@dataclass(frozen=True, config=STRICT)
class ModelConfig:
    id: str
    revision: str | None
    dtype: Literal["auto", "float32", "bfloat16", "float16"]
    gpus: Count
    max_length: Positive | None
    tokenizer: str | None = None  # the overlap learner's; every other model brings its own
    kernels: bool = False

    @property
    def has_weights(self) -> bool:
        return self.id != "overlap"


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
    choices: Annotated[tuple[str, ...], Field(min_length=2)]  # each follows the cue after a space
    separator: str = "\n\n"  # between examples


@dataclass(frozen=True, config=STRICT)
class DatasetConfig:
    name: str
    source: Source | None  # None: the data ships in the package
    train_split: str
    test_split: str
    label_column: str
    label_values: tuple[str, ...]  # the label column's values, in the order of the choices
    skip_labels: tuple[str, ...]  # rows with these values are left out
    carve_test: Positive | None  # for a hub data set with one split: rows set aside as the test split
    holdout: Positive | None  # test on so many pool rows in place of the test split
    per_class: Positive
    blank_column: str | None
    pool_limit: Positive | None
    template: str
    templates: dict[str, Template]
    shuffle: Share
    limit: Positive | None


@dataclass(frozen=True, config=STRICT)
class FileDataset(DatasetConfig):
    """`dataset=file`. Its labels may be left to the data, and it writes its own `templates`."""

    label_values: tuple[Label, ...] | None  # type: ignore[assignment]
    skip_labels: tuple[Label, ...]
    train: UserPath
    test: UserPath | None
    test_share: Annotated[float, Field(gt=0, lt=1)]
    split_seed: Count
    text_column: str
    choice_columns: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] | None
    label_names: tuple[Label, ...] | dict[Label, Label] | None
    input: str | None
    cue: str | None
    encoding: str
    sheet: str | None
    test_sheet: str | None


@dataclass(frozen=True, config=STRICT)
class CipherConfig:
    """What the arms of a comparison share. The arm itself is `Cell.arm`."""

    unit: Literal["token", "word", "letter"]
    bands: Positive | None
    key: Literal["per_seed", "per_item"]
    words: str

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
    frequencies: Component
    labels: Component
    method: Component
    shuffle: Share
    shots: Count
    shots_per_class: Count | None  # has gone into `shots` and `sampling`
    seed: Annotated[int, Field(strict=True)]
    limit: Positive | None
    sampling: Literal["priority", "random", "fixed", "balanced"]
    paired: bool
    retokenize: bool
    scoring: Literal["logprob", "generate"]
    chat: bool
    overflow: Literal["error", "drop"]

    # Nothing below changes the numbers.
    cluster: ClusterConfig
    device: Literal["auto", "cpu", "cuda"]
    batch_tokens: Positive | None
    save_seconds: Annotated[float, Field(ge=0, le=60)]
    data_dir: UserPath | None
    output_dir: UserPath
    force: bool
    dry_run: bool
    prefetch: bool
    show_item: Count | None

    resolved: dict[str, Any] = field(default_factory=dict)  # the YAML it came from, stored with the run
    swept: str = ""  # the overrides that tell it from the sweep's other cells
    launcher: dict[str, Any] = field(default_factory=dict)  # hydra.launcher, for cluster=slurm

    @property
    def loads_weights(self) -> bool:
        """Whether a pre-trained model has to be on disk."""
        return self.model.has_weights and self.study.build().pretrained
