"""The matrix-product kernel as steps of the user's own plan.

    rows -> add a run's token -> fold each batch (streamable) -> solve

A stateless fold would emit a state for each batch, and large ones pile up. So each run of the plan
draws a number, its *token*, under which its folds find a `Pass` of their own. Each fold passes
that reading on as its output, and nothing else keeps it alive, so Polars frees it along with a run
that fails. No step collects a query: inside a streamable one, that would deadlock.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import polars as pl

from polars_regstats.scan.passes import Pass, Source

_TOKEN, _READING = "token", "reading"
_EVERY_BATCH = 2**31
_tokens = itertools.count()
_running: WeakValueDictionary[int, Pass[Any]] = WeakValueDictionary()
_starting = threading.Lock()


def scanned(
    start: Callable[[], Pass[Source]],
    solve: Callable[[Pass[Source]], pl.DataFrame],
    schema: pl.Schema,
) -> pl.LazyFrame:
    """Continue the job's plan with a reading, and give what `solve` makes of it."""
    job = start().job
    keys = job.key_names
    if keys:
        # A join lets a filter on the keys through to the scan, which an expression would stop.
        token = pl.LazyFrame({_TOKEN: [0]}).map_batches(_token_frame)
        rows = job.rows().join(token, how="cross", maintain_order="left")
    else:
        # Polars runs one join at a time, and would buffer a shared source for the others.
        draw = pl.lit(0).map_batches(_new_token, pl.Int64, returns_scalar=True)
        rows = job.rows().with_columns(draw.alias(_TOKEN))
    kept = {name: schema[name] for name in keys} | {_READING: pl.Object()}
    fold = partial(_fold, start, [pl.Series(name, dtype=schema[name]).clear(1) for name in keys])
    folded = rows.map_batches(
        fold,
        schema=kept,
        streamable=True,
        predicate_pushdown=bool(keys),
        validate_output_schema=False,  # once unpickled, Polars' Object is not equal to itself
    )
    if not keys:
        # Polars also feeds one whole-frame Python step at a time, but every `tail` at once.
        folded = folded.tail(_EVERY_BATCH)
    return by_group(folded, partial(_finish, start, solve), schema, keys)


def by_group(
    plan: pl.LazyFrame,
    step: Callable[[pl.DataFrame], pl.DataFrame],
    schema: pl.Schema,
    keys: list[str],
) -> pl.LazyFrame:
    """Add a Python step that treats each group apart, so that a filter on its keys may pass it.

    Polars would push any other filter down too, so the other columns leave the step in a struct.
    It would also push `head` down, but not past a filter, even one that keeps every row.
    """
    if not keys:
        return plan.map_batches(step, schema=schema)
    rest = {name: dtype for name, dtype in schema.items() if name not in keys}

    def packed(frame: pl.DataFrame) -> pl.DataFrame:
        result = step(frame)
        return pl.DataFrame([*result[:, : len(keys)], result[:, len(keys) :].to_struct("result")])

    narrow = {name: schema[name] for name in keys} | {"result": pl.Struct(rest)}
    plan = plan.map_batches(packed, schema=narrow, predicate_pushdown=True)
    return plan.filter(pl.col("result").is_not_null()).unnest("result")


def _new_token(_: object) -> int:
    return next(_tokens)


def _token_frame(_: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({_TOKEN: [next(_tokens)]})


def _fold(
    start: Callable[[], Pass[Any]], keys: list[pl.Series], batch: pl.DataFrame
) -> pl.DataFrame:
    """Fold a batch in, and pass its reading on; the null `keys` only keep their place."""
    reading = None
    if batch.height:
        with _starting:
            token = batch[_TOKEN][0]
            reading = _running[token] = _running.get(token) or start()
        reading.fold(batch)
    return pl.DataFrame([*keys, pl.Series(_READING, [reading], pl.Object)])


def _finish(
    start: Callable[[], Pass[Source]],
    solve: Callable[[Pass[Source]], pl.DataFrame],
    folded: pl.DataFrame,
) -> pl.DataFrame:
    # Exactly one reading must arrive, or none where there are no rows.
    [reading] = set(folded[_READING]) - {None} or [start()]
    return solve(reading)
