"""Where in its training a model is, going by the name of its folder or hub revision."""

import re
from pathlib import Path
from typing import Any

from icl_lab.files import read_json

STEP = re.compile(
    r"(.*?)(?<![a-z])(?:checkpoint|ckpt|step|iter)[-_]?([0-9]{1,15})(k?)(?![0-9a-z])", re.IGNORECASE
)


def step_of(model: str, revision: str | None = None, folder: Path | None = None) -> dict[str, Any] | None:
    """The `step`, and the `series` of checkpoints that it is one of."""
    series, name = (str(Path(model).parent), Path(model).name) if model.startswith("/") else (model, revision)
    state = read_json(folder / "trainer_state.json") if folder and model.startswith("/") else None
    if match := STEP.match(name or ""):
        stage = match[1].strip("-_")  # the steps of a second stage may start again
        return {"step": int(match[2]) * (1000 if match[3] else 1), "series": f"{series}/{stage}".rstrip("/")}
    if isinstance(state, dict) and isinstance(step := state.get("global_step"), int):
        return {"step": step, "series": model}  # a trainer's last model lies above its checkpoints
    return None


def step_in(provenance: dict[str, Any]) -> dict[str, Any] | None:
    """Of a stored run. It is no setting, since runs from before it was recorded keep their names."""
    found = provenance.get("checkpoint")
    if (
        isinstance(found, dict)
        and isinstance(found.get("step"), int)
        and isinstance(found.get("series"), str)
    ):
        return found
    return step_of(str(provenance["settings"].get("model")))
