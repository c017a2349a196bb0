"""`make report`: one self-contained page, and each of its figures as PDF and PNG."""

from base64 import b64encode
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib.style
from jinja2 import Environment, StrictUndefined

from icl_lab.analysis.collect import group_by
from icl_lab.analysis.display import showing
from icl_lab.analysis.findings import Findings, analyse_folder
from icl_lab.analysis.naming import spell
from icl_lab.analysis.plotting import STYLE
from icl_lab.analysis.publishing import Folder, publish
from icl_lab.analysis.saving import figure_files
from icl_lab.analysis.study import Plot, Section, Table, tables_of
from icl_lab.analysis.unlisted import figures_of, is_figure, is_report
from icl_lab.analysis.view import View
from icl_lab.runs.format import StoredRun


def _omissions(findings: Findings) -> Section:
    blocks: list[Any] = []
    if findings.missing:
        blocks.append(Table("Left out of this report", ["what", "why"], list(map(list, findings.missing)), 2))
    if findings.warnings:
        blocks.append(Table("Warnings from the runs", ["warning"], [[text] for text in findings.warnings]))
    return Section("Missing cells and warnings", blocks or ["Nothing is missing, and no run gave a warning."])


def _provenance(runs: list[StoredRun]) -> Section:
    keys = ["commit", "device", "dtype", "ranks"]

    def environment(run: StoredRun) -> tuple[str, ...]:
        packages = ", ".join(f"{name} {version}" for name, version in sorted(run.facts("packages").items()))
        return *(str(run.provenance.get(key) or "unknown") for key in keys), packages

    environments = group_by(runs, environment)
    summary = [[str(i), *facts, str(len(own))] for i, (facts, own) in enumerate(environments.items(), 1)]
    each = [
        [
            run.folder.name,
            spell(run.settings, sorted(run.settings), short=False),
            str(run.facts("timings").get("finished", "")),
            str(i),
            f"{took:.1f}" if isinstance(took := run.facts("timings").get("seconds"), int | float) else "",
        ]
        for i, own in enumerate(environments.values(), 1)
        for run in own
    ]
    return Section(
        "Provenance",
        [
            Table("Environments", ["environment", *keys, "packages", "runs"], summary, 6),
            Table("Runs", ["folder", "settings", "finished", "environment", "seconds"], each, 3, folded=True),
        ],
    )


def _draw(plots: list[Plot], pdf: bool) -> tuple[dict[str, bytes], dict[int, dict[str, str]]]:
    """The figures' files by name, and what the page needs of each plot by its id."""
    named: dict[str, Plot] = {}
    for stem, same in group_by({id(plot): plot for plot in plots}.values(), lambda plot: plot.stem).items():
        named |= {f"{stem}-{number}": plot for number, plot in enumerate(same, 1)}
    widths = {name: plot.figure.get_figwidth() for name, plot in named.items()}
    figures = figure_files({name: plot.figure for name, plot in named.items()}, pdf)
    shown = {
        id(plot): {
            "file": f"{name}.{'pdf' if pdf else 'png'}",
            "png": b64encode(figures[f"{name}.png"]).decode(),
            "pixels": f"{125 * widths[name]:.0f}",
        }
        for name, plot in named.items()
    }
    return figures, shown


def write_report(output_dir: Path, *words: str) -> Path:
    """Write <output_dir>/report.html and <output_dir>/figures/, and return the page's path."""
    folder, page = output_dir / "figures", output_dir / "report.html"
    view = View.of(output_dir, [word for word in words if word not in ("pdf=true", "pdf=false")])
    findings = analyse_folder(output_dir, view)
    runs = [run for own in findings.runs.values() for run in own]
    source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    with matplotlib.style.context(["default", STYLE]), showing(view.names):
        sections = [
            section
            for study, analysis in findings.analyses.items()
            if analysis.sheets
            for section in tables_of(findings.runs[study], []).sections(analysis, findings.runs[study])
            if section.blocks
        ]
        plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
        figures, shown = _draw(plots, pdf="pdf=false" not in words)
        html = template.render(
            name=output_dir.resolve().name,
            n_runs=len(runs),
            selection=view.notes,
            n_missing=len(findings.missing),
            n_warnings=len(findings.warnings),
            sections=[*sections, _omissions(findings), _provenance(runs)],
            kind=lambda block: type(block).__name__,
            save=lambda plot: shown[id(plot)],
        )
    publish(
        output_dir,
        Folder(output_dir, {page.name: html.encode()}, is_report),
        Folder(folder, figures, partial(is_figure, shown=figures_of(page), drawn=figures)),
    )
    return page
