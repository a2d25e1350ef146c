"""Summarise Arrow data, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.moments.stored import Selection, Stored
from polars_regstats.request.first_rows import FIRST_ROWS


def read(source: Any, selection: Selection) -> Stored:
    """Read a table, a dataset, a reader or an iterable of batches."""
    import pyarrow as pa
    import pyarrow.dataset

    if isinstance(source, pa.Table | pa.RecordBatch):
        source = pa.table(source).to_batches(max_chunksize=2**17) or [source]
    elif isinstance(source, pyarrow.dataset.Dataset):
        source = _scan(source, selection)
    elif isinstance(source, pyarrow.dataset.Scanner):
        source = source.to_reader()
    elif isinstance(source, str | pl.DataFrame) or not isinstance(source, Iterable):
        problem = f"expected Arrow data, not {type(source)}"
        raise TypeError(
            hinted(problem, "see `from_parquet` for paths and `from_polars` for frames")
        )

    frames = map(pl.DataFrame, source)
    first = _first_rows(frames)
    if not first:
        problem = "the source has no batches"
        raise ValueError(hinted(problem, "a reader or a generator can be read only once"))
    job = selection.judged(pl.concat(_alike(first, first[0].schema)))
    return Stored.of(job, _alike(chain(first, frames), first[0].schema))


def _first_rows(frames: Iterator[pl.DataFrame]) -> list[pl.DataFrame]:
    """Enough batches to judge the columns by."""
    first, height = [], 0
    while height <= FIRST_ROWS and (frame := next(frames, None)) is not None:
        first.append(frame)
        height += frame.height
    return first


def _scan(dataset: Any, selection: Selection) -> Iterator[Any]:
    """Read only the columns that are wanted, and little ahead."""
    little = {"batch_readahead": 1, "fragment_readahead": 1}
    job = selection.job(pl.DataFrame(dataset.schema.empty_table()))
    if job.defaulted:
        selection.judged(pl.DataFrame(dataset.head(FIRST_ROWS + 1, **little)))
    plain = sorted({c.source for c in job.inputs if isinstance(c.source, int)})
    computed = any(isinstance(column.source, pl.Expr) for column in job.inputs)
    names = dataset.schema.names if computed else [dataset.schema.names[i] for i in plain]
    yield dataset.schema.empty_table().select(names)
    yield from dataset.to_batches(columns=names, **little)


def _alike(frames: Iterable[pl.DataFrame], schema: pl.Schema) -> Iterator[pl.DataFrame]:
    for number, frame in enumerate(frames):
        if frame.schema != schema:
            problem = f"batch {number} has {frame.schema}, but the first has {schema}"
            raise pl.exceptions.SchemaError(hinted(problem, "cast the batches to one schema"))
        yield frame
