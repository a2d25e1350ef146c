"""The matrix-product kernel as steps of the user's own plan.

    rows -> add a run's token -> fold each batch (streamable) -> solve

A stateless fold would emit a state for each batch, and large ones pile up. So each run of the plan
starts a `Reading` of its own and is given its number, the *token*; the folds look it up, and the
last step takes it out. No step collects a query: inside a streamable one, that would deadlock.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import polars as pl

from polars_regstats.scan.reading import Reading, Source

_TOKEN = "token"
_tokens = itertools.count()
# By number, since a pickled plan has a copy of each step. The plan itself keeps a run alive, so
# one that fails is freed with it.
_running: WeakValueDictionary[int, _Run] = WeakValueDictionary()


def scanned(
    start: Callable[[], Reading[Source]],
    solve: Callable[[Reading[Source]], pl.DataFrame],
    schema: pl.Schema,
) -> pl.LazyFrame:
    """Continue the job's plan with a reading, and give what `solve` makes of it."""
    job, runs = start().job, _Runs(start, solve)
    keys = job.key_names
    if keys:
        # A join lets a filter on the keys through to the scan, which an expression would stop.
        token = pl.LazyFrame({_TOKEN: [0]}).map_batches(runs.start_frame)
        rows = job.rows().join(token, how="cross", maintain_order="left")
    else:
        # Polars runs one join at a time, and would buffer a shared source for the others.
        start_run = pl.lit(0).map_batches(runs.start, pl.Int64, returns_scalar=True)
        rows = job.rows().with_columns(start_run.alias(_TOKEN))
    kept = {name: schema[name] for name in keys} | {_TOKEN: pl.Int64()}
    fold = partial(_fold, [pl.Series(name, dtype=schema[name]).clear(1) for name in keys])
    folded = rows.map_batches(fold, schema=kept, streamable=True, predicate_pushdown=bool(keys))
    if not keys:
        ends = folded.select(least=pl.col(_TOKEN).min(), most=pl.col(_TOKEN).max())
        folded = ends.unpivot(value_name=_TOKEN)
    return by_group(folded, runs.finish, schema, keys)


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


def _fold(keys: list[pl.Series], batch: pl.DataFrame) -> pl.DataFrame:
    """Fold a batch in, and pass on its token; the null `keys` only keep their place in the plan."""
    token = batch[_TOKEN][0] if batch.height else None
    if token is not None:
        _running[token].reading.fold(batch)
    return pl.DataFrame([*keys, pl.Series(_TOKEN, [token], pl.Int64)])


@dataclass
class _Run:
    reading: Reading[Any]
    owner: dict[int, _Run]


class _Runs:
    """The runs of one plan that have started and not finished."""

    def __init__(self, start: Callable[[], Reading[Any]], solve: Callable[..., pl.DataFrame]):
        self._start, self._solve = start, solve
        self._alive: dict[int, _Run] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Runs, (self._start, self._solve)

    def start(self, _: object = None) -> int:
        token = next(_tokens)
        _running[token] = self._alive[token] = _Run(self._start(), self._alive)
        return token

    def start_frame(self, _: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame({_TOKEN: [self.start()]})

    def finish(self, folded: pl.DataFrame) -> pl.DataFrame:
        # Exactly one token must arrive, or none where there are no rows.
        [token] = set(folded[_TOKEN]) - {None} or [self.start()]
        return self._solve(_running[token].owner.pop(token).reading)
