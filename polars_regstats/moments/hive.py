"""Give any run of a source's files the hive keys that Polars gives the whole source."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias
from urllib.parse import unquote

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.moments.listing import Listing

Scan: TypeAlias = Callable[..., pl.LazyFrame]

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Hive:
    """The keys of a layout, in the types that all its files give them.

    Polars takes the keys of a folder from below it, but those of a list of files from their whole
    paths. So the keys `above` the source are dropped again. Where one of those would overwrite a
    column, each file's `values` are added as literals instead, and no filter can prune by them.
    """

    types: dict[str, pl.DataType]
    above: list[str]
    values: dict[str, tuple[object, ...]] | None = None

    @classmethod
    def of(cls, listing: Listing, own: pl.Schema, scan: Scan) -> Hive | None:
        """The keys of some files whose `own` columns are these; None if they have no keys."""
        keys = [key for key, _ in _pairs(listing.below[0])]
        if not any(map(_pairs, listing.below)):
            return None
        path_keys = [key for key, _ in _pairs(listing.files[0])]
        above = path_keys[: len(path_keys) - len(keys)]
        if len(set(above) - {*keys, *own}) == len(above):
            whole = scan(listing.files, hive_partitioning=True).collect_schema()
            return cls({key: whole[key] for key in path_keys}, above)
        table = _parsed(listing.below, keys, own)
        return cls(dict(table.schema), [], dict(zip(listing.files, table.rows(), strict=True)))

    def only(self, files: list[str]) -> Hive:
        """What a worker needs for some of the files."""
        return replace(self, values=self.values and {file: self.values[file] for file in files})

    def scan(self, files: list[str], scan: Scan) -> pl.LazyFrame:
        """The rows of some of the files, with their keys."""
        if self.values is None:
            rows = scan(files, hive_partitioning=True, hive_schema=self.types)
            return rows.drop(pl.selectors.by_name(self.above))
        return pl.concat(
            scan([file]).with_columns(
                pl.lit(value, dtype).alias(key)
                for (key, dtype), value in zip(self.types.items(), self.values[file], strict=True)
            )
            for file in files
        )


def _pairs(path: str) -> list[list[str]]:
    return [folder.split("=") for folder in path.split("/")[:-1] if folder.count("=") == 1]


def _parsed(paths: list[str], keys: list[str], own: pl.Schema) -> pl.DataFrame:
    """The keys of each path. Polars infers the types of hive keys as it does those of a CSV."""
    for path in paths:
        if [key for key, _ in _pairs(path)] != keys:
            problem = f"{path} does not have the hive keys of {paths[0]}"
            raise pl.exceptions.SchemaError(hinted(problem, "pass hive_partitioning=False"))
    written = [[unquote(value) or _NULL for _, value in _pairs(path)] for path in paths]
    return pl.read_csv(
        pl.DataFrame(written, keys, orient="row").write_csv().encode(),
        schema_overrides={key: own[key] for key in keys if key in own},
        null_values=_NULL,
        try_parse_dates=True,
        infer_schema_length=None,
    )
