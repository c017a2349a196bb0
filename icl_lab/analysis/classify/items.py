"""One classification run as arrays in item order, and the measures that need no second arm."""

from dataclasses import dataclass
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icl_lab.analysis import stats
from icl_lab.analysis.collect import read_columns
from icl_lab.analysis.stats import spread, with_interval
from icl_lab.analysis.study import Row
from icl_lab.runs.format import StoredRun

COUNTS = ("n_prompt_tokens", "n_input_tokens", "n_ciphered_tokens", "n_dropped_demos")


@dataclass(frozen=True)
class Items:
    ids: np.ndarray
    labels: np.ndarray
    correct: np.ndarray  # 0 or 1
    gold_logprob: np.ndarray  # normalized over the choices; NaN where the run has no scores
    auc: stats.Auc
    f1: float
    chance: float
    unparsable: int
    totals: dict[str, float]  # COUNTS, summed over items


def _logprobs(table: pa.Table) -> np.ndarray:
    """(items, choices), with -inf past an item's last choice; all NaN unless every item has finite scores."""
    if "logprobs" in table.column_names and not table["logprobs"].null_count:
        lengths = pc.list_value_length(table["logprobs"]).to_numpy()
        flat = pc.list_flatten(table["logprobs"]).to_numpy().astype(float)
        if lengths.min() > 1 and np.isfinite(flat).all():
            if (table["label"].to_numpy() >= lengths).any():
                raise ValueError("a label lies outside its item's choices")
            matrix = np.full((len(lengths), lengths.max()), -np.inf)
            matrix[np.arange(lengths.max()) < lengths[:, None]] = flat
            return matrix
    return np.full((table.num_rows, pc.max(table["label"]).as_py() + 1), nan)


def read_items(run: StoredRun) -> Items:
    required = ["item_id", "label", "prediction", "correct"]
    table = read_columns(run, required, ["logprobs", *COUNTS]).sort_by("item_id")
    ids, labels, predictions, correct = (table[name].to_numpy() for name in required)
    if (ids[1:] == ids[:-1]).any():
        raise ValueError("an item appears twice")
    if labels.min() < 0 or (correct != (labels == predictions)).any():
        raise ValueError("label, prediction and correct contradict each other")
    logprobs = _logprobs(table)
    scored = not np.isnan(logprobs).any()
    gold = logprobs[np.arange(len(ids)), labels]
    return Items(
        ids=ids,
        labels=labels,
        correct=correct.astype(int),
        gold_logprob=gold - np.logaddexp.reduce(logprobs, axis=1) if scored else gold,
        auc=stats.auc(labels, logprobs),
        f1=stats.macro_f1(labels, predictions),
        chance=float(np.mean(1 / np.isfinite(logprobs).sum(axis=1))) if scored else nan,
        unparsable=int((predictions < 0).sum()),
        totals={
            name: float(table[name].to_numpy().astype(float).sum()) if name in table.column_names else nan
            for name in COUNTS
        },
    )


def same_items(runs: list[Items]) -> bool:
    return all(np.array_equal(run.ids, runs[0].ids) for run in runs)


def measure_arm(seeds: list[Items]) -> Row:
    """One cipher's measures over its seeds, which hold the same items."""
    correct = np.array([run.correct for run in seeds])  # (seeds, items)
    totals = {name: sum(run.totals[name] for run in seeds) for name in COUNTS}
    return {
        **with_interval("acc", "acc_", stats.accuracy_interval(correct.mean(axis=0))),
        "acc_seed_sd": spread(100 * correct.mean(axis=1)),
        "f1": 100 * float(np.mean([run.f1 for run in seeds])),
        "auc": 100 * float(np.mean([run.auc.value for run in seeds])),
        "logprob": float(np.mean([run.gold_logprob for run in seeds])),
        "ciphered_share": 100 * totals["n_ciphered_tokens"] / (totals["n_input_tokens"] or nan),
        "prompt_tokens": totals["n_prompt_tokens"] / correct.size,
        "dropped_demos": totals["n_dropped_demos"] / correct.size,
        "unparsable": sum(run.unparsable for run in seeds),
    }
