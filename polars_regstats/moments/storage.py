"""The file format of `Moments`, which docs/moments.md describes."""

from __future__ import annotations

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.columns import Column
from polars_regstats.errors import DataError, hinted
from polars_regstats.moments.summary import Summary
from polars_regstats.state.factor import Factor
from polars_regstats.state.numbers import MOST_LIMBS

VERSION = 1
_KEY = "polars_regstats.moments"
_TYPES = {
    kind.__name__: kind
    for kind in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
        *(pl.Float16, pl.Float32, pl.Float64, pl.Decimal, pl.Boolean),
        *(pl.Date, pl.Datetime, pl.Duration, pl.Time),
    )
}
_PARAMETERS = ("precision", "scale", "time_unit", "time_zone")


def write(summary: Summary, path: str | os.PathLike[str]) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file whole."""
    header = {
        "version": VERSION,
        "columns": [_describe(column) for column in summary.columns],
        "keys": [key.label for key in summary.keys],
        "weights": summary.weights,
    }
    series = [key.alias(f"key_{i}") for i, key in enumerate(summary.groups)]
    for name, (dtype, shape) in _fields(len(summary.columns)).items():
        values = pl.Series(name, getattr(summary.factor, name).ravel(), dtype)
        if shape:
            values = values.reshape((len(summary.factor), int(np.prod(shape)))).arr.to_list()
        series.append(values)
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            pl.DataFrame(series).write_parquet(file, metadata={_KEY: json.dumps(header)})
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Summary:
    """Load a file, or say why it is not one of ours."""
    content = Path(path).expanduser().read_bytes()
    try:
        metadata = pl.read_parquet_metadata(content)
        if _KEY not in metadata:
            problem = f"{path} is Parquet, but not a Moments file"
            raise DataError(hinted(problem, "to summarise its rows, use `Moments.from_parquet`"))
        header = json.loads(metadata[_KEY])
        if header["version"] > VERSION:
            problem = f"{path} has format version {header['version']}, newer than {VERSION}"
            raise DataError(hinted(problem, "upgrade polars-regstats"))
        return _parse(header, pl.read_parquet(content))
    except DataError:
        raise
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        problem = f"{path} is truncated, damaged or not a Moments file ({error})"
        raise DataError(hinted(problem, "restore it, or compute it again")) from error


def _fields(count: int) -> dict[str, tuple[pl.DataType, tuple[int, ...]]]:
    """The type of each array of the factor, and its shape for one group."""
    return {
        "rows": (pl.Int64(), ()),
        "n": (pl.Int64(), ()),
        "freedom": (pl.Float64(), ()),
        "log_weight": (pl.Float64(), ()),
        "infinite": (pl.Boolean(), (count,)),
        "anchor": (pl.Float64(), (count, MOST_LIMBS)),
        "r": (pl.Float64(), (count + 1, count + 1)),
    }


def _describe(column: Column) -> dict[str, Any]:
    parameters = {
        name: getattr(column.dtype, name) for name in _PARAMETERS if hasattr(column.dtype, name)
    }
    return {"name": column.label, "type": type(column.dtype).__name__, "parameters": parameters}


def _parse(header: dict[str, Any], table: pl.DataFrame) -> Summary:
    columns = tuple(
        Column(c["name"], _TYPES[c["type"]](**c["parameters"])) for c in header["columns"]
    )
    groups = pl.DataFrame([table[f"key_{i}"].alias(f"k{i}") for i in range(len(header["keys"]))])
    keys = tuple(map(Column, header["keys"], groups.dtypes))
    if groups.is_duplicated().any() if keys else table.height != 1:
        raise ValueError("a group does not have exactly one row")
    arrays = {}
    for name, (dtype, shape) in _fields(len(columns)).items():
        values = table[name].explode(empty_as_null=False) if shape else table[name]
        if values.dtype != dtype or values.has_nulls():
            raise ValueError(f"{name!r} is not all {dtype}")
        arrays[name] = values.to_numpy(writable=True).reshape(table.height, *shape)
    return Summary(columns, keys, header["weights"], groups, Factor(**arrays))
