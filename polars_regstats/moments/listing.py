"""Find the Parquet files of a source, and the hive keys in their paths."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import unquote
from urllib.request import url2pathname

import polars as pl

from polars_regstats.errors import hinted

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")

Scan: TypeAlias = Callable[..., pl.LazyFrame]

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    """The files in order, one that is listed twice twice; and what the source says of hives."""

    files: list[str]
    below: list[str]  # the part of each path that has its hive keys
    is_one_folder: bool

    @classmethod
    def of(cls, source: Paths, access: dict[str, Any]) -> Listing:
        """List a source, passing over hidden files and folders below what it names."""
        entries = [source] if isinstance(source, str | os.PathLike) else list(source)
        if not entries:
            raise ValueError(hinted("`source` is empty", "pass a file, a glob or a directory"))
        names = [os.fspath(entry) for entry in entries]
        listed = {name: _list(name, access) for name in dict.fromkeys(names)}
        files = [file for name in names for file in listed[name].files]
        # Keys come from below the folders or, beside a file or a glob, from the paths as written.
        are_folders = all(one.is_one_folder for one in listed.values())
        starts = {name: "" if are_folders else _split(name)[0] for name in listed}
        below = [starts[name] + path for name in names for path in listed[name].below]
        return cls(files, below, are_folders and len(names) == 1)


def _list(name: str, access: dict[str, Any]) -> Listing:
    # What `scan_parquet` lists its files with, which is private. Polars' public calls open each
    # file that they list, which fails on a marker, and visits every row of a large source.
    from polars.io._expand_paths import _expand_paths

    def expand(pattern: str) -> list[str]:
        return _expand_paths(pattern, **access).collect()["path"].to_list()

    start, wildcards = _split(name)
    is_url = "://" in start
    root = start if is_url else Path(start).absolute().as_posix()  # for the workers
    root = root.rstrip("/") if wildcards else root
    pattern = (root if is_url else glob.escape(root)) + wildcards
    found = []
    if is_url or os.path.exists(start or "."):
        # Polars refuses a folder whose files, the hidden ones too, have several extensions.
        with suppress(pl.exceptions.InvalidOperationError):
            found = expand(pattern)
        if not found and not wildcards:
            found = expand(f"{pattern.rstrip('/')}/**/*")
    files = [file for file in found if not _is_hidden(file.removeprefix(root))]
    if not files:
        hint = "names that start with _ or . are passed over" if found else "check the path"
        raise FileNotFoundError(hinted(f"no file is found at {name!r}", hint))
    is_folder = not wildcards and files != [root]
    if is_folder and len(kinds := {PurePosixPath(file).suffix: file for file in files}) > 1:
        problem = f"{name!r} has files with different extensions, as {[*kinds.values()][:2]}"
        raise pl.exceptions.InvalidOperationError(hinted(problem, "end it with /**/*.parquet"))
    return Listing(files, [file.removeprefix(root) for file in files], is_folder)


def _split(name: str) -> tuple[str, str]:
    """The literal start of a source, and the glob below it."""
    if name.startswith("file:/"):
        name = url2pathname(re.sub("^file:(//)?", "", name))
    if "://" not in name:
        name = Path(name).expanduser().as_posix()
    wildcard = None if os.path.exists(name) else _WILDCARD.search(name)
    if not wildcard:
        return name, ""
    cut = name.rfind("/", 0, wildcard.start()) + 1
    return name[:cut], f"/{name[cut:]}"


def _is_hidden(path: str) -> bool:
    """Markers, logs and unfinished output go by names such as `_SUCCESS` and `.a.crc`."""
    *folders, name = path.split("/")
    plain = [folder for folder in folders if "=" not in folder]  # a hive key may be `_id=7`
    return any(part.startswith(("_", ".")) for part in [*plain, name])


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
        keys = [key for key, _ in _keys_and_values(listing.below[0])]
        if not any(map(_keys_and_values, listing.below)):
            return None
        path_keys = [key for key, _ in _keys_and_values(listing.files[0])]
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


def _keys_and_values(path: str) -> list[list[str]]:
    return [folder.split("=") for folder in path.split("/")[:-1] if folder.count("=") == 1]


def _parsed(paths: list[str], keys: list[str], own: pl.Schema) -> pl.DataFrame:
    """The keys of each path. Polars infers the types of hive keys as it does those of a CSV."""
    for path in paths:
        if [key for key, _ in _keys_and_values(path)] != keys:
            problem = f"{path} does not have the hive keys of {paths[0]}"
            raise pl.exceptions.SchemaError(hinted(problem, "pass hive_partitioning=False"))
    written = [[unquote(value) or _NULL for _, value in _keys_and_values(path)] for path in paths]
    return pl.read_csv(
        pl.DataFrame(written, keys, orient="row").write_csv().encode(),
        schema_overrides={key: own[key] for key in keys if key in own},
        null_values=_NULL,
        try_parse_dates=True,
        infer_schema_length=None,
    )
