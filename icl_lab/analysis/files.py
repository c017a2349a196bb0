"""Write a sheet's files, and remove those of an earlier call."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import isnan
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icl_lab.analysis.latex import single_files, to_latex
from icl_lab.analysis.render import to_markdown
from icl_lab.analysis.study import STUDIES, Sheet, built_in
from icl_lab.errors import UserError, first_line

SINGLE = "tex"  # the folder with a file for each table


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
    stem = f"({'|'.join(stems)})"
    patterns = {
        "*": rf"{stem}(\.(csv|parquet|md|tex)|-\d+(-column)?\.(pdf|png))",
        f"{SINGLE}/*": rf"{stem}-.*\.tex",
    }
    for place, ours in patterns.items():
        for path in folder.glob(place):
            if re.fullmatch(ours, path.name):
                path.unlink(missing_ok=True)
    with suppress(OSError):  # only if it is empty
        (folder / SINGLE).rmdir()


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


def write_sheet(folder: Path, stem: str, sheet: Sheet, remarks: Sequence[str] = ()) -> None:
    """`remarks` go into the caption of every table that has a file of its own."""
    pq.write_table(to_arrow(sheet), folder / f"{stem}.parquet")
    columns = _columns(sheet)
    with (folder / f"{stem}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            map(_csv_value, row) for row in (columns, *zip(*columns.values(), strict=True))
        )
    if sheet.tables or sheet.notes:
        (folder / f"{stem}.md").write_text(to_markdown(sheet.tables, sheet.notes), encoding="utf-8")
        (folder / f"{stem}.tex").write_text(to_latex(sheet.tables, sheet.notes), encoding="utf-8")
    for name, text in single_files(stem, sheet.tables, list(remarks)):
        (folder / SINGLE).mkdir(exist_ok=True)
        (folder / SINGLE / f"{name}.tex").write_text(text, encoding="utf-8")
