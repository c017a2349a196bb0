"""Arrow data that is read a batch at a time, so that memory follows the rows which are kept."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from icl_lab.errors import UserError, first_line

BATCH = 1024


@dataclass(frozen=True)
class Split:
    schema: pa.Schema
    rows: np.ndarray  # the rows of the source that belong to it, in rising order
    batches: Callable[[list[str]], Iterable[pa.RecordBatch]]  # of these columns, over the whole source

    @staticmethod
    def of(table: pa.Table) -> "Split":
        return Split(
            table.schema, np.arange(table.num_rows), lambda names: table.select(names).to_batches(BATCH)
        )

    @staticmethod
    def of_parquet(path: Path, fix: str) -> "Split":
        def unreadable(error: Exception) -> UserError:
            return UserError(f"Cannot read {path} as parquet: {first_line(error)} {fix}")

        def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
            try:
                with open_parquet(path) as file:
                    yield from file.iter_batches(BATCH, columns=names, use_threads=False)
            except (OSError, pa.ArrowException) as error:
                raise unreadable(error) from error

        try:
            with open_parquet(path) as file:
                return Split(file.schema_arrow, np.arange(file.metadata.num_rows), batches)
        except (OSError, pa.ArrowException) as error:
            raise unreadable(error) from error

    def only(self, numbers: Sequence[int] | np.ndarray) -> "Split":
        return replace(self, rows=self.rows[numbers])

    def read(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        start = 0
        for batch in self.batches(list(names)):
            first, stop = np.searchsorted(self.rows, [start, start + len(batch)])
            kept = batch if stop - first == len(batch) else batch.take(self.rows[first:stop] - start)
            yield from kept.to_pylist()
            start += len(batch)

    def class_names(self, column: str) -> list[str] | None:
        """Those of a `ClassLabel`, which `datasets` keeps in the schema."""
        try:
            feature = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][column]
            return list(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else None
        except (LookupError, TypeError, ValueError):
            return None


def open_parquet(path: Path, **options: Any) -> pq.ParquetFile:
    """Unbuffered, a whole row group would be held."""
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20, **options)
