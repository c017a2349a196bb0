"""The figures of the ICL ciphers paper, for cells that repeat one of its experiments."""

import csv
from functools import cache
from importlib.resources import files
from math import nan

from icl_lab.analysis.study import Row
from icl_lab.runs.format import Settings

NOTE = (
    "Paper: Fang et al., EMNLP 2025 (arXiv 2504.19395), with its own stars. Its Amazon set is not "
    "amazon_polarity, and its protocol differs in details (generated answers, text tokenized again, "
    "demonstrations drawn per arm, Wikipedia frequencies), so expect similar figures, not equal ones."
)
PROTOCOL = {
    "labels": "gold",
    "method": "icl",
    "cipher.unit": "token",
    "cipher.bands": 10,
    "dataset.template": "minimal",
    "sampling": "priority",
}


@cache
def _figures() -> dict[tuple[object, ...], dict[str, str]]:
    lines = files(__package__).joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    return {
        (row["model"], row["dataset"], float(row["shuffle"]), int(row["shots"]), row["words"]): row
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    }


def published(settings: Settings, baseline: str) -> Row:
    """The `published_*` columns; empty unless the cell matches."""
    matches = baseline == "nonbijective" and PROTOCOL.items() <= settings.items() and not settings.get("chat")
    key = tuple(settings.get(name) for name in ("model", "dataset", "shuffle", "shots", "cipher.words"))
    found = _figures().get(key, {}) if matches else {}
    return {
        **{
            f"published_{name}": float(found.get(name) or nan)
            for name in ("acc_bijective", "acc_baseline", "gap")
        },
        "published_significant": {"yes": True, "no": False}.get(found.get("significant", "")),
    }
