"""Figures of gaps, accuracy and label interventions."""

from collections.abc import Callable, Iterator
from math import isnan, log10

from icl_lab.analysis import by_step
from icl_lab.analysis.classify.cautions import rate_note
from icl_lab.analysis.classify.compare import set_order
from icl_lab.analysis.classify.labels import condition_order, heading_of, size_text
from icl_lab.analysis.classify.layouts import BASELINES, against, in_order, in_paper, shown
from icl_lab.analysis.collect import group_by
from icl_lab.analysis.naming import model_order, qualified
from icl_lab.analysis.plotting import Look, Panel, chunks, curves, dot_chart, line_chart, looks
from icl_lab.analysis.stats import Estimate, estimate_in
from icl_lab.analysis.study import Plot, Row

GAP_AXIS = "Gap (points)"
GAP_AXIS_LONG = "Gap: bijective minus baseline (points)"
ACCURACY_AXIS = "Accuracy (%)"
BARS = "Bars are 95% intervals over items, and also over seeds where there are two or more."
PANELS = 4
PAPER = "published, against nonbijective"


def _gap(row: Row) -> Estimate:
    return estimate_in(row, "gap")


def _accuracy(row: Row) -> Estimate:
    return estimate_in(row, "acc", "acc_")


def _chance(rows: list[Row]) -> set[float]:
    return {round(row["chance"], 6) for row in rows if not isnan(row["chance"])}


def _cipher_looks(ciphers: set[str]) -> dict[str, Look]:
    return looks(["bijective", *BASELINES, *sorted(ciphers)]) | {PAPER: Look("#000000", "x")}


def _place(row: Row) -> str:
    return f"{row['dataset_name']}, r={shown(row, 'shuffle')}, {row['shots']} shots"


def _dots(row: Row) -> Iterator[tuple[str, Estimate]]:
    yield row["baseline"], _gap(row)
    if in_paper(row):
        yield PAPER, Estimate(row["published_gap"])


def forest(gaps: list[Row]) -> Iterator[Plot]:
    style = _cipher_looks({row["baseline"] for row in gaps})
    # The cost of the cipher is often ten times the other gaps, and would flatten them on one axis.
    parts = group_by(in_order(gaps), lambda row: (row["baseline"] == "none", row["variant"]))
    for (_, variant), rows in parts.items():
        places = group_by(sorted(rows, key=set_order), lambda row: f"{_place(row)}: {row['model_name']}")
        lines = [(label, dict(dot for row in own for dot in _dots(row))) for label, own in places.items()]
        for part in chunks(lines, 24):
            figure = dot_chart(qualified("Gaps, by baseline", variant), part, GAP_AXIS_LONG, style)
            yield Plot("forest", f"Each run set's gap against each baseline. {BARS}", figure)


def sweeps(arms: list[Row], gaps: list[Row], axis: str) -> Iterator[Plot]:
    """Accuracy above and gap below, against `axis` (shuffle or shots), with a column per model."""
    stem, x_label = ("by_rate", "Shuffle rate r") if axis == "shuffle" else ("by_shots", "Shots")
    style = _cipher_looks({row["cipher"] for row in arms})

    def fixed(row: Row) -> str:
        other = f"{row['shots']} shots" if axis == "shuffle" else f"r={shown(row, 'shuffle')}"
        return qualified(f"{row['dataset_name']}, {other}", row["variant"])

    def x(row: Row) -> float:
        return row[axis]

    gaps_at = group_by(gaps, lambda row: (fixed(row), row["model_name"]))
    for title, rows in group_by(arms, fixed).items():
        models = group_by(sorted(rows, key=model_order), lambda row: row["model_name"])
        swept = [name for name, own in models.items() if len(set(map(x, own))) > 1]
        for names in chunks(swept, PANELS):
            above = [Panel(n, curves(models[n], "cipher", x, _accuracy), _chance(models[n])) for n in names]
            own_gaps = [[g for g in gaps_at.get((title, n), []) if g["baseline"] != "none"] for n in names]
            if not any(own_gaps):
                own_gaps = [gaps_at.get((title, name), []) for name in names]
            below = [Panel("", curves(own, "baseline", x, _gap), [0]) for own in own_gaps]
            panels = {ACCURACY_AXIS: above} | ({GAP_AXIS: below} if any(own_gaps) else {})
            ticks = {x(row): shown(row, axis) for name in names for row in models[name]}
            text = "Accuracy under each cipher; the dashed line is chance. "
            text += "Below, bijective minus the baseline of that colour. " if any(own_gaps) else ""
            text += f"{mixed} " if axis == "shuffle" and (mixed := rate_note(rows)) else ""
            yield Plot(stem, text + BARS, line_chart(title, panels, x_label, ticks, style))


def steps(gaps: list[Row]) -> Iterator[Plot | str]:
    text = f"The gap against each baseline, at each checkpoint. {BARS}"
    return by_step.plots("by_step", gaps, lambda row: {row["baseline"]: _gap(row)}, GAP_AXIS, text)


def model_against_model(gaps: list[Row]) -> Iterator[Plot]:
    style = looks(row["model_name"] for row in sorted(gaps, key=model_order))
    text = f"Gaps of different models on the same settings. {BARS} contrast=model tests one against another."
    for title, rows in group_by(in_order(gaps), against).items():
        places = group_by(rows, _place).items()
        lines = [
            (label, {row["model_name"]: _gap(row) for row in own}) for label, own in places if len(own) > 1
        ]
        for part in chunks(lines, max(1, 60 // len(style))):
            yield Plot("model_against_model", text, dot_chart(f"Models, {title}", part, GAP_AXIS_LONG, style))


def label_figures(rows: list[Row]) -> Iterator[Plot]:
    rows = sorted(rows, key=condition_order)
    style = looks(row["condition"] for row in rows)
    text = f"random shows task recognition, abstract task learning, gold both. Dashed: chance. {BARS}"

    def panel(title: str, own: list[Row], x: Callable[[Row], float]) -> Panel:
        return Panel(title, curves(own, "condition", x, _accuracy), _chance(own))

    def size(row: Row) -> float:
        return log10(row["parameters"])

    for title, same in group_by(rows, heading_of).items():
        models = group_by(sorted(same, key=model_order), lambda row: row["model_name"])
        ticks = {row["shots"]: str(row["shots"]) for row in same}
        for names in chunks(list(models), PANELS):
            panels = [panel(name, models[name], lambda row: row["shots"]) for name in names]
            yield Plot(
                "labels_by_shots", text, line_chart(title, {ACCURACY_AXIS: panels}, "Shots", ticks, style)
            )
        # Models of one size (base and instruct) would share a point, so only the figure above shows them.
        sizes = group_by((own for own in models.values() if own[0]["parameters"]), lambda own: size(own[0]))
        alone = [owners[0] for owners in sizes.values() if len(owners) == 1]
        if len(alone) < 2:
            continue
        sized = [row for own in alone for row in own]
        by_shots = sorted(group_by(sized, lambda row: row["shots"]).items())
        ticks = {size(row): size_text(row) for row in sized}
        listed = f" Models: {', '.join(own[0]['model_name'] for own in alone)}."
        for part in chunks(by_shots, PANELS):
            panels = [panel(f"{shots} shots", own, size) for shots, own in part]
            figure = line_chart(title, {ACCURACY_AXIS: panels}, "Parameters (log scale)", ticks, style)
            yield Plot("labels_by_size", text + listed, figure)
