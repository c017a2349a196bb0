"""`study=lens`: cipher one word throughout a prompt, and ask every layer which word it expects there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from icl_lab.config import Cell, Positive, component_settings
from icl_lab.engine.lens import layer_ranks
from icl_lab.engine.residual import require_known_layers
from icl_lab.errors import UserError, require
from icl_lab.prompts.encoding import INPUT, Tokens
from icl_lab.prompts.lexicon import CONTENT_WORDS, tagged
from icl_lab.prompts.pool import Pool
from icl_lab.runs.format import Settings
from icl_lab.runs.work import Row
from icl_lab.seeds import stream
from icl_lab.studies.resources import Resources
from icl_lab.studies.study import Study, common_settings, digest_of

REVISION = 1  # as in the classify study

CELL_COLUMNS = ("model", "dataset", "cipher", "shots", "seed")
SCHEMA = pa.schema(
    {
        **dict.fromkeys(("model", "dataset", "cipher"), pa.string()),
        **dict.fromkeys(("shots", "seed", "item_id"), pa.int64()),
        **dict.fromkeys(("original", "substitute"), pa.string()),
        **dict.fromkeys(("occurrence", "layer", "rank_original", "rank_substitute"), pa.int64()),
        "rank_difference": pa.int64(),
    }
)


@dataclass(frozen=True)
class Probe:
    """One original word and its prompt. It is also one step of the work."""

    number: int
    original: int
    prompt: np.ndarray
    places: np.ndarray  # where a substitute stands for the original

    @property
    def items(self) -> tuple[int]:
        return (self.number,)

    @property
    def tokens(self) -> int:
        return len(self.prompt)


@dataclass(frozen=True)
class Lens(Study):
    name = "lens"
    final_norm: bool
    candidates: Positive
    originals: Positive

    def settings(self, cell: Cell, shared: Resources) -> Settings:
        needs = {
            "a model with weights": cell.model.has_weights,
            "cipher=bijective or nonbijective": cell.arm.build().name in ("bijective", "nonbijective"),
            "shots=1 or more": cell.shots > 0,
            "labels=gold": cell.labels.build().name == "gold",
            "method=icl": cell.method.build().name == "icl",
            "cipher.unit=token": cell.cipher.unit == "token",
            "cipher.words=all": cell.cipher.words == "all",
            "chat=false": not cell.chat,
            "retokenize=false": not cell.retokenize,
        }
        require("study=lens", needs)
        require_known_layers(shared.checkpoint(cell).architecture, "The logit lens")
        return {
            **component_settings("study", self),
            "revision": REVISION,
            **common_settings(cell, shared),
            "limit": min(cell.limit or self.originals, self.originals),
        }

    def prepare(self, cell: Cell, shared: Resources) -> "Probing":
        return Probing(self, cell, shared)


class Probing:
    schema = SCHEMA

    def __init__(self, study: Lens, cell: Cell, shared: Resources) -> None:
        self._study, self._cell, self._shared = study, cell, shared
        settings = study.settings(cell, shared)
        self._columns = {column: settings[column] for column in CELL_COLUMNS}
        self._probes = build_probes(study, cell, shared.pool(cell))
        longest, context = max(probe.tokens for probe in self._probes), shared.context_length(cell)
        if longest > (context or longest):
            raise UserError(
                f"A prompt needs {longest} tokens, but the model reads at most {context}. Lower shots."
            )
        self.item_ids = [probe.number for probe in self._probes]
        self.digest = digest_of(probe.prompt for probe in self._probes)
        few = f"Only {len(self._probes)} words are in {cell.shots} or more pool examples and could be probed."
        self.notes: dict[str, Any] = {
            "parameters": shared.checkpoint(cell).parameters,
            "warnings": [few] if len(self._probes) != settings["limit"] else [],
        }

    def plan(self, budget: int) -> list[Probe]:
        return self._probes

    def set_up(self, folder: Path, device: str) -> None:
        """The probes need nothing in common but the model."""

    def run(self, steps: Sequence[Probe], folder: Path, device: str) -> Iterator[list[Row]]:
        return self._rows(self._shared.model(self._cell, device), steps)

    def _rows(self, model: Any, steps: Sequence[Probe]) -> Iterator[list[Row]]:
        surfaces = self._shared.encoder(self._cell).surfaces
        for probe in steps:
            pairs = np.stack([np.full(len(probe.places), probe.original), probe.prompt[probe.places]], axis=1)
            ranks = layer_ranks(
                model, probe.prompt, (probe.places - 1).tolist(), pairs, self._study.final_norm
            )
            yield [
                {
                    **self._columns,
                    "item_id": probe.number,
                    "original": surfaces[probe.original].strip(),
                    "substitute": surfaces[pairs[occurrence, 1]].strip(),
                    "occurrence": occurrence + 1,
                    "layer": layer + 1,
                    "rank_original": original,
                    "rank_substitute": substitute,
                    "rank_difference": original - substitute,
                }
                for layer, per_place in enumerate(ranks.tolist())
                for occurrence, (original, substitute) in enumerate(per_place)
            ]


def build_probes(study: Lens, cell: Cell, pool: Pool) -> list[Probe]:
    """Both ciphers get the same originals and demonstrations, and a smaller limit the first of them."""
    words, surfaces = tagged(CONTENT_WORDS), pool.encoder.surfaces
    counts = pool.index.sum(axis=0)
    commonest = [token for token in np.argsort(-counts, kind="stable").tolist() if counts[token]]
    candidates = [token for token in commonest if surfaces[token][:1] == " " and surfaces[token][1:] in words]
    candidates = stream(cell.seed, "lens words").permutation(candidates[: study.candidates]).tolist()
    originals = [token for token in candidates if len(pool.holding(token)) >= cell.shots][: study.originals]
    substitutes = [token for token in candidates if token not in originals]
    if not originals or len(substitutes) < max(len(originals), 2):
        raise UserError(
            f"Of {len(candidates)} candidate words, {len(originals)} can be probed with shots={cell.shots}, "
            f"which leaves {len(substitutes)} substitutes. Lower shots or study.originals."
        )
    partners = stream(cell.seed, "lens key").permutation(substitutes)
    probes = []
    for number, original in enumerate(originals[: cell.limit]):
        demos = stream(cell.seed, "lens demonstrations", number).permutation(pool.holding(original))
        tokens = _demonstrations(pool, demos[: cell.shots].tolist())
        places = np.flatnonzero((tokens.ids == original) & (tokens.roles == INPUT))
        places = places[places > 0]  # nothing predicts the first token
        if cell.arm.build().name == "bijective":
            tokens.ids[places] = partners[number]
        else:
            tokens.ids[places] = stream(cell.seed, "lens draws", number).choice(substitutes, len(places))
        probes.append(Probe(number, original, tokens.ids, places))
    return probes


def _demonstrations(pool: Pool, positions: list[int]) -> Tokens:
    pieces = [Tokens.template(pool.encoder.bos)]
    for position in positions:
        example = pool.task.pool[position]
        first = position == positions[0]
        passage = (
            pool.read(example, "", pool.task.template.cue, opens=True) if first else pool.passage(position)
        )
        pieces += [passage.tokens, pool.encoder.answer(example.choices[example.label])]
    return Tokens.join(pieces)
