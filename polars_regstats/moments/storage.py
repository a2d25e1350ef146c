"""The file format of `Moments`, which docs/moments.md describes."""

from __future__ import annotations

import io
import json
import os
import stat
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.moments.stored import Stored
from polars_regstats.numeric import anchor
from polars_regstats.request.columns import Column
from polars_regstats.state.factor import Factor

VERSION = 1
_KEY = "polars_regstats.moments"
# The file's SHA-256, taken with zeros in its place. It is checked before a parser sees the bytes.
_SEAL_KEY, _SEAL = "polars_regstats.checksum", b"polars_regstats-sha256:"
_BLANK = b"0" * 64
_TYPES = {
    kind.__name__: kind
    for kind in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128),
        *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128),
        *(pl.Float16, pl.Float32, pl.Float64, pl.Decimal, pl.Boolean),
        *(pl.Date, pl.Datetime, pl.Duration, pl.Time),
    )
}
_FIELDS = {"freedom": "cov_divisor", "r": "chol"}  # where the file and `Factor` differ
_PARAMETERS = ("precision", "scale", "time_unit", "time_zone")


def write(summary: Stored, path: str | os.PathLike[str]) -> None:
    """Store a summary, with a checksum."""
    header = {
        "version": VERSION,
        "columns": [_describe(column) for column in summary.columns],
        "keys": [key.label for key in summary.keys],
        "weights": summary.weights,
    }
    series = [key.alias(f"key_{i}") for i, key in enumerate(summary.groups)]
    factor = summary.factor
    limbs, chol = factor.anchor[..., : anchor.LIMBS], factor.chol / _units(summary.columns)
    factor = replace(factor, anchor=limbs, chol=chol)
    for name, (dtype, shape) in _fields(len(summary.columns)).items():
        values = pl.Series(name, getattr(factor, _FIELDS.get(name, name)).ravel(), dtype)
        if shape:
            values = values.reshape((len(factor), int(np.prod(shape)))).arr.to_list()
        series.append(values)
    content = io.BytesIO()
    metadata = {_KEY: json.dumps(header), _SEAL_KEY: (_SEAL + _BLANK).decode()}
    pl.DataFrame(series).write_parquet(content, metadata=metadata)
    try:
        _replace(Path(path).expanduser().resolve(), _sealed(content.getvalue()))
    except OSError as error:
        error.filename = os.fspath(path)  # and not the temporary file's
        del error.filename2
        raise


def _replace(target: Path, content: bytes) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file whole."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    opener = partial(os.open, mode=0o666 if mode is None else mode)
    try:
        with open(draft, "xb", opener=opener) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)  # the umask may have narrowed it
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _sealed(content: bytes) -> bytes:
    """The bytes with their right checksum; those of 0.1.0 have no place for one."""
    before, seal, rest = content.rpartition(_SEAL)
    if not seal:
        return content
    after = rest[len(_BLANK) :]
    return before + seal + sha256(before + seal + _BLANK + after).hexdigest().encode() + after


def read(path: str | os.PathLike[str]) -> Stored:
    """Load a file, or say why it is not one of ours."""
    content = Path(path).expanduser().read_bytes()
    try:
        if _sealed(content) != content:
            raise ValueError("its checksum is wrong")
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


def require_rows(path: str, schema: pl.Schema) -> None:
    """Refuse to summarise a stored state as though it were a table of rows."""
    if _fields(0).keys() <= schema.keys():
        problem = f"{path} is a stored Moments, and not a table of rows"
        hint = "load it with `Moments.read_parquet`; `Moments.merge` adds up several"
        raise DataError(hinted(problem, hint))


def _fields(count: int) -> dict[str, tuple[pl.DataType, tuple[int, ...]]]:
    """The type of each array of the factor, and its shape for one group."""
    return {
        "rows": (pl.Int64(), ()),
        "n": (pl.Int64(), ()),
        "freedom": (pl.Float64(), ()),
        "log_weight": (pl.Float64(), ()),
        "infinite": (pl.Boolean(), (count,)),
        "anchor": (pl.Float64(), (count, anchor.LIMBS)),
        "r": (pl.Float64(), (count + 1, count + 1)),
    }


def _units(columns: Sequence[Column]) -> list[float]:
    """The file holds physical values: a Decimal's digits, without its point."""
    return [1, *(anchor.unit(column.dtype) for column in columns)]


def _describe(column: Column) -> dict[str, Any]:
    parameters = {
        name: getattr(column.dtype, name) for name in _PARAMETERS if hasattr(column.dtype, name)
    }
    return {"name": column.label, "type": type(column.dtype).__name__, "parameters": parameters}


def _parse(header: dict[str, Any], table: pl.DataFrame) -> Stored:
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
        arrays[_FIELDS.get(name, name)] = values.to_numpy(writable=True).reshape(
            table.height, *shape
        )
    arrays["anchor"] = anchor.complete(arrays["anchor"], (column.dtype for column in columns))
    arrays["chol"] *= _units(columns)
    arrays["gap_column"] = np.zeros(arrays["infinite"].shape, np.int16)
    return Stored(columns, keys, header["weights"], groups, Factor(**arrays))
