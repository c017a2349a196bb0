"""Short names for cells that still show every setting in which they differ."""

import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from icl_lab.analysis.collect import frozen, group_by, without
from icl_lab.analysis.study import Row
from icl_lab.runs.format import Settings

AXES = ("model", "dataset", "shuffle", "shots")
# Hashes mean nothing to a reader, so they are shown only where no readable setting explains them.
DATA_HASHES = ("dataset.fingerprint", "dataset.format")
FREQUENCY_HASH = "frequencies.fingerprint"
TEMPLATE = "dataset.template"


class Name(NamedTuple):
    """With `shuffle` and `shots`, this tells a cell from every other in its folder."""

    model_name: str
    dataset_name: str
    variant: str


def spell(settings: Settings, keys: Iterable[str], short: bool = True) -> str:
    """`key=value, ...` as on the command line."""

    def value(key: str) -> str:
        if not isinstance(raw := settings.get(key, "unset"), str):
            return "null" if raw is None else str(raw).lower()
        return re.sub(r"\b([0-9a-f]{8})[0-9a-f]{8,}\b", r"\1", raw) if short else raw

    return ", ".join(f"{key}={value(key)}" for key in keys)


def differing(cells: list[Settings], keys: Iterable[str] | None = None) -> list[str]:
    """The keys that are not the same in every cell; being absent is a difference."""
    keys = sorted(set[str]().union(*cells)) if keys is None else keys
    return [key for key in keys if len({cell.get(key, ...) for cell in cells}) > 1]


def short_models(ids: Iterable[str]) -> dict[str, str]:
    """The last part of each id, or the whole id where two end alike."""
    endings = group_by(set(ids), lambda full: full.rstrip("/").rpartition("/")[2] or full)
    return {full: end if len(same) == 1 else full for end, same in endings.items() for full in same}


def _differing_within(cells: list[Settings], scope: list[str], keys: list[str]) -> list[list[str]]:
    """Per cell, those of `keys` that differ among the cells that agree with it on `scope`."""

    def place(cell: Settings) -> Hashable:
        return tuple(cell.get(key, ...) for key in scope)

    found = {at: differing(same, keys) for at, same in group_by(cells, place).items()}
    return [found[place(cell)] for cell in cells]


def qualified(name: str, detail: str) -> str:
    return f"{name} [{detail}]" if detail else name


def name_cells(cells: list[Settings]) -> list[Name]:
    """Settings of a model or a data set go into its name; any others that vary make up the variant."""
    keys = sorted(set[str]().union(*cells) - {*AXES, *DATA_HASHES, FREQUENCY_HASH})
    of_model = [key for key in keys if key.startswith("model.")]
    of_data = [key for key in keys if key.startswith("dataset.") or key == "limit"]
    # A key that a whole model lacks (`overlap` has no chat template) is not by that alone a variant.
    within_a_model = set[str]().union(*_differing_within(cells, ["model"], keys))
    varying = [k for k in keys if k in within_a_model or len({cell[k] for cell in cells if k in cell}) > 1]
    others = [key for key in varying if key not in of_model + of_data]

    model_keys = _differing_within(cells, ["model"], of_model)
    model_hashes = _differing_within(cells, ["model", *of_model, *others], [FREQUENCY_HASH])
    data_keys = _differing_within(cells, ["dataset"], of_data)
    for cell, own in zip(cells, data_keys, strict=True):
        # Among data sets with different templates, only the paper's goes without saying.
        if TEMPLATE in varying and TEMPLATE not in own and cell.get(TEMPLATE, "minimal") != "minimal":
            own.append(TEMPLATE)
    data_hashes = _differing_within(cells, ["dataset", *of_data], list(DATA_HASHES))
    models = short_models(str(cell["model"]) for cell in cells)
    names = [
        Name(
            qualified(models[str(cell["model"])], spell(cell, model_keys[i] + model_hashes[i])),
            qualified(str(cell["dataset"]), spell(cell, data_keys[i] + data_hashes[i])),
            spell(cell, [key for key in others if key in cell]),
        )
        for i, cell in enumerate(cells)
    ]
    places = group_by(range(len(cells)), lambda i: (names[i], cells[i].get("shuffle"), cells[i].get("shots")))
    for alike in places.values():
        rest = differing([cells[i] for i in alike])
        for i in alike if rest else []:
            variant = ", ".join(filter(None, [names[i].variant, spell(cells[i], rest, short=False)]))
            names[i] = names[i]._replace(variant=variant)
    return names


def names_apart_from(cells: list[Settings], hidden: Callable[[str], bool]) -> list[Name]:
    """As `name_cells`, for a table that shows the `hidden` keys in some other way."""
    reduced = [without(cell, [key for key in cell if hidden(key)]) for cell in cells]
    unique = {frozen(cell): cell for cell in reduced}
    names = dict(zip(unique, name_cells(list(unique.values())), strict=True))
    return [names[frozen(cell)] for cell in reduced]


def describe(row: Row) -> str:
    """A cell in one line, from its name and settings."""
    axes = spell(row, [key for key in ("shuffle", "shots") if key in row])
    return ", ".join(filter(None, [row["model_name"], row["dataset_name"], axes, row["variant"]]))


def common_settings(cells: list[Settings]) -> str:
    """The settings that names leave out because no cell departs from them."""
    hidden = {"study", "revision", "model.revision", *AXES, *DATA_HASHES, FREQUENCY_HASH}
    keys = sorted(cells[0].keys() - hidden - set(differing(cells)))
    return f"In every cell: {spell(cells[0], keys)}." if keys else ""


def natural(text: str) -> list[Any]:
    """A sort key that puts 8B before 70B."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", text))]


def model_order(row: Row) -> tuple[Any, ...]:
    """Small models first, and the control after the models."""
    return row["model"] == "overlap", row.get("parameters") or 0, natural(row["model_name"])


def with_settings(row: Row, settings: Settings) -> Row:
    """Append the settings as columns; one that has a statistic's name gets a prefix."""
    return row | {f"settings.{k}" if k in row and row[k] != v else k: v for k, v in sorted(settings.items())}
