"""Recognise tables, figures and reports that no manifest lists: an earlier version's, or a copy.

Their looks cannot show whether they were edited, so such files are moved away and never deleted.
"""

import re
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from icl_lab.analysis.study import STUDIES, built_in

FIGURE_ENDINGS = (".png", ".pdf", "-column.pdf")


def is_sheet(path: Path, stems: Collection[str]) -> bool:
    """Whether it has a table's name, and a parquet file beside it that pandas has not written.

    `stems` are those of the new tables, among which may be those of a user's study.
    """
    known = {"missing", *stems}.union(*(built_in(study).STEMS for study in STUDIES))
    if path.stem not in known and not path.stem.endswith("_means"):
        return False
    if path.suffix not in (".csv", ".parquet", ".md", ".tex"):
        return False
    if path.suffix == ".tex" and rb"\icllabend" not in _content(path):
        return False
    try:
        return pq.read_schema(path.with_suffix(".parquet")).pandas_metadata is None
    except (OSError, pa.ArrowException):
        return False


def is_single_table(path: Path) -> bool:
    """Whether its opening comment gives a label that ends in the file's name, as a renamed copy's doesn't."""
    label = re.search(rb"Refer to it by \\ref\{tab:(?:.*:)?(.*)\}", _content(path))
    return label is not None and label[1].decode(errors="replace") + ".tex" == path.name


def is_report(path: Path) -> bool:
    return path.name == "report.html" and b"<title>icl_lab report: " in _content(path)


def figures_of(page: Path) -> set[str]:
    """The names, without their endings, of the figures that a report shows."""
    text = _content(page).decode(errors="replace")
    return set(re.findall(r"<code>figures/([^<]+)\.(?:pdf|png)</code>", text))


def is_figure(path: Path, shown: Collection[str], drawn: Collection[str]) -> bool:
    """Whether the old page shows it; or else it is `drawn` again, and is there in all three forms."""
    name = path.stem.removesuffix("-column")
    forms = [path.with_name(name + ending) for ending in FIGURE_ENDINGS]
    if path not in forms:
        return False
    return name in shown or (f"{name}.png" in drawn and all(form.exists() for form in forms))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
