"""Summarise Arrow data, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.moments.selection import Selection
from polars_regstats.moments.summary import Summary


def read(source: Any, selection: Selection) -> Summary:
    """Read a table, a dataset, a reader or an iterable of batches."""
    import pyarrow as pa
    import pyarrow.dataset

    if isinstance(source, pa.Table | pa.RecordBatch):
        source = chain([source.slice(0, 0)], pa.table(source).to_reader(max_chunksize=2**17))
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
    first = next(frames, None)
    if first is None:
        problem = "the source has no batches"
        raise ValueError(hinted(problem, "a reader or a generator can be read only once"))
    return Summary.of(selection.job(first.clear()), _alike(chain([first], frames), first.schema))


def _scan(dataset: Any, selection: Selection) -> Iterator[Any]:
    """Read only the columns that are wanted, and little ahead."""
    inputs = selection.job(pl.DataFrame(dataset.schema.empty_table())).inputs
    plain = sorted({c.source for c in inputs if isinstance(c.source, int)})
    computed = any(isinstance(column.source, pl.Expr) for column in inputs)
    names = dataset.schema.names if computed else [dataset.schema.names[i] for i in plain]
    yield dataset.schema.empty_table().select(names)
    yield from dataset.to_batches(columns=names, batch_readahead=1, fragment_readahead=1)


def _alike(frames: Iterable[pl.DataFrame], schema: pl.Schema) -> Iterator[pl.DataFrame]:
    for number, frame in enumerate(frames):
        if frame.schema != schema:
            problem = f"batch {number} has {frame.schema}, but the first has {schema}"
            raise pl.exceptions.SchemaError(hinted(problem, "cast the batches to one schema"))
        yield frame
