"""Follow a class to all the user's code that it can reach.

A module with a file counts whole, by its source. What is defined in a notebook or in the running script
counts object by object, as it is in memory, since the rest of a notebook is no part of the class.
"""

import copyreg
import hashlib
import inspect
import pickle
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from icl_lab.files import file_fingerprint, fingerprint
from icl_lab.user_code import bytecode, source
from icl_lab.user_code.places import FRAMEWORKS, find_module, is_library_file

SCRIPT = "__main__"


class Walk:
    def __init__(self, root: type) -> None:
        self.modules: dict[str, Any] = {}  # the user's modules met so far, each with its description
        self._home = root.__module__.partition(".")[0]  # the user's, even if pip has installed it
        self._seen: dict[int, tuple[object, str]] = {}  # it holds each object, so that no id is used twice

    def describe(self, value: Any) -> str:
        """A text that is the same in every process for objects that do the same."""
        if value is None or isinstance(value, bool | int | float | complex | str):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, fingerprint(self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self._add_module(getattr(value, "__spec__", None))
            return value.__name__
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if inner := _functions_in(value):
            return [type(value).__name__, *map(self.describe, inner)]
        if isinstance(value, MethodType):
            return [self.describe(value.__func__), self.describe(value.__self__)]
        return [self.describe(type(value)), self._data(value)]

    def _data(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if type(value) is dict:
            return [[self.describe(key), self.describe(each)] for key, each in value.items()]
        if type(value) in (list, tuple):
            return list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value))
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), hashlib.sha256(content).hexdigest()]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        try:
            state = _pickled_parts(value)
        except (TypeError, pickle.PicklingError, RuntimeError):  # such as a lock or an open file
            return None
        return self.describe(state)

    def _class(self, kind: type) -> Any:
        if self._add_origin(kind.__module__):
            return [kind.__module__, kind.__qualname__]
        members = {name: member for name, member in vars(kind).items() if _is_written(name, member, kind)}
        return [kind.__qualname__, self.describe(kind.__bases__), self._named(members)]

    def _function(self, function: FunctionType) -> Any:
        code, variables = function.__code__, function.__globals__
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                closure.append(cell.cell_contents)
        if self._add_origin(variables.get("__name__")):
            # A decorator or a factory may have been handed something from a notebook.
            return [variables["__name__"], code.co_qualname, self.describe(closure)]
        for name in bytecode.imported_names(code):
            self._add_import(name, "")
        used = {name: variables[name] for name in bytecode.global_names(code) if name in variables}
        defaults = function.__defaults__, function.__kwdefaults__
        return [bytecode.code_digest(code), self.describe([closure, defaults]), self._named(used)]

    def _named(self, values: Mapping[str, Any]) -> dict[str, str]:
        return {name: self.describe(values[name]) for name in sorted(values)}

    def _add_origin(self, module_name: str | None) -> bool:
        """Add the module in which something was defined. False if there is none to stand for it."""
        spec = getattr(sys.modules.get(module_name or SCRIPT), "__spec__", None)
        if module_name in (None, SCRIPT) or spec is None or spec.origin is None:
            return False
        self._add_module(spec)
        return True

    def _add_import(self, name: str, package: str) -> None:
        """Add the module of this name, if there is one, and the packages that run before it."""
        try:
            parts = resolve_name(name, package).split(".")
        except ImportError:  # a relative import that would fail
            return
        for length in range(1, len(parts) + 1):
            spec = find_module(".".join(parts[:length])) if parts[0] else None
            if spec is None or self._is_library(spec):
                return
            self._add_module(spec)

    def _is_library(self, spec: ModuleSpec) -> bool:
        package = spec.name.partition(".")[0]
        if package in FRAMEWORKS or spec.origin in ("built-in", "frozen"):
            return True
        return package != self._home and spec.has_location and is_library_file(str(spec.origin))

    def _add_module(self, spec: ModuleSpec | None) -> None:
        if spec is None or spec.name in self.modules or not spec.has_location or self._is_library(spec):
            return
        self.modules[spec.name] = None  # modules may import each other
        path = Path(str(spec.origin))
        try:
            text = path.read_bytes() if path.is_file() else spec.loader.get_data(str(path))  # type: ignore[union-attr]
            tree = source.parse(text)
        except (SyntaxError, ValueError):  # a compiled module, or one that would not import
            self.modules[spec.name] = file_fingerprint(path)
            return
        self._add_import(spec.name, "")
        for name in source.imported_names(tree):
            self._add_import(name, spec.parent or "")
        loaded = vars(sys.modules[spec.name]) if spec.name in sys.modules else {}
        for value in list(loaded.values()):  # whatever was imported by a computed name
            if isinstance(value, ModuleType) and not value.__name__.startswith(f"{spec.name}."):
                self._add_module(getattr(value, "__spec__", None))
        changed = _unlike_source(loaded, text, path)
        self.modules[spec.name] = [source.outline(tree), self._changes(changed)]

    def _changes(self, changed: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: [bytecode.code_digest(value.__code__), self.describe(value)]
            if isinstance(value, FunctionType)
            else self.describe(value)
            for name, value in sorted(changed.items())
        }


def _unlike_source(loaded: Mapping[str, Any], text: bytes, path: Path) -> dict[str, Any]:
    """A loaded module's constants and functions that are not those of its file.

    The file may have been edited since the import, or a notebook may have assigned to them.
    """
    constants = source.constants(source.parse(text))
    changed = {
        name: loaded[name]
        for name, value in constants.items()
        if name in loaded and repr(loaded[name]) != repr(value)
    }
    with warnings.catch_warnings(action="ignore"):  # the import has given them
        compiled = compile(text, str(path), "exec", dont_inherit=True)
    in_file = {(code.co_qualname, bytecode.code_digest(code)) for code in bytecode.nested(compiled)}
    for name, function in _functions_of(loaded):
        code = function.__code__
        if code.co_filename == str(path):
            if (code.co_qualname, bytecode.code_digest(code)) not in in_file:
                changed[name] = function
        elif function.__globals__.get("__name__") == SCRIPT:
            changed[name] = function
    return changed


def _functions_of(variables: Mapping[str, Any]) -> Iterator[tuple[str, FunctionType]]:
    """A module's functions and the methods of its classes, by name."""
    members = dict(variables)
    for name, value in variables.items():
        if isinstance(value, type) and value.__module__ == variables["__name__"]:
            members |= {f"{name}.{key}": member for key, member in vars(value).items()}
    for name, member in members.items():
        for function in _functions_in(member) or [member]:
            if isinstance(function, FunctionType):
                yield name, function


def _functions_in(member: Any) -> list[Any]:
    """What a property, a static method or a decorator such as `functools.cache` holds."""
    if isinstance(member, property):
        return [member.fget, member.fset]
    if isinstance(member, cached_property):
        return [member.func]
    if isinstance(member, staticmethod | classmethod):
        return [member.__func__]
    wrapped = inspect.getattr_static(member, "__wrapped__", None)
    return [wrapped] if isinstance(wrapped, FunctionType) else []


def _is_written(name: str, member: Any, kind: type) -> bool:
    """Whether a class's member is the user's, and not what Python or a dataclass keeps about the class."""
    if not (name.startswith("__") and name.endswith("__")):
        return name != "_abc_impl"
    if not isinstance(member, FunctionType):
        return False
    code = inspect.unwrap(member).__code__
    is_generated = is_dataclass(kind) and "__create_fn__" in code.co_qualname
    return not is_generated and not is_library_file(code.co_filename)


def _pickled_parts(value: Any) -> Any:
    """What pickle would store of an object."""
    reducer = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return parts
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
