"""Write a sheet's files, and remove those of an earlier call."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from math import isnan
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icl_lab.analysis.latex import to_latex
from icl_lab.analysis.render import to_markdown
from icl_lab.analysis.study import STUDIES, Sheet, built_in
from icl_lab.errors import UserError, first_line


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {first_line(error)}. Check its permissions and the free space."
        ) from error


def remove_stale(folder: Path) -> None:
    """Remove every file that a study could have written here. The user's own files stay."""
    stems = ["missing", r"[\w-]+_means", *(stem for study in STUDIES for stem in built_in(study).STEMS)]
    ours = re.compile(rf"({'|'.join(stems)})(\.(csv|parquet|md|tex)|-\d+(-column)?\.(pdf|png))")
    for path in folder.glob("*"):
        if ours.fullmatch(path.name):
            path.unlink(missing_ok=True)


def _signed(path: Path, body: bytes) -> bytes:
    return b"%% icl_lab %s\n%s" % (sha256(path.name.encode() + body).hexdigest()[:12].encode(), body)


def write_singles(folder: Path, files: Iterable[tuple[str, str]]) -> None:
    """Replace the .tex files of an earlier call. A copy stays, and a file that was edited is set aside."""
    for path in folder.glob("*.tex"):
        if (content := path.read_bytes()) == _signed(path, content.partition(b"\n")[2]):
            path.unlink()
    for name, text in files:
        folder.mkdir(parents=True, exist_ok=True)
        if (path := folder / f"{name}.tex").exists():
            path.rename(
                next(own for n in count(1) if not (own := folder / f"{name}.edited-{n}.tex").exists())
            )
        path.write_bytes(_signed(path, text.encode()))
    with suppress(OSError):  # only if it is empty
        folder.rmdir()


def _arrow_column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # a setting that is a number in one run and text in another
        return pa.array([None if value is None else str(value) for value in values])


def _csv_value(value: Any) -> Any:
    # A spreadsheet would run such text as a formula.
    return "'" + value if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def _columns(sheet: Sheet) -> dict[str, list[Any]]:
    names = list(dict.fromkeys([*sheet.columns, *(name for row in sheet.rows for name in row)]))
    return {
        name: [
            None if isinstance(value := row.get(name), float) and isnan(value) else value
            for row in sheet.rows
        ]
        for name in names
    }


def to_arrow(sheet: Sheet) -> pa.Table:
    """A column of numbers stays one where all are unknown."""
    columns = {name: _arrow_column(values) for name, values in _columns(sheet).items()}
    for name, column in columns.items():
        if column.type == pa.null() and any(isinstance(row.get(name), float) for row in sheet.rows):
            columns[name] = column.cast(pa.float64())
    return pa.table(columns)


def write_sheet(folder: Path, stem: str, sheet: Sheet) -> None:
    pq.write_table(to_arrow(sheet), folder / f"{stem}.parquet")
    columns = _columns(sheet)
    with (folder / f"{stem}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            map(_csv_value, row) for row in (columns, *zip(*columns.values(), strict=True))
        )
    if sheet.tables or sheet.notes:
        (folder / f"{stem}.md").write_text(to_markdown(sheet.tables, sheet.notes), encoding="utf-8")
        (folder / f"{stem}.tex").write_text(to_latex(sheet.tables, sheet.notes), encoding="utf-8")
