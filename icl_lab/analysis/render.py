"""Tables as terminal text, Markdown and LaTeX. Names are users' text, so every format escapes them."""

import re
import textwrap
import unicodedata
from collections.abc import Callable
from itertools import zip_longest
from math import isnan

from icl_lab.analysis.study import Row, Table

WIDTH = 110
LATEX_ROWS = 32  # a float cannot break across pages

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
    # Four digits where three would round a significant p up to 0.050.
    return "<0.001" if p < 0.001 else f"{min(p, 0.0499):.4f}" if 0.0495 <= p < 0.05 else f"{p:.3f}"


def listing(title: str, rows: list[Row], columns: Columns, text_columns: int = 3) -> Table:
    """One line per row. A column with nothing in it is left out."""
    cells = {head: [cell(row) for row in rows] for head, cell in columns.items()}
    kept = {head: column for head, column in cells.items() if any(column)}
    return Table(title, list(kept), [list(line) for line in zip(*kept.values(), strict=True)], text_columns)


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
    return "\n".join([paragraph(table.title), *body])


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
    return "\n\n".join(blocks) + "\n"


_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}


def escape_latex(text: str) -> str:
    def escape(c: str) -> str:
        # pdflatex stops at most characters beyond ASCII; accented Latin-1 letters are safe.
        if c.isascii() or c in _LATEX or (c <= "ÿ" and len(unicodedata.normalize("NFD", c)) == 2):
            return _LATEX.get(c, c)
        return f"(U+{ord(c):04X})"

    text = "".join(map(escape, printable(text)))
    text = re.sub(r"(?<![^\s(\[])-(?=\d)", "$-$", text).replace("--", "-{}-")
    return "{}" + text if text.lstrip().startswith(("[", "*")) else text  # or \\ would take it as an argument


# LaTeX sets \@nodocument to \relax at \begin{document}, which tells the two uses apart.
_LATEX_START = r"""% Compile this file on its own, or \input it in a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\icllabend{}\else
\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=36cm,paperheight=26cm,margin=2cm]{geometry}
\def\icllabend{\end{document}}\begin{document}\fi"""


def to_latex(tables: list[Table], notes: list[str]) -> str:
    blocks = [_LATEX_START, *map(escape_latex, notes)]
    for table in (part for whole in tables for part in column_slices(whole, 11)):
        header, *rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in (table.header, *table.rows)]
        align = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
        for at in range(0, len(rows), LATEX_ROWS):
            lines = [
                r"\begin{table}[!htbp]\centering\small",
                rf"\caption{{{escape_latex(table.title)}{' (continued)' if at else ''}}}",
                rf"\begin{{tabular}}{{{align}}}",
                *(r"\toprule", header, r"\midrule", *rows[at : at + LATEX_ROWS], r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
            blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, r"\icllabend"]) + "\n"
