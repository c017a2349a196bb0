"""Where downloads and counts are kept, and what to say when that place takes no more."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from icl_lab.errors import UserError

# Those that say where the caches are and whether the hub may be asked. No token is among them.
VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "XDG_CACHE_HOME"),
    *("ICL_LAB_CACHE", "KERNELS_CACHE", "HF_HUB_OFFLINE"),
)
# By their wording, since the hub's downloader and `datasets` pass these on without a number.
FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Not enough disk space")
UNWRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)


class Cache(NamedTuple):
    name: str
    folder: Path
    variable: str  # that moves it

    def refusal(self, cause: str) -> UserError:
        return UserError(
            f"Cannot write to the {self.name} cache, {self.folder}: {cause}. "
            f"Set {self.variable} to a folder that has room and that every node sees."
        )

    def holds(self, filename: object) -> bool:
        """Also true of a parent that could not be made."""
        path, folder = Path(str(filename)).resolve(), self.folder.resolve()
        return filename is not None and (path.is_relative_to(folder) or folder.is_relative_to(path))


@contextmanager
def writing(*caches: Cache) -> Iterator[None]:
    """Name the cache at fault, if an error inside, or any error behind it, came from writing to one."""
    try:
        yield
    except Exception as raised:
        error: BaseException | None = raised
        while error is not None:
            named = [cache for cache in caches if cache.holds(getattr(error, "filename", None))]
            if cause := next((words for words in FULL if words in str(error)), None):
                raise UserError("\n".join(str(cache.refusal(cause)) for cache in named or caches)) from raised
            if named and isinstance(error, OSError) and error.errno in UNWRITABLE:
                raise named[0].refusal(str(error.strerror)) from raised
            error = error.__cause__ or error.__context__
        raise


def _cache(name: str, variable: str, below_home: str) -> Cache:
    from huggingface_hub.constants import HF_HOME

    if own := os.environ.get(variable):
        return Cache(name, Path(own).expanduser(), variable)
    return Cache(name, Path(HF_HOME) / below_home, f"HF_HOME (or {variable})")


def own_cache() -> Cache:
    """Beside the Hugging Face cache, which on a cluster is already on a disk that every node sees."""
    return _cache("icl_lab", "ICL_LAB_CACHE", "icl_lab")


def data_cache() -> Cache:
    return _cache("data set", "HF_DATASETS_CACHE", "datasets")


def model_cache() -> Cache:
    from huggingface_hub.constants import HF_HUB_CACHE

    return _cache("model", "HF_HUB_CACHE", "hub")._replace(folder=Path(HF_HUB_CACHE))


@contextmanager
def hub_closed() -> Iterator[None]:
    """Only the caches answer inside. Some models, RWKV for one, fetch a GPU kernel as they are built."""
    from huggingface_hub import constants

    was, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was
