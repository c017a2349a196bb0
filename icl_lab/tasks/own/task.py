"""From a user's files to a task: rows, template, and a split if there is no test file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from icl_lab.config import FileDataset, Template
from icl_lab.errors import UserError
from icl_lab.files import fingerprint
from icl_lab.seeds import stream
from icl_lab.tasks.examples import Example, Form, Task
from icl_lab.tasks.own.classes import MAX_CLASSES, Row, classification, multiple_choice
from icl_lab.tasks.own.formats import column_key, read_records
from icl_lab.tasks.own.values import as_label, as_text, label_key
from icl_lab.tasks.sources import carve, subsample

TEXT, OPTIONS = "text", "options"  # the fields that a template can have beside the file's columns
MAX_ROWS = 1_000_000


def load_own_task(config: FileDataset) -> Task:
    wording, cue = _wording(config)
    columns = {name: config.text_column if name == TEXT else name for name in _fields(config, wording)}
    if config.sheet and config.test == config.train and config.test_sheet in (None, config.sheet):
        raise UserError(f"The sheet '{config.sheet}' would be both pool and test. Set dataset.test_sheet.")
    skipped: set[str] = set()
    train = _rows(config, config.train, config.sheet, columns, skipped)
    test = (
        _rows(config, config.test, config.test_sheet or config.sheet, columns, skipped) if config.test else {}
    )
    for label in set(map(label_key, config.skip_labels)) - skipped:
        raise UserError(f"No row has the label '{label}'. Check dataset.skip_labels.")
    if config.choice_columns:
        classes = multiple_choice(config, [*train.values(), *test.values()])
        if len(set(classes.labels)) == 1 and config.template != "continuation":
            raise UserError(
                f"{config.train}: the answer is option {classes.names[classes.labels[0]]} in every row, "
                "a single class. Shuffle the options, or set dataset.template=continuation."
            )
    else:
        classes = classification(config, list(train.values()), list(test.values()))

    template = _template(config, wording, cue, classes.names)
    form, labels = Form(template.input), iter(classes.labels)

    def example(number: int, row: Row) -> Example:
        choices = row.options if config.template == "continuation" else classes.names
        return Example(number, *form.fill({OPTIONS: row.options} | row.fields), choices, next(labels))

    pool, held = ([example(*pair) for pair in rows.items()] for rows in (train, test))
    if config.test_sheet and not config.test:
        raise UserError("dataset.test_sheet needs dataset.test. Give it the workbook's path too.")
    if not config.test:
        pool, held = _split(config, pool)
    if config.holdout:
        pool, held = ([pool[at] for at in part] for part in carve(len(pool), config.holdout, "holdout"))
    pool = [pool[at] for at in subsample(len(pool), config.pool_limit)]
    # Of the rows as read, so that saving the file in another way is no new run, and editing it is one.
    content = [
        [(e.id, [e.text[a:b] for a, b in e.spans], e.choices, e.label) for e in part] for part in (pool, held)
    ]
    return Task(config.name, template, tuple(pool), tuple(held), fingerprint(content))


def _wording(config: FileDataset) -> tuple[str, str]:
    """The template's input and cue. `minimal` never takes the user's, since it must not name the task."""
    minimal = ("Input: {text}", "\nOutput:")
    if config.choice_columns:
        minimal = ("Question: {text}\nOptions:\n{options}", "\nAnswer:")
    if config.template == "minimal":
        return minimal
    if config.template == "continuation" and config.choice_columns:
        minimal = ("{text}", "")
    elif config.template != "natural" or (config.input is None and config.cue is None):
        raise UserError(
            f"dataset.template={config.template} does not fit. A file has minimal; natural, if you set "
            "dataset.input or dataset.cue; and continuation, if you set dataset.choice_columns."
        )
    # A shell passes \n on as two characters.
    wording, cue = (
        default if own is None else own.replace("\\n", "\n")
        for own, default in zip((config.input, config.cue), minimal, strict=True)
    )
    return wording, cue.rstrip(" ")


def _fields(config: FileDataset, wording: str) -> list[str]:
    try:
        fields = {field for _, field in Form(wording).parts if field is not None}
    except ValueError as error:
        raise UserError(f"dataset.input is malformed: {error}. Write {{text}} or {{column}}.") from error
    if not (fields - {OPTIONS} if config.choice_columns else fields) or any(
        not field or field.isdigit() or set(field) & set(".[") for field in fields
    ):
        raise UserError("dataset.input needs {text}, or the plain names of columns in braces.")
    if config.choice_columns:
        if OPTIONS not in fields and config.template != "continuation":
            raise UserError("dataset.input must show the options. Put {options} in it.")
        fields.discard(OPTIONS)
    shown = {column_key(config.text_column if field == TEXT else field) for field in fields}
    if column_key(config.label_column) in shown:
        raise UserError(
            f"The prompt would show the label column '{config.label_column}' as input. Choose another."
        )
    return sorted(fields)


def _template(config: FileDataset, wording: str, cue: str, names: tuple[str, ...]) -> Template:
    if not config.choice_columns:
        return Template(wording, cue, tuple(name.replace("{", "{{").replace("}", "}}") for name in names))
    options = [f"{{{OPTIONS}[{number}]}}" for number in range(len(names))]
    listed = "\n".join(f"{name} {option}" for name, option in zip(names, options, strict=True))
    choices = tuple(options) if config.template == "continuation" else names
    return Template(wording.replace(f"{{{OPTIONS}}}", listed), cue, choices)


def _rows(
    config: FileDataset, path: Path, sheet: str | None, columns: dict[str, str], skipped: set[str]
) -> dict[int, Row]:
    """By number among the file's data rows. The labels that it leaves out are added to `skipped`."""
    option_columns, to_skip = config.choice_columns or (), set(map(label_key, config.skip_labels))
    wanted = [*columns.values(), config.label_column, *option_columns]
    rows, labels = {}, set[str]()
    for number, (where, values) in enumerate(read_records(path, wanted, config.encoding, sheet)):
        if number == MAX_ROWS:
            raise UserError(f"{path} has more than {MAX_ROWS:,} rows. Use a sample of it.")
        label = as_label(as_text(values[config.label_column], where, config.label_column))
        if label_key(label) in to_skip:
            skipped.add(label_key(label))
        else:
            fields = {name: as_text(values[column], where, column) for name, column in columns.items()}
            rows[number] = Row(where, fields, tuple(_options(values, where, option_columns)), label)
            labels.add(label_key(label))
        if len(labels) > MAX_CLASSES and not option_columns:
            break  # refused below, without reading on
    if not rows:
        raise UserError(f"{path} has no rows to use. Check the file, and dataset.skip_labels.")
    return rows


def _options(values: dict[str, object], where: str, columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        value = values[column]
        if len(columns) == 1 and not isinstance(value, list):
            raise UserError(
                f"{where}: '{column}' is not a list. Give dataset.choice_columns a column for each option."
            )
        yield from (
            as_text(option, where, column) for option in (value if isinstance(value, list) else [value])
        )


def _split(config: FileDataset, examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """The same share of every class is set aside, and at least one example of it stays in the pool."""
    tested = set()
    for label in {example.label for example in examples}:
        members = [example.id for example in examples if example.label == label]
        count = min(max(1, round(config.test_share * len(members))), len(members) - 1)
        tested.update(stream(config.split_seed, "split", label).permutation(members)[:count].tolist())
    if not tested:
        raise UserError(f"{config.train} has too few rows to split. Add rows, or give dataset.test.")
    return [e for e in examples if e.id not in tested], [e for e in examples if e.id in tested]
