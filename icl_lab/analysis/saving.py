"""Turning figures into the contents of their files, on several cores: it is most of a report's time."""

import io
import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

from icl_lab.analysis.column import to_column

MAX_PROCESSES = 8  # a login node is shared

_inherited: dict[str, Figure] = {}  # in a forked process


def figure_files(figures: Mapping[str, Figure], pdf: bool) -> dict[str, bytes]:
    """The figures' files, by name. Call it in the style that they were drawn in; it uses them up."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1  # elsewhere forking is not safe
    processes = min(cores, MAX_PROCESSES, len(figures) // 2)
    if processes < 2 or multiprocessing.current_process().daemon:
        drawn = [_draw(name, figure, pdf) for name, figure in figures.items()]
    else:
        # Forked, since a figure of a user's own module need not pickle.
        with ProcessPoolExecutor(
            processes, multiprocessing.get_context("fork"), _inherit, (figures,)
        ) as pool:
            drawn = list(pool.map(_draw_inherited, figures, [pdf] * len(figures)))
    return {name: content for files in drawn for name, content in files.items()}


def _inherit(figures: Mapping[str, Figure]) -> None:
    _inherited.update(figures)


def _draw_inherited(name: str, pdf: bool) -> dict[str, bytes]:
    return _draw(name, _inherited[name], pdf)


def _draw(name: str, figure: Figure, pdf: bool) -> dict[str, bytes]:
    figure.set_dpi(rcParams["savefig.dpi"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # with any engine, even "none", each file is drawn twice
    files = {f"{name}.png": _saved(figure, format="png")}
    if pdf:
        files[f"{name}.pdf"] = _saved(figure, format="pdf", metadata={"CreationDate": None})
        to_column(figure)
        files[f"{name}-column.pdf"] = _saved(figure, format="pdf", metadata={"CreationDate": None})
    figure.clear()
    return files


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, **options)
    return buffer.getvalue()
