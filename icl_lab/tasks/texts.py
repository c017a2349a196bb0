"""A data set's texts without template or labels, or those of a plain text file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from icl_lab.config import DatasetConfig, FileDataset
from icl_lab.errors import UserError, require
from icl_lab.files import fingerprint
from icl_lab.tasks.loading import load_task
from icl_lab.tasks.own.formats import read_prose, read_records
from icl_lab.tasks.own.task import MAX_ROWS
from icl_lab.tasks.own.values import as_text, tidy
from icl_lab.tasks.sources import subsample

# A longer text is cut at a space, so that one chapter cannot fill a whole context.
_PIECE = re.compile(r"\S.{0,1999}(?=\s|$)|\S{2000}", re.DOTALL)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
MAX_LINES = 20  # to a paragraph, on average. Rarer blank lines are strays in a list of texts.


@dataclass(frozen=True)
class Texts:
    texts: tuple[str, ...]  # no two differ only in case or spacing
    fingerprint: str


def load_texts(config: DatasetConfig, data_dir: Path | None) -> Texts:
    """Those of the train split, or of the train file."""
    if isinstance(config, FileDataset):
        whole = list(islice(_of_file(config), MAX_ROWS + 1))
        if len(whole) > MAX_ROWS:
            raise UserError(f"{config.train} has more than {MAX_ROWS:,} texts. Use a sample of it.")
        whole = [whole[at] for at in subsample(len(whole), config.pool_limit)]
    else:
        pool = load_task(config, data_dir).pool
        whole = ["\n".join(example.text[start:end] for start, end in example.spans) for example in pool]
    distinct: dict[str, str] = {}
    for text in whole:
        for piece in _PIECE.findall(text):
            distinct.setdefault("".join(piece.casefold().split()), piece.rstrip())
    texts = tuple(distinct.values())
    return Texts(texts, fingerprint(texts))


def _of_file(config: FileDataset) -> Iterator[str]:
    path, column = config.train, config.text_column
    needs = {"dataset.skip_labels=[]": not config.skip_labels, "dataset.input=null": config.input is None}
    require("study=decipher reads the whole of dataset.text_column and no other, so it", needs)
    if (prose := read_prose(path, column, config.label_column, config.encoding)) is None:
        records = read_records(path, [column], config.encoding, config.sheet)
        return (as_text(values[column], where, column) for where, values in records)
    text = tidy(prose)
    paragraphs, lines = _PARAGRAPH_BREAK.split(text), text.split("\n")
    wrapped = len(paragraphs) > 1 and len(lines) <= MAX_LINES * len(paragraphs)
    return (" ".join(part.split()) for part in (paragraphs if wrapped else lines) if part.strip())
