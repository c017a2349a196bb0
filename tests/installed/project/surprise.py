from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from icl_lab.engine.requests import Request
from icl_lab.engine.scoring import score_plain
from icl_lab.studies.study import CLASSIFYING, ItemWork, Study


@dataclass(frozen=True)
class Surprise(Study):
    """How surprised is the model by the first words of each test text?"""

    name = "surprise"
    ignores = (*CLASSIFYING, "arm", "shots")
    words: int

    def needs(self, cell):
        return {"study=surprise": ["expose its activations"]}

    def prepare(self, cell, resources):
        return Reading(self, cell, resources)


class Reading(ItemWork):
    schema = pa.schema({"model": pa.string(), "item_id": pa.int64(), "nats": pa.float64()})

    def rows(self, model, items):
        tokenizer = self.resources.checkpoint(self.cell).tokenizer
        for item in items:
            text = self.resources.task(self.cell).test[item].text
            first, *rest = tokenizer.encode(" ".join(text.split()[: self.study.words]))
            (logprob,) = score_plain(model, Request(np.array([first]), (tuple(rest),)))
            yield {"item_id": item, "nats": -float(logprob) / len(rest)}
