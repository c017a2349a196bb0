"""Hydra reads and merges every YAML file again for each cell. Here, cells with the same groups share that."""

import pickle
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

from icl_lab.config import CONF

_BY_FILES: dict[object, dict[tuple[str, ...], bytes]] = {}


@cache
def _parsed(word: str) -> Override:
    return OverridesParser.create().parse_overrides([word])[0]


class Merged:
    """Gives what `loader.load_configuration` would. Our own files are read anew only once one has changed."""

    def __init__(self, loader: Any, only_ours: bool) -> None:
        self.loader = loader
        self.groups: list[str] = loader.repository.get_group_options("", ObjectType.GROUP)
        files = tuple((path, path.read_bytes()) for path in sorted(CONF.rglob("*.yaml")))
        self._known = _BY_FILES.setdefault(files, {}) if only_ours else {}

    def load(self, words: Sequence[str]) -> DictConfig:
        overrides = list(map(_parsed, words))
        if any(o.key_or_group.startswith("hydra") or o.is_sweep_override() for o in overrides):
            return self._plain(words)
        values = [o for o in overrides if isinstance(o.value(), dict) or not self._is_group(o)]
        groups = tuple(str(o.input_line) for o in overrides if o not in values)
        if groups not in self._known:
            if (config := self._plain(groups)).hydra.job.env_copy:
                return self._plain(words)
            self._known[groups] = pickle.dumps(config)
        config = pickle.loads(self._known[groups])
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        hydra, style = config.hydra, config.hydra.job.config.override_dirname
        hydra.overrides.task, hydra.runtime.cwd = list(words), str(Path.cwd())
        name = get_overrides_dirname(overrides, style.exclude_keys, style.item_sep, style.kv_sep)
        hydra.job.override_dirname = name
        return config

    def _is_group(self, override: Override) -> bool:
        return self.loader.repository.group_exists(override.key_or_group)

    def _plain(self, words: Sequence[str]) -> DictConfig:
        return self.loader.load_configuration("config", list(words), RunMode.RUN)
