"""The user's own names and order for models and data sets, from names.yaml."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml

from icl_lab.errors import UserError, first_line
from icl_lab.runs.selection import is_model

FILE = "names.yaml"
PARTS = {"models": "model", "datasets": "dataset"}
MAX_BYTES = 100_000
SHAPE = "Write 'models:' or 'datasets:', and under it an indented line such as 'sst2: SST-2' for each."

Names = dict[str, dict[str, str]]  # by setting, then by what the file calls its value

_names: ContextVar[Names | None] = ContextVar("names", default=None)


def read_names(path: Path) -> Names:
    """From the nodes, where every scalar is still text and a repeated key is still there."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(
                f"{path} is larger than {MAX_BYTES // 1000} kB. List only your models and data sets."
            )
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: {error.problem}. Indent with spaces, and put a name with punctuation in "
            "quotes."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(
            f"Cannot read {path}: {first_line(error)}. Save it as plain text in UTF-8."
        ) from error

    def refuse(node: Any, cause: str) -> UserError:
        return UserError(f"{path}, line {node.start_mark.line + 1}: {cause}. {SHAPE}")

    def text(node: Any) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise refuse(node, "a name must be one text, in quotes if it starts with a bracket")
        return " ".join(node.value.split())

    def entries(node: Any) -> dict[str, Any]:
        if node is None or node.value == "":
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise refuse(node, "this is not a list of names")
        found: dict[str, Any] = {}
        for key, value in node.value:
            if text(key) in found:
                raise refuse(key, f"'{text(key)}' is there twice")
            found[text(key)] = value
        return found

    names = {}
    for part, node in entries(root).items():
        if part not in PARTS:
            raise refuse(node, f"'{part}' is neither models nor datasets")
        names[PARTS[part]] = {key: text(name) for key, name in entries(node).items()}
    return names


@contextmanager
def showing(names: Names) -> Iterator[None]:
    """Inside, every study's tables and figures use these names."""
    token = _names.set(names)
    try:
        yield
    finally:
        _names.reset(token)


def entry(setting: str, value: str) -> tuple[int, str]:
    """The place in the file and the name. What the file lacks comes last, and has an empty name."""
    own = (_names.get() or {}).get(setting, {})
    found = [
        (key != value, place, name)
        for place, (key, name) in enumerate(own.items())
        if (is_model(key, value) if setting == "model" else key == value)
    ]
    return min(found)[1:] if found else (len(own), "")
