"""Writing figures to files, on several cores: that is most of the time that a large report takes."""

import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from icl_lab.analysis.column import to_column

MAX_PROCESSES = 8  # a login node is shared

_inherited: dict[Path, Figure] = {}  # in a forked process


def save_all(figures: Mapping[Path, Figure], pdf: bool) -> None:
    """Each at its path, with a suffix. Call it in the style that they were drawn in; it uses them up."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1  # elsewhere forking is not safe
    if (
        count := min(cores, MAX_PROCESSES, len(figures) // 2)
    ) < 2 or multiprocessing.current_process().daemon:
        for path, figure in figures.items():
            _save(path, figure, pdf)
        return
    # Forked, since a figure of a user's own module need not pickle.
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _inherit, (figures,)) as pool:
        list(pool.map(_save_inherited, figures, [pdf] * len(figures)))


def _inherit(figures: Mapping[Path, Figure]) -> None:
    _inherited.update(figures)


def _save_inherited(path: Path, pdf: bool) -> None:
    _save(path, _inherited[path], pdf)


def _save(path: Path, figure: Figure, pdf: bool) -> None:
    path.parent.mkdir(exist_ok=True)
    figure.set_dpi(rcParams["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # with any engine, even "none", each file is drawn twice
    figure.savefig(f"{path}.png")
    if pdf:
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})
        to_column(figure)
        figure.savefig(f"{path}-column.pdf", metadata={"CreationDate": None})
    figure.clear()
