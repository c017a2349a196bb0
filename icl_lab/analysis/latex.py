"""Tables as LaTeX: all of a sheet's in one file, and each in a file of its own."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator

from icl_lab.analysis.render import column_slices, printable
from icl_lab.analysis.study import Table
from icl_lab.files import fingerprint

ROWS, COLUMNS = 32, 11  # of one float, which cannot break across pages
NAME_LENGTH = 90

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


# Without graphicx a wide table keeps its size.
_FIT = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"


def _floats(whole: Table, remark: str = "", label: str = "") -> Iterator[str]:
    for table in column_slices(whole, COLUMNS):
        header, *rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in (table.header, *table.rows)]
        align = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
        for at in range(0, len(rows), ROWS):
            title = table.title + " (continued)" * bool(at)
            caption = f"{title.removesuffix('.')}. {remark}" if remark else title
            lines = [
                r"\begin{table}[!htbp]\centering\small",
                rf"\caption{{{escape_latex(caption)}}}" + rf"\label{{{label}}}" * bool(label),
                rf"\sbox0{{\begin{{tabular}}{{{align}}}",
                *(r"\toprule", header, r"\midrule", *rows[at : at + ROWS], r"\bottomrule"),
                r"\end{tabular}}" + _FIT,
                r"\end{table}",
            ]
            yield "\n".join(lines)
            remark = label = ""


def to_latex(tables: list[Table], notes: list[str]) -> str:
    floats = (each for table in tables for each in _floats(table, table.note))
    return "\n\n".join([_LATEX_START, *map(escape_latex, notes), *floats, r"\icllabend"]) + "\n"


def single_files(stem: str, tables: list[Table], remarks: list[str], scope: str) -> Iterator[tuple[str, str]]:
    """Each table's name, which comes from its title, and its text. `scope` goes into the labels."""
    titles = [table.title.partition(". ")[0] for table in tables]
    words = [
        re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-").removeprefix(f"{stem}-") for title in titles
    ]
    counts, used = Counter(words), Counter[str]()
    for table, title, own in zip(tables, titles, words, strict=True):
        plain = own and counts[own] == 1 and len(own) <= NAME_LENGTH and title.isascii()
        name = f"{stem}-{own}" if plain else f"{stem}-{own[:NAME_LENGTH]}-{fingerprint(table.title)[:6]}"
        used[name] += 1
        name += f"-{used[name]}" * (used[name] > 1)
        remark = " ".join(filter(None, [table.legend, table.note, *remarks]))
        label = ":".join(filter(None, ["tab", scope, name]))
        start = rf"% Needs booktabs, and graphicx to shrink to the line. Refer to it by \ref{{{label}}}."
        yield name, "\n".join([start, *_floats(table, remark, label)]) + "\n"
