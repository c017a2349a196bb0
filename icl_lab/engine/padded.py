"""Scoring with one padded row for each continuation: slower than packing, but it can be differentiated."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from icl_lab.engine.precision import exact_float32
from icl_lab.engine.requests import Request


@dataclass(frozen=True)
class Layout:
    """Padding is on the right, where no real token of a causal model can see it."""

    ids: Tensor  # [rows, width]
    prompt_ends: Tensor  # [rows] the position of each prompt's last token
    reads: Tensor  # [reads, 4]: row, position, target token, and the choice it belongs to
    n_choices: list[int]  # per request


def lay_out(requests: Sequence[Request]) -> Layout:
    rows: list[Tensor] = []
    ends, reads, number = [], [], 0
    for request in requests:
        end, row_of = len(request.prompt) - 1, dict[tuple[int, ...], int]()
        for choice in request.choices:
            if (stem := choice[:-1]) not in row_of:
                row_of[stem] = len(rows)
                rows.append(torch.tensor([*request.prompt.tolist(), *stem]))
                ends.append(end)
            reads += [(row_of[stem], end + step, token, number) for step, token in enumerate(choice)]
            number += 1
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return Layout(
        ids, torch.tensor(ends), torch.tensor(reads), [len(request.choices) for request in requests]
    )


@exact_float32()
def choice_logprobs(model: nn.Module, layout: Layout) -> tuple[Tensor, ...]:
    """Per request, the summed log-probability of each choice. The model may be wrapped by peft."""
    device = next(model.parameters()).device
    # Positions count from the end, since prompt tuning puts tokens of its own in front.
    places = layout.reads[:, :2] - torch.tensor([0, layout.ids.shape[1]])
    places, place_of_read = places.unique(dim=0, return_inverse=True)

    def answers_only(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][places[:, 0], places[:, 1]][None]

    ids = layout.ids.to(device)
    with model.get_output_embeddings().register_forward_pre_hook(answers_only):  # type: ignore[operator]
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits[0]
    logprobs = logits.float().log_softmax(dim=-1)[place_of_read, layout.reads[:, 2]]
    sums = logprobs.new_zeros(sum(layout.n_choices)).index_add(
        0, layout.reads[:, 3].to(logits.device), logprobs
    )
    return sums.split(layout.n_choices)
