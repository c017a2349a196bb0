"""Gap and accuracy rows as tables for people."""

from collections.abc import Callable
from math import isnan

from icl_lab.analysis.classify import published
from icl_lab.analysis.classify.compare import set_order
from icl_lab.analysis.collect import group_by
from icl_lab.analysis.naming import model_order, natural, qualified
from icl_lab.analysis.render import Columns, interval, listing, number, p_text
from icl_lab.analysis.stats import ALPHA
from icl_lab.analysis.study import Row, Table

HEADINGS = {"model_name": "model", "dataset_name": "data set", "shuffle": "rate", "shots": "shots"}
BASELINES = {
    "nonbijective": "the paper's baseline",
    "nonbijective_matched": "noise of matched word frequency",
    "rekeyed": "the query under another key",
    "swapped": "the same substitutes with other meanings",
    "none": "plain text: the cipher's cost, not learning",
}
READING = (
    "Gap = accuracy under the learnable (bijective) cipher minus accuracy under the baseline, in points. "
    "If its 95% interval includes 0, the run shows no clear difference."
)
CONTROL = "overlap is a control with no pre-training: its gap is what matching tokens alone achieves."
ENTRIES = (
    "Entries such as 63.1 (+4.8)* give the bijective accuracy and the gap. 'missing' marks one that lacks "
    "an arm; an empty one was not run."
)


def stars(row: Row) -> str:
    return "*" * ((row["p_value"] < ALPHA) + (row["p_holm"] < ALPHA))


def star_note(gaps: list[Row]) -> str:
    family = max(row["holm_family"] for row in gaps)
    size = f" (family of {family})" if family else ""
    return f"* unadjusted exact p < 0.05; ** also after Holm's adjustment{size}."


def reading_notes(gaps: list[Row]) -> list[str]:
    control = [CONTROL] if any(row["model"] == "overlap" for row in gaps) else []
    paper = [published.NOTE] if any(map(in_paper, gaps)) else []
    return [" ".join([READING, star_note(gaps), *control]), *paper]


def in_paper(row: Row) -> bool:
    return "gap" in row and not isnan(row["published_gap"])


def our_cell(row: Row) -> str:
    if "gap" not in row:
        return "missing"
    return f"{number(row['acc_bijective'])} ({number(row['gap'], '+.1f')}){stars(row)}"


def paper_cell(row: Row) -> str:
    if not in_paper(row):
        return ""
    accuracy = "" if isnan(row["published_acc_bijective"]) else f"{row['published_acc_bijective']:.1f} "
    return f"{accuracy}({row['published_gap']:+.1f}){'*' if row['published_significant'] else ''}"


def shown(row: Row, key: str) -> str:
    return str(row[key]).removesuffix(".0") if key == "shuffle" else str(row[key])


def against(row: Row) -> str:
    return qualified(f"bijective against {row['baseline']}", row["variant"])


def baseline_order(row: Row) -> tuple[object, ...]:
    return row["baseline"] == "none", row["baseline"]


def in_order(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (baseline_order(row), set_order(row)))


def _span(rows: list[Row], key: str) -> str:
    low, high = min(row[key] for row in rows), max(row[key] for row in rows)
    return f"{low}" if low == high else f"{low} to {high}"


def _pivot(rows: list[Row], title: str, down: list[str], across: str) -> Table:
    def order(row: Row, key: str) -> object:
        return (
            model_order(row)
            if key == "model_name"
            else natural(row[key])
            if key == "dataset_name"
            else row[key]
        )

    rows = sorted(rows, key=lambda row: [order(row, key) for key in down])
    lines = group_by(rows, lambda row: tuple(shown(row, key) for key in down))
    if across != "model_name":  # a lone point is no sweep, and the by-model layout has it
        lines = {names: line for names, line in lines.items() if len(line) > 1} or lines
    rows = sorted((row for line in lines.values() for row in line), key=lambda row: [order(row, across)])
    columns = list(dict.fromkeys(shown(row, across) for row in rows))
    body = []
    for names, line in lines.items():
        at = {shown(row, across): row for row in line}
        body.append([*names, *(our_cell(at[column]) if column in at else "" for column in columns)])
        if any(map(in_paper, line)):
            body.append([f"{names[0]}, paper", *names[1:], *(paper_cell(at.get(c, {})) for c in columns)])
    if whole := [row for row in rows if "gap" in row]:
        title += f". Items: {_span(whole, 'n_items')}; seeds: {_span(whole, 'n_seeds')}. {star_note(whole)}"
    heads = {"model_name": "{}", "shots": "{} shots", "shuffle": "r={}"}[across]
    return Table(title, [*(HEADINGS[key] for key in down), *map(heads.format, columns)], body, len(down))


def layouts(rows: list[Row]) -> list[Table]:
    """The paper's two layouts and one by rate. A row without a gap is a run set that lacks an arm."""
    rows = in_order(rows)
    by_model = group_by(rows, lambda row: f"Data set by model, {row['shots']} shots: {against(row)}")
    tables = [
        _pivot(same, title, ["dataset_name", "shuffle"], "model_name") for title, same in by_model.items()
    ]
    for name, across, other in (("shots", "shots", "shuffle"), ("shuffle rate", "shuffle", "shots")):
        for title, same in group_by(rows, against).items():
            tables.append(
                _pivot(same, f"Data set by {name}: {title}", ["dataset_name", other, "model_name"], across)
            )
    return tables


def _both(name: str, spec: str = ".1f") -> Callable[[Row], str]:
    return lambda row: " / ".join(number(row[f"{name}_{arm}"], spec) for arm in ("bijective", "baseline"))


PLACE: Columns = {
    "model": lambda row: row["model_name"],
    "rate": lambda row: shown(row, "shuffle"),
    "shots": lambda row: shown(row, "shots"),
}
SIZE: Columns = {"items": lambda row: str(row["n_items"]), "seeds": lambda row: str(row["n_seeds"])}
GAP: Columns = {
    **SIZE,
    "bijective": lambda row: number(row["acc_bijective"]),
    "baseline": lambda row: number(row["acc_baseline"]),
    "gap": lambda row: number(row["gap"], "+.1f") + stars(row),
    "95% interval": interval,
    "p": lambda row: p_text(row["p_value"]),
    "Holm p": lambda row: p_text(row["p_holm"]),
}
SHARPER: Columns = {
    "log-prob. gap": lambda row: f"{number(row['logprob_gap'], '+.3f')} {interval(row, 'logprob_', '+.3f')}",
    "AUC gap": lambda row: f"{number(row['auc_gap'], '+.1f')} {interval(row, 'auc_')}",
    "macro-F1": _both("f1"),
    "discordant": lambda row: f"{row['only_bijective']} / {row['only_baseline']}",
    "seed SD": lambda row: number(row["gap_seed_sd"]),
    "detectable": lambda row: number(row["detectable_gap"]),
    "% ciphered": _both("ciphered_share"),
    "prompt tokens": _both("prompt_tokens", ".0f"),
}


def _listings(gaps: list[Row], columns: Columns, suffix: str = "") -> list[Table]:
    def title(row: Row) -> str:
        meaning = f" ({BASELINES[row['baseline']]})" if row["baseline"] in BASELINES else ""
        return f"{row['dataset_name']}: {against(row)}{suffix or meaning}"

    return [listing(name, same, PLACE | columns) for name, same in group_by(in_order(gaps), title).items()]


def gap_tables(gaps: list[Row]) -> list[Table]:
    def unparsable(row: Row) -> str:
        return (
            _both("unparsable", "d")(row) if row["unparsable_bijective"] or row["unparsable_baseline"] else ""
        )

    return _listings(gaps, GAP | {"unparsable": unparsable, "paper": paper_cell})


def sharper_tables(gaps: list[Row]) -> list[Table]:
    return _listings(gaps, SHARPER, ", further measures (pairs are bijective / baseline)")


def accuracy_tables(arms: list[Row]) -> list[Table]:
    columns: Columns = {
        "model": PLACE["model"],
        "cipher": lambda row: row["cipher"],
        **PLACE,
        **SIZE,
        "accuracy": lambda row: number(row["acc"]),
        "95% interval": lambda row: interval(row, "acc_", ".1f"),
        "macro-F1": lambda row: number(row["f1"]),
        "unparsable": lambda row: str(row["unparsable"] or ""),
    }
    groups = group_by(arms, lambda row: qualified(f"{row['dataset_name']}: accuracy", row["variant"]))
    return [listing(title, same, columns, 4) for title, same in groups.items()]
