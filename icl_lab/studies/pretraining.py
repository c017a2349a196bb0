"""Training a model from scratch on generated data, for the studies in which the right answer is known.

A model lives in `<output_dir>/models/`, named by what decides its weights, so that runs which differ only in
how they evaluate it train it once.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from transformers import GPT2Config

from icl_lab.config import Cell, NonNegative, Positive, Share
from icl_lab.engine.memory import Accumulator
from icl_lab.errors import UserError
from icl_lab.files import fingerprint, locked, write_atomic
from icl_lab.methods.training import Progress, load_progress, save_progress, seeded
from icl_lab.progress import progress_bar
from icl_lab.runs.format import Settings
from icl_lab.seeds import stream
from icl_lab.studies.study import Study

log = logging.getLogger(__name__)

CURVE = "losses.safetensors"  # written last, so it marks a whole training
CURVE_POINTS = 100  # in a run's provenance

TOO_LARGE = "Training on a single sequence does not fit in GPU memory. Lower study.layers or study.width."

# The mean loss of the model, at a step, on some rows of the batch that the step's stream gives.
Loss = Callable[[nn.Module, int, np.random.Generator, slice], Tensor]


@dataclass(frozen=True)
class FromScratch(Study):
    pretrained = False
    splits_over_ranks = False

    layers: Positive
    width: Positive
    heads: Positive
    steps: Positive
    batch_size: Positive
    lr: NonNegative
    warmup: Share  # of the steps, over which the rate rises
    decay: Literal["linear", "none"]

    def own_settings(self, *names: str) -> Settings:
        values = {f"study.{name}": getattr(self, name) for name in names}
        return {key: ",".join(map(str, v)) if isinstance(v, tuple) else v for key, v in values.items()}

    def schedule_settings(self) -> Settings:
        return self.own_settings(*(field.name for field in fields(FromScratch)))

    def rate(self, step: int) -> float:
        rising = max(1, round(self.warmup * self.steps))
        if step < rising:
            return self.lr * (step + 1) / rising
        return self.lr * ((self.steps - step) / (self.steps - rising) if self.decay == "linear" else 1)

    def gpt2_config(self, vocabulary: int, positions: int) -> GPT2Config:
        """Without dropout: no batch is ever seen twice."""
        if self.width % self.heads:
            raise UserError(f"study.width={self.width} must be a multiple of study.heads={self.heads}.")
        settings: dict[str, Any] = {
            **{"vocab_size": vocabulary, "n_positions": positions},
            **{"n_layer": self.layers, "n_embd": self.width, "n_head": self.heads},
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
            **dict.fromkeys(("bos_token_id", "eos_token_id"), None),
        }
        return GPT2Config(activation_function="gelu_pytorch_tanh", use_cache=False, **settings)


class Training:
    """`identity` is all that decides the weights. They are kept after each of the steps in `keep`."""

    def __init__(
        self,
        study: FromScratch,
        cell: Cell,
        identity: Settings,
        build: Callable[[], nn.Module],
        loss: Loss,
        keep: Sequence[int] = (),
    ) -> None:
        self._study, self._cell, self._build, self._loss = study, cell, build, loss
        self.kept = sorted({*keep, study.steps})
        self.folder = cell.output_dir / "models" / f"{study.name}-{fingerprint(identity)[:12]}"

    def ensure(self, device: str) -> dict[str, Any]:
        """Train unless that is done. Returns notes for the run's provenance."""
        with locked(self.folder):
            if self._is_whole():
                log.info("Using the model in %s.", self.folder)
            else:
                self._train(device)
        losses = safetensors.torch.load_file(self.folder / CURVE)["losses"].double()
        parts = losses.tensor_split(min(CURVE_POINTS, len(losses)))
        return {
            "parameters": sum(weight.numel() for weight in self._fresh().parameters()),
            "training": {
                "model": self.folder.name,
                "steps": np.cumsum([len(part) for part in parts]).tolist(),
                "losses": [part.mean().item() for part in parts],
            },
        }

    def model(self, step: int, device: str) -> nn.Module:
        model = self._fresh()
        model.load_state_dict(safetensors.torch.load_file(self._weights(step)))
        return model.to(device).eval().requires_grad_(False)

    def _weights(self, step: int) -> Path:
        return self.folder / f"step-{step}.safetensors"

    def _fresh(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            seeded(self._cell.seed, "initial weights")
            return self._build()

    def _is_whole(self) -> bool:
        if not (self.folder / CURVE).exists():
            return False
        try:
            for path in (self.folder / CURVE, *map(self._weights, self.kept)):
                safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError):
            log.warning("The model in %s is damaged, so it is trained again.", self.folder)
            return False
        return True

    def _train(self, device: str) -> None:
        """A step's batch and rate depend on its number alone, so a resume is exact."""
        from accelerate import Accelerator

        study, checkpoint = self._study, self.folder / "training.pt"
        accelerator = Accelerator(cpu=device == "cpu", mixed_precision="no", gradient_accumulation_steps=1)
        model = self._fresh().to(device)
        adam = torch.optim.Adam(model.parameters(), study.lr, fused=True)
        parameters: list[Tensor] = list(model.parameters())
        losses = load_progress(checkpoint, parameters, adam).losses
        # The model stays bare: under a launcher, `prepare` would wrap it for ranks that it does not have.
        optimizer = accelerator.prepare_optimizer(adam, device_placement=False)
        accumulator = Accumulator(parameters, study.batch_size, [], TOO_LARGE)

        def loss(step: int, rows: slice) -> Tensor:
            return self._loss(model, step, stream(self._cell.seed, "training batch", step), rows)

        saved_at = time.monotonic()
        with progress_bar(study.steps, len(losses), "step", "Training") as bar, torch.enable_grad():
            for step in range(len(losses), study.steps):
                optimizer.param_groups[0]["lr"] = study.rate(step)
                losses.append(
                    accumulator.backward(partial(loss, step), study.batch_size, accelerator.backward)
                )
                accelerator.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                if not math.isfinite(losses[-1]):
                    raise UserError(f"The training loss is not finite at step {step + 1}. Lower study.lr.")
                if step + 1 in self.kept:
                    weights = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
                    write_atomic(self._weights(step + 1), safetensors.torch.save(weights))
                if time.monotonic() - saved_at >= self._cell.save_seconds:
                    save_progress(checkpoint, Progress(losses), parameters, adam)
                    saved_at = time.monotonic()
                bar.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
                bar.update()
        write_atomic(self.folder / CURVE, safetensors.torch.save({"losses": torch.tensor(losses)}))
        checkpoint.unlink(missing_ok=True)
