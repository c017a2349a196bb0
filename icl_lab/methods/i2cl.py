"""Implicit in-context learning (Li et al., ICLR 2025): the demonstrations become one context vector.

Each of the 2L outputs `h` that a model adds to its residual stream becomes `lambda * v + beta * h`.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from icl_lab.checkpoints import Checkpoint
from icl_lab.config import NonNegative, UserPath
from icl_lab.declarations import Declared
from icl_lab.engine.memory import gpus_of
from icl_lab.engine.residual import additions, change_output, last_outputs, twin
from icl_lab.errors import UserError
from icl_lab.files import fingerprint
from icl_lab.methods.method import FITTED, Fitted, Fitting
from icl_lab.methods.training import Trained, label_loss, loss_notes, measure_loss, train
from icl_lab.prompts.lessons import Lesson, Lessons
from icl_lab.seeds import stream


def context_vector(model: Any, demonstrations: Sequence[Lesson]) -> Tensor:
    """[2L, width]: each addition at the last token of each demonstration run alone, averaged."""
    modules = additions(model)
    total = sum(last_outputs(model, modules, lesson.answered).double() for lesson in demonstrations)
    return (torch.as_tensor(total) / len(demonstrations)).float()


def injected(
    model: Any,
    vector: Tensor,
    coefficients: Tensor,
    noise: float = 0,
    draw: Callable[[Tensor], Tensor] = torch.randn_like,
) -> Any:
    """A twin of the model that mixes the vector in. `coefficients` is [2L, 2]: lambda and beta."""

    def mix(site: int, output: Tensor) -> Tensor:
        strength, beta = coefficients[site].to(output.device)
        # In float32, where a beta of 1.002 is not 1.
        mixed = torch.addcmul(strength * vector[site].to(output.device), output.float(), beta)
        if noise:
            mixed = mixed + noise * mixed.norm(dim=-1, keepdim=True).detach() * draw(mixed)
        return mixed.to(output.dtype)

    steered, vector = twin(model), vector.to(model.device)
    coefficients = coefficients.to(model.device)
    for site, module in enumerate(additions(steered)):
        change_output(module, partial(mix, site))
    return steered


def weights_fingerprint(model: Any) -> str:
    """Of a sample of every weight, rounded so that float32 and bfloat16 loads of one model agree."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: max(1, weight.numel() // 256)]
        digest.update(sample.bfloat16().float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def load_i2cl(path: Path) -> Fitted:
    fitted = Fitted.load(path / FITTED if path.is_dir() else path)
    if "coefficients" not in fitted.tensors:
        raise UserError(f"{path} holds no I2CL coefficients. Give the folder of a method=i2cl run.")
    return fitted


def require_same_model(fitted: Fitted, **identity: str) -> None:
    """`identity` is the `weights` fingerprint, or the `revision`, which is known before loading."""
    if any(fitted.notes.get(key, value) != value for key, value in identity.items()):
        raise UserError(
            f"These I2CL coefficients were calibrated for another model, {fitted.notes['model']} as it was "
            "then. Use that model, or calibrate anew."
        )


@dataclass(frozen=True)
class I2CL(Trained):
    name = "i2cl"
    initial_lambda: Annotated[float, Field(allow_inf_nan=False)]
    noise: NonNegative
    coefficients: Annotated[UserPath | None, Declared(was=None)]  # an earlier run's, in place of calibrating

    def settings(self, checkpoint: Checkpoint) -> dict[str, Any]:
        if self.coefficients is None:
            return super().settings(checkpoint)
        saved = load_i2cl(self.coefficients)
        require_same_model(saved, revision=checkpoint.revision)
        return {
            "method": self.name,
            "method.coefficients": fingerprint(saved.tensors["coefficients"].tolist()),
        }

    def vector(self, model: Any, demonstrations: Sequence[Lesson], seed: int) -> Tensor:
        return context_vector(model, demonstrations)

    def fit(self, model: Any, lessons: Lessons, fitting: Fitting) -> Fitted:
        demos, weights = lessons.demonstrations, weights_fingerprint(model)
        vector = self.vector(model, demos, fitting.seed)
        if self.coefficients is None:
            coefficients, notes = self._calibrate(model, vector, demos, fitting)
        else:
            saved = load_i2cl(self.coefficients)
            require_same_model(saved, weights=weights)
            coefficients, notes = saved.tensors["coefficients"], {}
        notes |= {"cached": vector.numel(), "trained": coefficients.numel()}
        identity = {"model": model.name_or_path, "weights": weights}
        return Fitted({"vector": vector, "coefficients": coefficients}, notes | identity)

    def adapt(self, model: Any, fitted: Fitted) -> Any:
        return injected(model, fitted.tensors["vector"], fitted.tensors["coefficients"])

    def _calibrate(
        self, model: Any, vector: Tensor, demos: Sequence[Lesson], fitting: Fitting
    ) -> tuple[Tensor, dict[str, Any]]:
        start = [[self.initial_lambda, 1.0]] * len(vector)
        coefficients = torch.tensor(start, device=model.device, requires_grad=True)
        whole, piece = (0, 0), slice(0)

        def draw(like: Tensor) -> Tensor:
            """For the whole batch, so that a row's noise is the same however the batch is cut."""
            return torch.randn_like(like.new_empty(*whole, like.shape[2]))[piece, : like.shape[1]]

        def before_piece(batch: list[Lesson], rows: slice) -> None:
            nonlocal whole, piece
            whole, piece = (len(batch), max(len(lesson.answered) for lesson in batch) - 1), rows

        clean, noisy = (injected(model, vector, coefficients, noise, draw) for noise in (0, self.noise))
        zero_shot, first = measure_loss(twin(model), demos), measure_loss(clean, demos)
        loss, gpus = partial(label_loss, noisy), gpus_of(model.parameters())
        progress = train(self, [coefficients], loss, demos, fitting, gpus, before_piece)
        return coefficients.detach().cpu(), loss_notes(progress, zero_shot, first, measure_loss(clean, demos))


class NoiseVector(I2CL):
    """The control: standard normal noise in place of the context vector, calibrated in the same way."""

    name = "noise_vector"

    def vector(self, model: Any, demonstrations: Sequence[Lesson], seed: int) -> Tensor:
        shape = len(additions(model)), model.config.hidden_size
        return torch.from_numpy(stream(seed, "noise vector").standard_normal(shape)).float()
