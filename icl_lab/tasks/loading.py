"""From a data set's config to its pool and test examples."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from icl_lab.config import DatasetConfig, FileDataset
from icl_lab.errors import UserError, suggest
from icl_lab.files import fingerprint
from icl_lab.tasks.examples import Example, Form, Task
from icl_lab.tasks.own.task import load_own_task
from icl_lab.tasks.sources import carve, read_split, subsample

BLANK = "_"
BLANK_FIELDS = {"before_blank", "after_blank"}


def load_task(config: DatasetConfig, data_dir: Path | None) -> Task:
    if isinstance(config, FileDataset):
        return load_own_task(config)
    if config.template not in config.templates:
        raise UserError(
            f"{config.name} has no template '{config.template}'. {suggest(config.template, config.templates)}"
        )
    template = config.templates[config.template]
    if len(template.choices) != len(config.label_values):
        raise UserError(
            f"{config.name} has {len(config.label_values)} label_values but {len(template.choices)} "
            "choices. Give one choice for each value, in the same order."
        )
    if len(set(template.choices)) < len(template.choices):
        raise UserError(f"The template of {config.name} has a choice twice. Give each class its own.")
    table, pool_rows = _usable_rows(config, config.train_split, data_dir)
    if config.holdout is None:
        test, test_print = _examples(
            config, config.test_split, *_usable_rows(config, config.test_split, data_dir)
        )
    else:
        pool_rows, test_rows = (pool_rows[part] for part in carve(len(pool_rows), config.holdout, "holdout"))
        test, test_print = _examples(config, config.train_split, table, test_rows)
    pool_rows = pool_rows[subsample(len(pool_rows), config.pool_limit)]
    pool, pool_print = _examples(config, config.train_split, table, pool_rows)
    return Task(config.name, template, pool, test, fingerprint([pool_print, test_print]))


def _usable_rows(config: DatasetConfig, split: str, data_dir: Path | None) -> tuple[pa.Table, np.ndarray]:
    table = read_split(config, split, data_dir)
    rows = np.arange(table.num_rows)
    if config.skip_labels and config.label_column in table.column_names:
        rows = rows[
            [str(label) not in config.skip_labels for label in table[config.label_column].to_pylist()]
        ]
    if len(rows) == 0:
        raise UserError(f"{config.name}, split '{split}' has no rows. Check the data.")
    return table, rows


def _examples(
    config: DatasetConfig, split: str, table: pa.Table, row_numbers: np.ndarray
) -> tuple[tuple[Example, ...], str]:
    """The examples, and a fingerprint of what they were made from."""
    where, template, ids = (
        f"{config.name}, split '{split}'",
        config.templates[config.template],
        row_numbers.tolist(),
    )
    try:
        forms = [Form(text) for text in (template.input, *template.choices)]
    except ValueError as error:
        raise UserError(f"The template of {config.name} is malformed: {error}. Write {{column}}.") from error
    rows = _select_columns(table, config, forms, where).take(ids).to_pylist()
    examples = []
    for row_id, row in zip(ids, rows, strict=True):
        try:
            examples.append(_example(row_id, row, config, forms))
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{where}, row {row_id}: {error}. Mend the row or the data set's YAML."
            ) from error
    return tuple(examples), fingerprint([ids, [example.label for example in examples], rows])


def _select_columns(table: pa.Table, config: DatasetConfig, forms: list[Form], where: str) -> pa.Table:
    columns = {config.label_column}.union(*(form.columns for form in forms))
    if config.blank_column:
        columns = columns - BLANK_FIELDS | {config.blank_column}
    for column in sorted(columns - set(table.column_names)):
        raise UserError(f"{where} has no column '{column}'. {suggest(column, table.column_names)}")
    return table.select(sorted(columns))


def _example(row_id: int, row: dict[str, Any], config: DatasetConfig, forms: list[Form]) -> Example:
    label = str(row[config.label_column])
    if label not in config.label_values:
        raise ValueError(f"the label '{label}' is not one of {', '.join(config.label_values)}")
    fields = {column: _stripped(value) for column, value in row.items()}
    if config.blank_column:
        before, blank, after = (fields[config.blank_column] or "").partition(BLANK)
        if not blank:
            raise ValueError(f"'{config.blank_column}' has no blank ({BLANK})")
        fields |= {"before_blank": before.rstrip(), "after_blank": after}
    text, spans = forms[0].fill(fields)
    if not spans and not config.blank_column:
        raise ValueError("the text is empty")
    choices = tuple(form.fill(fields)[0] for form in forms[1:])
    if not all(choices):
        raise ValueError("a choice is empty")
    return Example(row_id, text, spans, choices, config.label_values.index(label))


def _stripped(value: Any) -> Any:
    if isinstance(value, list):
        return [_stripped(item) for item in value]
    return value.strip() if isinstance(value, str) else value
