"""Whether a server holds our tokenizer, and still the weights that it held before."""

from pathlib import Path
from typing import Any

import numpy as np

from icl_lab.errors import UserError
from icl_lab.files import read_json
from icl_lab.prompts.encoding import Encoder
from icl_lab.served.dialects import Echoing

CHUNK = 2048  # ids in one request
PROBE = "The ferry left before dawn, and nobody on the pier could say which island it would reach first."
# Nats a token. It must allow for rounding in 16 bits, and so can miss slight tuning.
MAX_DRIFT = 0.1


def require_same_tokenizer(server: Echoing, encoder: Encoder) -> None:
    """Every ordinary id must mean the same text. How the server would split a text does not matter."""
    ids = [
        token
        for token, text in enumerate(encoder.surfaces)
        if token not in encoder.reserved and text.isprintable() and "\ufffd" not in text
    ]
    for start in range(0, len(ids), CHUNK):
        chunk = ids[start : start + CHUNK]
        # Decoders differ in the spaces that they tidy away.
        if server.text_of(chunk).replace(" ", "") != encoder.decode(chunk).replace(" ", ""):
            raise UserError(
                f"{server.card['id']} on {server.connection.url} has another tokenizer: the ids from "
                f"{chunk[0]} to {chunk[-1]} stand for other text. Set model.tokenizer to the model's own."
            )


def signature(server: Echoing, encoder: Encoder) -> dict[str, Any]:
    """No server names its weights, so they are told by how they score one sentence."""
    first, *rest = [*encoder.bos, *encoder.plain_ids([PROBE])[0]]
    return server.description() | {"logprobs": server.logprobs([first], rest)}


def require_same_weights(server: Echoing, now: dict[str, Any], record: Path) -> None:
    """`record` holds the signature from when the first run of this name began."""
    if not isinstance(then := read_json(record), dict):
        return
    same_description = {**then, "logprobs": None} == {**now, "logprobs": None}
    if not same_description or np.abs(np.subtract(then["logprobs"], now["logprobs"])).mean() > MAX_DRIFT:
        raise UserError(
            f"{server.card['id']} on {server.connection.url} is not the model that gave this folder's runs "
            "of that name. Serve that one again, or give this one a new label: model.revision=<any word>."
        )
