"""Where in its training a model is, going by the name of its folder or hub revision."""

import re
from pathlib import Path
from typing import Any

from icl_lab.files import read_json, write_json

LEARNT_LATER = "step.json"  # in the folder of a run that was finished before its revision's name was known
NAMED = re.compile(
    r"(.*)(?<![a-z])(?:checkpoint|ckpt|step|iter)[-_]?"
    r"((?>[0-9]+(?:_[0-9]{3})*(?:\.[0-9]+(?=k))?))(k?)(?![a-z]|\.[0-9])(.*)",
    re.IGNORECASE,
)
TOKENS = re.compile(r"[-_]tokens?[-_]?[0-9.]+[kmbt]?", re.IGNORECASE)  # grows along with the step


def step_of(model: str, revision: str | None = None, folder: Path | None = None) -> dict[str, Any] | None:
    """The `step`, and the `series` of checkpoints that it is one of."""
    is_folder = model.startswith("/")
    home = str(Path(model).parent.parent) if is_folder else model
    name = model.removeprefix(home).lstrip("/") if is_folder else revision or ""
    if match := NAMED.match(name):
        # A second stage may start its steps again, and another suffix is another training.
        parts = home.rstrip("/"), match[1].strip("-_/"), TOKENS.sub("", match[4]).strip("-_/")
        step = round(float(match[2][:15]) * (1000 if match[3] else 1))
        return {"step": step, "series": "/".join([parts[0], *filter(None, parts[1:])]) or "/"}
    state = read_json(folder / "trainer_state.json") if folder and is_folder else None
    # A trainer's last model lies above its checkpoints. It may be the best one, of an earlier step.
    if (
        isinstance(state, dict)
        and isinstance(state.get("global_step"), int)
        and not state.get("best_model_checkpoint")
    ):
        return {"step": state["global_step"], "series": model}
    return None


def step_in(folder: Path, provenance: dict[str, Any]) -> dict[str, Any] | None:
    """Of a stored run. It is no setting, since runs from before it was recorded keep their names."""
    found = provenance.get("checkpoint") or read_json(folder / LEARNT_LATER)
    if (
        isinstance(found, dict)
        and isinstance(found.get("step"), int)
        and isinstance(found.get("series"), str)
    ):
        return found
    return step_of(str(provenance["settings"].get("model")))


def note_step(folder: Path, model: str, revision: str | None) -> None:
    """For a finished run, which `main` and `step143000` may both stand for."""
    if (found := step_of(model, revision)) and not model.startswith("/"):
        write_json(folder / LEARNT_LATER, found)
