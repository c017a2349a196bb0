"""I2CL that borrows from other tasks: those whose coefficients are like the new task's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from icl_lab.checkpoints import Checkpoint
from icl_lab.config import UserPath
from icl_lab.errors import UserError, require
from icl_lab.files import fingerprint
from icl_lab.methods.i2cl import I2CL, placement_of, weights_fingerprint
from icl_lab.methods.method import FITTED, Fitted, Fitting
from icl_lab.prompts.lessons import Lessons

PARTS = ("vector", "coefficients")


@dataclass(frozen=True)
class Transfer(I2CL):
    name = "i2cl_transfer"
    sources: UserPath = field(kw_only=True)
    threshold: Annotated[float, Field(ge=-1, le=1)] = field(kw_only=True)
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = field(kw_only=True)

    def settings(self, checkpoint: Checkpoint) -> dict[str, Any]:
        require(f"method={self.name}", {"method.coefficients=null": self.coefficients is None})
        if not (found := self._stored(revision=checkpoint.revision)):
            raise UserError(
                f"{self.sources} has no run of method=i2cl cipher=none with this model and these method "
                "keys. Run that on other tasks first, and give its output_dir as method.sources."
            )
        content = sorted(fingerprint(fitted.tensors["coefficients"].tolist()) for fitted in found)
        return super().settings(checkpoint) | {"method.sources": fingerprint(content)}

    def fit(self, model: Any, lessons: Lessons, fitting: Fitting) -> Fitted:
        stored, tasks = self._stored(weights=weights_fingerprint(model)), dict[str, list[Fitted]]()
        # Other runs of this task would bring in further demonstrations of it.
        for fitted in (fitted for fitted in stored if fitted.notes["task"] != lessons.task):
            tasks.setdefault(fitted.notes["task"], []).append(fitted)
        if not tasks:
            raise UserError(f"{self.sources} has no task but {lessons.task}. Run method=i2cl on others.")
        own = super().fit(model, lessons, fitting)
        tasks = {lessons.task: [own], **dict(sorted(tasks.items()))}
        vectors, coefficients = (
            torch.stack([torch.stack([run.tensors[part] for run in runs]).mean(0) for runs in tasks.values()])
            for part in PARTS
        )
        cosines = torch.cosine_similarity(coefficients.flatten(1), coefficients[:1].flatten(1))
        kept = (cosines > self.threshold) | (torch.arange(len(tasks)) == 0)
        weights = (cosines / self.temperature).masked_fill(~kept, -torch.inf).softmax(0)
        vector, start = (torch.tensordot(weights, each, 1) for each in (vectors, coefficients))
        again = replace(fitting, checkpoint=fitting.checkpoint and _second(fitting.checkpoint))
        calibrated, notes = self.calibrate(model, vector, start, lessons.demonstrations, again)
        notes["seconds"] += own.notes["seconds"]
        notes["chosen"] = {
            name: weight for name, weight in zip(tasks, weights.tolist(), strict=True) if weight
        }
        notes["cosines"] = dict(zip(tasks, cosines.tolist(), strict=True))
        notes["warnings"] += [f"No task has a cosine above {self.threshold:g}."] * (len(notes["chosen"]) == 1)
        return Fitted(dict(zip(PARTS, (vector, calibrated), strict=True)), own.notes | notes)

    def _stored(self, **identity: str) -> list[Fitted]:
        """The runs that calibrated plain I2CL as this method does."""
        found = map(Fitted.load, sorted(self.sources.glob(f"runs/*-i2cl-*/{FITTED}")))
        wanted = identity | {"method": I2CL.name, "recipe": self.recipe, "plain": True}
        return [f for f in found if wanted.items() <= f.notes.items() and placement_of(f) == self.placement]


def _second(checkpoint: Path) -> Path:
    return checkpoint.with_stem(f"{checkpoint.stem}-again")
