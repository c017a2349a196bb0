"""The wanted columns of a CSV, TSV, JSON, JSON Lines, parquet or xlsx file. No type is ever inferred."""

import csv
import io
import json
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, starmap
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.parquet as pq

from icl_lab.errors import UserError, first_line, suggest

MAX_BYTES = 500_000_000  # unpacked, for parquet and xlsx
HEADER_WITHIN = 50  # rows
DELIMITERS = ",;\t|"

Line = tuple[str, Sequence[Any]]  # where it is, and its cells


class Record(NamedTuple):
    where: str  # the file and the line or row, as an editor numbers them
    values: dict[str, Any]  # by wanted column


@dataclass(frozen=True)
class SpreadsheetError:
    """A cell such as #N/A, which is no text."""

    code: str


def column_key(name: Any) -> str:
    """`Review Text` and `review_text` name one column."""
    return " ".join(re.findall(r"[^\s_\ufeff]+", unicodedata.normalize("NFC", str(name)).casefold()))


def read_records(path: Path, columns: Sequence[str], encoding: str, sheet: str | None) -> Iterator[Record]:
    _check_file(path)
    suffix = path.suffix.lower()
    try:
        if suffix in (".csv", ".tsv", ".txt"):
            yield from _delimited(path, _text(path, encoding), columns)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            yield from _json(path, _text(path, encoding), columns)
        elif suffix in (".parquet", ".pq"):
            yield from _parquet(path, columns)
        elif suffix in (".xlsx", ".xlsm"):
            yield from _workbook(path, columns, sheet)
        else:
            raise UserError(
                f"Cannot tell the format of {path}. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx, "
                "or, for study=decipher, as plain text in a .txt file."
            )
    except (OSError, pa.ArrowException, zipfile.BadZipFile, zlib.error, SyntaxError) as error:
        raise UserError(f"Cannot read {path} as {suffix[1:]}: {first_line(error)}. Save it again.") from error


def read_prose(path: Path, column: str, label_column: str, encoding: str) -> str | None:
    """The text of a plain text file. None for any other, and for one that has a header with this column."""
    if path.suffix.lower() not in (".txt", ".text", ".md", ""):
        return None
    _check_file(path)
    text = _text(path, encoding)

    def is_table(mark: str, rows: list[list[str]]) -> bool:
        first = rows[0] if rows else []
        # A sentence can begin "Text, and ...", so a comma needs the same number of cells in every line.
        even = mark == "\t" or len({len(cells) for cells in rows if cells}) == 1
        unlabelled = len(first) > 1 and even and _has_columns(first, [column])
        return unlabelled or any(_has_columns(cells, [column, label_column]) for cells in rows)

    return None if any(starmap(is_table, _top_rows(text).items())) else text


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check dataset.train and dataset.test.")
    _check_size(path, path.stat().st_size)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(
            f"{path} holds {size / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:.0f}. Use a sample of it."
        )


def _text(path: Path, encoding: str) -> str:
    fix = "Save it as UTF-8, or set dataset.encoding (Windows often writes cp1252 or utf-16)."
    try:
        text = path.read_bytes().decode(encoding)
    except LookupError as error:
        raise UserError(f"dataset.encoding={encoding} is not known. Try utf-8, cp1252 or utf-16.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not {encoding} text. {fix}") from error
    if "\0" in text:
        raise UserError(f"{path} has zero bytes, so it is not {encoding} text. {fix}")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").removesuffix("\x1a"))


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _has_columns(cells: Iterable[Any], columns: Sequence[str]) -> bool:
    return set(map(column_key, columns)) <= set(map(column_key, cells))


def _refuse_columns(where: object, headers: Iterable[Iterable[Any]], columns: Sequence[str]) -> NoReturn:
    """`headers` are the rows that might have been the header."""
    wanted = set(map(column_key, columns))
    named = [[str(cell).strip()[:30] for cell in cells if not _is_blank(cell)] for cells in headers]
    best = max(
        named, key=lambda names: (len(wanted & set(map(column_key, names))), len(names) > 1), default=[]
    )
    if not best:
        raise UserError(f"{where} is empty. Give a file with a header and rows.")
    missing = next((column for column in columns if not _has_columns(best, [column])), columns[0])
    raise UserError(
        f"{where} has no column '{missing}'. {suggest(missing, best[:20])} Name the columns in a header "
        "row, and set dataset.text_column and dataset.label_column to match."
    )


def _places(where: object, header: Sequence[Any], columns: Sequence[str]) -> dict[str, int]:
    keys = list(map(column_key, header))
    for column in columns:
        if column_key(column) not in keys:
            _refuse_columns(where, [header], columns)
        if keys.count(column_key(column)) > 1:
            raise UserError(f"{where} has two columns called '{column}'. Rename one.")
    return {column: keys.index(column_key(column)) for column in columns}


def _under_header(path: Path, lines: Iterator[Line], columns: Sequence[str], split: bool) -> Iterator[Record]:
    """Skips whatever stands above the header, blank rows, and the header where joined files repeat it.

    With `split`, the cells came from splitting text, and one too many means that they have slipped.
    """
    header = next(cells for _, cells in lines if _has_columns(cells, columns))
    places = _places(path, header, columns)
    named = max(at for at, cell in enumerate(header) if not _is_blank(cell)) + 1
    overlong, exact = (
        None,
        False,
    )  # a delimiter at the end of every row is harmless; at the end of one, a slip
    for where, cells in lines:
        if all(map(_is_blank, cells)):
            continue
        if len(cells) > len(header) and named - 1 not in places.values():
            overlong = overlong or where
        exact = exact or len(cells) == len(header)
        if split and ((overlong and exact) or not all(map(_is_blank, cells[named:]))):
            raise UserError(
                f"{overlong if overlong and exact else where} has more fields than the header's {named}. "
                "Put a text that holds the delimiter in double quotes, or name every column."
            )
        values = {column: cells[at] if at < len(cells) else None for column, at in places.items()}
        if any(column_key(value) != column_key(column) for column, value in values.items()):
            yield Record(where, values)


def _top_lines(text: str) -> list[str]:
    return [line[:10_000] for line in islice(io.StringIO(text), HEADER_WITHIN)]


def _top_rows(text: str) -> dict[str, list[list[str]]]:
    """By delimiter, the cells of the lines that could be the header."""
    top = _top_lines(text)
    return {
        mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in top]
        for mark in DELIMITERS
    }


def _delimited(path: Path, text: str, columns: Sequence[str]) -> Iterator[Record]:
    """The delimiter is the one that yields the wanted columns."""
    top, heads = _top_lines(text), _top_rows(text)
    found = [
        (at, mark) for mark in heads for at, cells in enumerate(heads[mark]) if _has_columns(cells, columns)
    ]
    if not found:
        _refuse_columns(
            path, [cells for lines in zip(*heads.values(), strict=True) for cells in lines], columns
        )
    start, delimiter = min(found)
    csv.field_size_limit(MAX_BYTES)  # a column that is not used may be long

    def lines(quoting: Any) -> Iterator[Line]:
        below = islice(io.StringIO(text), start, None)
        reader = csv.reader(below, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        line = start + 1
        try:
            for cells in reader:
                yield f"{path}, line {line}", cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: a quote is not closed, or stands inside a text ({error}). "
                'Put a text that holds quotes in double quotes, and double those inside it: "say ""hi""".'
            ) from error

    quoted = delimiter != "\t" or '"' in top[start] or _quotes_texts(lines(csv.QUOTE_MINIMAL))
    return _under_header(path, lines(csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE), columns, split=True)


def _quotes_texts(lines: Iterator[Line]) -> bool:
    """Spreadsheets quote the texts of a TSV file and corpora don't: there, a quote would swallow rows."""
    try:
        return not any("\t" in cell and "\n" in cell for _, cells in lines for cell in cells)
    except UserError:
        return False


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one in JSON, many in JSON Lines. Numbers stay as written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
    visible, end, line = re.compile(r"[^\s\ufeff]"), 0, 1
    while match := visible.search(text, end):
        line += text.count("\n", end, match.start())
        try:
            value, end = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). Mend it."
            ) from error
        yield line, value
        line += text.count("\n", match.start(), end)


def _json(path: Path, text: str, columns: Sequence[str]) -> Iterator[Record]:
    for line, value in _json_values(path, text):
        rows = _json_rows(path, value, columns)
        for number, row in enumerate(rows, 1):
            where = f"{path}, line {line}" if row is value else f"{path}, record {number}"
            if not isinstance(row, dict):
                raise UserError(f'{where} is not an object. Write records as {{"text": ..., "label": ...}}.')
            cells = list(row.values())
            yield Record(where, {name: cells[at] for name, at in _places(where, list(row), columns).items()})


def _json_rows(path: Path, value: Any, columns: Sequence[str]) -> list[Any]:
    """The records in a list, under one key, or spread over columns as pandas writes them."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    parts = list(value.values())
    if not _has_columns(value, columns):
        lists = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
        if len(lists) > 1:
            raise UserError(f"{path} holds several lists of records. Save each in a file of its own.")
        return lists[0] if lists else [value]
    if all(isinstance(part, dict) for part in parts):
        keys = dict.fromkeys(key for part in parts for key in part)
        return [{name: part.get(key) for name, part in value.items()} for key in keys]
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    return [value]


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    with pq.ParquetFile(path) as file:
        _check_size(
            path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
        )
        names = file.schema_arrow.names
        found = {column: names[at] for column, at in _places(path, names, columns).items()}
        rows = (
            row for batch in file.iter_batches(columns=list(set(found.values()))) for row in batch.to_pylist()
        )
        for number, row in enumerate(rows, 1):
            yield Record(f"{path}, row {number}", {column: row[name] for column, name in found.items()})


def _workbook(path: Path, columns: Sequence[str], sheet: str | None) -> Iterator[Record]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def value(cell: Any) -> Any:
        if cell.data_type == "e":
            return SpreadsheetError(cell.value)
        return unescape(cell.value) if isinstance(cell.value, str) else cell.value

    def lines(name: str) -> Iterator[Line]:
        book[name].reset_dimensions()  # some programs write them wrong
        for number, cells in enumerate(book[name].iter_rows(), 1):
            yield f"{path}, sheet '{name}', row {number}", list(map(value, cells))

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(part.file_size for part in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it does not know
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (KeyError, ValueError) as error:
            raise UserError(f"Cannot read {path} as xlsx: {first_line(error)}. Save it again.") from error
        names = [page.title for page in book.worksheets]
        if sheet is not None and sheet not in names:
            raise UserError(f"{path} has no sheet '{sheet}'. {suggest(sheet, names)}")
        tops = {
            name: [cells for _, cells in islice(lines(name), HEADER_WITHIN)]
            for name in ([sheet] if sheet else names)
        }
        fitting = [name for name, top in tops.items() if any(_has_columns(cells, columns) for cells in top)]
        if not fitting:
            _refuse_columns(path, [cells for top in tops.values() for cells in top], columns)
        if len(fitting) > 1:
            raise UserError(
                f"{path} has the columns in the sheets {', '.join(fitting)}. Set dataset.sheet to one."
            )
        yield from _under_header(path, lines(fitting[0]), columns, split=False)
