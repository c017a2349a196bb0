"""Tables as terminal text and Markdown. Names are users' text, so both escape them."""

import re
import textwrap
from collections.abc import Callable
from itertools import zip_longest
from math import isnan

from icl_lab.analysis.study import Row, Table

WIDTH = 110

Columns = dict[str, Callable[[Row], str]]


def number(value: float | None, spec: str = ".1f") -> str:
    if value is None or isnan(value):
        return "n/a"
    text = format(value, spec)
    return format(0, spec) if float(text.replace(",", "")) == 0 else text  # never "-0.0"


def interval(row: Row, prefix: str = "", spec: str = "+.1f") -> str:
    low, high = row[f"{prefix}ci_low"], row[f"{prefix}ci_high"]
    return "[n/a]" if isnan(low) else f"[{low:{spec}}, {high:{spec}}]"


def p_text(p: float) -> str:
    if isnan(p):
        return ""
    # Four digits where three would round a significant p up to 0.050.
    return "<0.001" if p < 0.001 else f"{min(p, 0.0499):.4f}" if 0.0495 <= p < 0.05 else f"{p:.3f}"


def listing(
    title: str, rows: list[Row], columns: Columns, text_columns: int = 3, note: str = "", legend: str = ""
) -> Table:
    """One line per row. A column with nothing in it is left out."""
    cells = {head: [cell(row) for row in rows] for head, cell in columns.items()}
    kept = {head: column for head, column in cells.items() if any(column)}
    lines = [list(line) for line in zip(*kept.values(), strict=True)]
    return Table(title, list(kept), lines, text_columns, note=note, legend=legend)


def printable(text: str) -> str:
    """Control characters become visible, so that a name stays on its line and in its cell."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=indent, subsequent_indent=indent * 2, break_on_hyphens=False
    )


def column_slices(table: Table, fits: int) -> list[Table]:
    """A wide table as several, each with the names and at most `fits` columns of numbers."""
    names = table.text_columns
    return [
        Table(
            table.title + (" (continued)" if at > names else ""),
            table.header[:names] + table.header[at : at + fits],
            [row[:names] + row[at : at + fits] for row in table.rows],
            names,
            note=table.note * (at + fits >= len(table.header)),
        )
        for at in range(names, max(len(table.header), names + 1), fits)
    ]


def to_text(table: Table) -> str:
    header, *rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    columns = list(zip(header, *rows, strict=True))
    widths = [max(1, *map(len, column)) for column in columns]
    # Names and headings may wrap; numbers may not.
    floors = [
        min(widths[i], 13) if i < table.text_columns else max(map(len, [*cells, *head.split(), " "]))
        for i, (head, *cells) in enumerate(columns)
    ]
    space = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    while sum(widths) + len(space) * (len(widths) - 1) > WIDTH:
        slack = [width - floor for width, floor in zip(widths, floors, strict=True)]
        if max(slack) > 0:
            widths[slack.index(max(slack))] -= 1
        elif (numbers := len(header) - table.text_columns) > 1:
            return "\n\n".join(map(to_text, column_slices(table, (numbers + 1) // 2)))
        else:
            break

    def lines(row: list[str]) -> list[str]:
        wrapped = [textwrap.wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
        return [
            space.join(
                part.ljust(widths[i]) if i < table.text_columns else part.rjust(widths[i])
                for i, part in enumerate(parts)
            ).rstrip()
            for parts in zip_longest(*wrapped, fillvalue="")
        ]

    body = [line for row in (header, ["-" * width for width in widths], *rows) for line in lines(row)]
    return "\n".join([paragraph(table.title), *body, *filter(None, [paragraph(table.note)])])


def escape_markdown(text: str) -> str:
    # Stars before a space and underscores inside a word start no emphasis, and read better bare.
    special = r"[\\`|\[\]$~#]|\*(?!\**(?: |$))|^\*|(?<![^\W_])_|_(?![^\W_])"
    text = re.sub(special, lambda match: "\\" + match[0], printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(tables: list[Table], notes: list[str]) -> str:
    blocks = [escape_markdown(note) for note in notes]
    for table in tables:
        header, *rows = [[escape_markdown(cell) for cell in row] for row in (table.header, *table.rows)]
        rule = [":--" if i < table.text_columns else "--:" for i in range(len(header))]
        blocks.append(f"## {escape_markdown(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
        blocks += filter(None, [escape_markdown(table.note)])
    return "\n\n".join(blocks) + "\n"
