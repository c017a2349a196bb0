"""Checks of Python, PyTorch and the disks."""

import platform
import shutil
import sys
import tempfile
from pathlib import Path

from icl_lab.caches import Cache, data_cache, model_cache, own_cache
from icl_lab.cli.doctor.lines import Line, check
from icl_lab.errors import UserError

MIN_FREE_GB = 1


def python() -> Line:
    """For the record: an older Python than ours cannot import this package."""
    return Line("Python", True, f"{platform.python_version()} at {sys.executable}, on {platform.node()}")


def pytorch() -> Line:
    def versions() -> str:
        import torch
        import transformers

        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        return f"{torch.__version__}, built {build}; transformers {transformers.__version__}"

    return check("PyTorch", versions)


def disks(output_dir: Path) -> list[Line]:
    caches = [
        check(f"{cache.name} cache", _cache, cache) for cache in (model_cache(), data_cache(), own_cache())
    ]
    return [*caches, check("output_dir", _output, output_dir)]


def free_gb(folder: Path) -> float:
    return shutil.disk_usage(_nearest(folder)).free / 1e9


def _cache(cache: Cache) -> str:
    if fault := _fault(cache.folder):
        raise cache.refusal(fault)
    return f"{cache.folder}, {free_gb(cache.folder):,.0f} GB free"


def _output(folder: Path) -> str:
    if fault := _fault(folder):
        raise UserError(f"Cannot write to {folder}: {fault}. Set output_dir to another folder.")
    return f"{folder}, {free_gb(folder):,.0f} GB free"


def _fault(folder: Path) -> str | None:
    """By really writing, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=_nearest(folder), buffering=0) as file:
            file.write(bytes(1 << 20))
    except OSError as error:
        return error.strerror
    return f"only {free:.1f} GB are free" if (free := free_gb(folder)) < MIN_FREE_GB else None


def _nearest(folder: Path) -> Path:
    """The doctor makes no folders, so one that is yet to be made is judged by its parent."""
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())
