"""Settings as the tables see them: runs that belong together are given the same ones."""

from collections import defaultdict
from collections.abc import Hashable

from icl_lab.runs.format import CORRECTED, STEP, StoredRun
from icl_lab.runs.steps import step_in

SERIES = "model.series"
NAMING = ("model", "model.revision", "model.base", "model.tokenizer")


def align(runs: list[StoredRun]) -> None:
    for run in runs:
        if found := step_in(run.provenance):
            run.settings.update({STEP: found["step"], SERIES: found["series"]})
    _name_copies_alike(runs)
    _hide_corrections(runs)


def _name_copies_alike(runs: list[StoredRun]) -> None:
    """The same weights under several names get one: a hub id if there is any, or else the first path."""
    same: dict[Hashable, list[StoredRun]] = {}
    for run in runs:
        if marks := _marks(run):
            groups = {id(group): group for mark in marks if (group := same.get(mark))}
            merged, *others = sorted(groups.values(), key=len, reverse=True) or [[]]
            for joining in (run, *(other for group in others for other in group)):
                merged.append(joining)
                same |= dict.fromkeys(_marks(joining), merged)
    for group in {id(group): group for group in same.values()}.values():
        steps = {run.settings[STEP] for run in group if STEP in run.settings}
        # Two steps stay two points, even if training changed nothing between them.
        for step in steps if len(steps) > 1 else [None]:
            _rename([run for run in group if step in (None, run.settings.get(STEP))])


def _rename(copies: list[StoredRun]) -> None:
    def rank(run: StoredRun) -> tuple[object, ...]:
        return (
            STEP not in run.settings,
            _is_path(run, "model"),
            [str(run.settings.get(key)) for key in NAMING],
        )

    keys = (*NAMING, STEP, SERIES)
    names = {key: value for key, value in min(copies, key=rank).settings.items() if key in keys}
    for run in copies:
        for key in keys:
            run.settings.pop(key, None)
        run.settings.update(names)


def _marks(run: StoredRun) -> list[Hashable]:
    """Runs that share a mark read the same weights. Older runs have only the hash of the whole folder."""
    settings, content = run.settings, run.provenance.get("content")
    if not settings.get("model.revision") or settings.get("model.served"):
        return []
    # A control's revision is that of the folder which lends its tokenizer.
    path = next((key for key in ("model", "model.tokenizer") if _is_path(run, key)), None)
    folder = tuple(settings.get(key) for key in NAMING if key != path)
    return [folder, content] if isinstance(content, str) else [folder]


def _is_path(run: StoredRun, key: str) -> bool:
    return str(run.settings.get(key)).startswith("/")


def _hide_corrections(runs: list[StoredRun]) -> None:
    """A correction tells runs apart only where a model has runs on that data set from before it."""
    same = defaultdict(list)
    for run in runs:
        same[tuple(run.settings.get(key) for key in ("study", "model", "dataset"))].append(run)
    for group in same.values():
        known = set.intersection(*(set(str(run.provenance.get("corrections")).split(",")) for run in group))
        for run in group:
            if own := [
                name for name in str(run.settings.pop(CORRECTED, "")).split(",") if name not in {"", *known}
            ]:
                run.settings[CORRECTED] = ",".join(own)
