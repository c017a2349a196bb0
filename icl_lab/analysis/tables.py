"""`make tables`: every study's tables, written to files and returned as text."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from icl_lab.analysis.files import remove_stale, write_sheet, write_singles, writing_to
from icl_lab.analysis.findings import NoRuns, analyse_folder
from icl_lab.analysis.latex import single_files
from icl_lab.analysis.render import paragraph, to_text
from icl_lab.analysis.study import Missing, Sheet, Table
from icl_lab.analysis.view import View

PRINTED_ENTRIES = 12


def _listing(title: str, entries: list[str], rest_in: str) -> list[str]:
    lines = entries[:PRINTED_ENTRIES]
    if len(entries) > len(lines):
        lines.append(f"and {len(entries) - len(lines)} more: see {rest_in}")
    return ["\n".join([title, *(paragraph(line, "  ") for line in lines)])] if lines else []


def write_tables(output_dir: Path, *words: str) -> str:
    """Write <output_dir>/tables/ and return what to print. `words` are those of `View.of`."""
    folder, view = output_dir / "tables", View.of(output_dir, words)
    singles = folder / "tex" / view.scope
    try:
        findings = analyse_folder(output_dir, view)
    except NoRuns:
        with writing_to(folder):
            remove_stale(folder)
            write_singles(singles, [])
        raise
    missing = [f"{what}: {why}" for what, why in findings.missing]
    sheets = findings.sheets
    with writing_to(folder):
        remove_stale(folder)
        folder.mkdir(exist_ok=True)
        for stem, sheet in sheets.items():
            # Someone who opens only this file must still learn what it lacks.
            notes = sheet.notes and [
                *view.notes,
                *sheet.notes,
                *(f"Missing or left out: {e}" for e in missing),
            ]
            write_sheet(folder, stem, replace(sheet, notes=notes))
        remarks = view.notes + ["Some runs are missing or left out: see missing.csv."] * bool(missing)
        each = (single_files(stem, sheet.tables, remarks, view.scope) for stem, sheet in sheets.items())
        write_singles(singles, chain.from_iterable(each))
        if missing:
            rows = [entry._asdict() for entry in findings.missing]
            write_sheet(folder, "missing", Sheet(rows, columns=Missing._fields))
    blocks = [
        to_text(block) if isinstance(block, Table) else paragraph(block)
        for found in findings.analyses.values()
        for block in found.printed
    ]
    blocks += map(paragraph, view.notes)
    blocks += _listing("Missing or left out:", missing, "missing.csv")
    blocks += _listing("Warnings from the runs:", findings.warnings, "the report")
    return "\n\n".join([*blocks, paragraph(f"Written to {folder}: {', '.join(sheets)}.")])
