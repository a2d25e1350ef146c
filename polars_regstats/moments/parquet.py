"""Cut a Parquet source into parts that can be read anywhere."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from polars_regstats.errors import ColumnTypeError, DataError, LimitError, hinted

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]

# Large enough that opening a file and merging its state are lost in reading it.
PART_VALUES = 2**25
_OURS = (ColumnTypeError, DataError, LimitError)


@dataclass(frozen=True)
class Part:
    """A file, or some of its rows."""

    path: str
    storage_options: dict[str, Any] | None
    hive: dict[str, pl.DataType]
    rows: tuple[int, int] | None = None

    def scan(self) -> pl.LazyFrame:
        """Its rows, with the hive keys in the types that the whole source gives them."""
        # Polars wants a type for every `key=value` in the path, even those above the source.
        above = [key for key in _hive_keys(self.path) if key not in self.hive] if self.hive else []
        frame = pl.scan_parquet(
            self.path,
            glob=False,
            storage_options=self.storage_options,
            hive_partitioning=bool(self.hive),
            hive_schema=dict.fromkeys(above, pl.String()) | self.hive if self.hive else None,
        ).drop(above)
        return frame.slice(*self.rows) if self.rows else frame

    def pieces(self) -> Iterator[Part]:
        """Cut a large file: at its row groups if it is local, and else evenly."""
        if _is_url(self.path):
            frame = self.scan()
            rows, width = frame.select(pl.len()).collect().item(), len(frame.collect_schema())
            step = max(1, PART_VALUES // width)
            lengths = [min(step, rows - start) for start in range(0, rows, step)]
        else:
            from pyarrow.parquet import read_metadata

            metadata = read_metadata(self.path)
            lengths = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
            step = PART_VALUES // metadata.num_columns
        start = stop = 0
        for length in lengths:
            if stop > start and stop + length - start > step:
                yield replace(self, rows=(start, stop - start))
                start = stop
            stop += length
        yield replace(self, rows=(start, stop - start))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name the file in any error."""
        try:
            yield
        except (Exception, pl.exceptions.PanicException) as error:
            kind = type(error) if isinstance(error, _OURS) else pl.exceptions.ComputeError
            raise kind(f"could not summarise {self.path}: {error}") from error


def parts(
    source: Paths, storage_options: dict[str, Any] | None, hive_partitioning: bool | None
) -> list[Part]:
    """A part for each file; one that is listed twice counts twice."""
    entries = [source] if isinstance(source, str | os.PathLike) else list(source)
    names = [os.path.expanduser(entry) for entry in entries]
    found = {name: _files(name, storage_options) for name in dict.fromkeys(names)}
    files = [Part(file, storage_options, {}) for name in names for file in found[name]]
    if not files:
        raise ValueError(hinted("`source` is empty", "pass a file, a glob or a directory"))
    # As in Polars, a lone directory is a hive layout by default, of the keys below it.
    root, first = (Path(path).absolute() for path in (names[0], files[0].path))
    lone = len(names) == 1 and root in first.parents
    keys = _hive_keys(first.relative_to(root) if lone else first)
    if not keys or not (lone if hive_partitioning is None else hive_partitioning):
        return files
    with files[0].blamed():
        own = files[0].scan().collect_schema()
    paths = [file.path for file in files]
    whole = pl.scan_parquet(
        paths, glob=False, storage_options=storage_options, hive_partitioning=True
    ).collect_schema()
    hive = {key: whole[key] for key in keys if key in whole and key not in own}
    return [replace(file, hive=hive) for file in files]


def _files(name: str, storage_options: dict[str, Any] | None) -> list[str]:
    if _is_url(name):
        listing = pl.scan_parquet(name, storage_options=storage_options, include_file_paths="\0")
        return sorted(listing.select("\0").unique().collect().to_series())
    # Listed here, not by Polars, so that a corrupt file fails as a part, under its own name.
    files = []
    matches = [name] if os.path.exists(name) else filter(_is_data, glob.glob(name, recursive=True))
    for match in sorted(matches):
        path = Path(match).absolute()
        below = (
            p for p in sorted(path.rglob("*")) if all(map(_is_data, p.relative_to(path).parts))
        )
        files += [p for p in below if p.is_file()] if path.is_dir() else [path]
    if not files:
        raise FileNotFoundError(hinted(f"no file is found at {name!r}", "check the path"))
    return list(dict.fromkeys(map(str, files)))


def _is_data(path: str) -> bool:
    """Markers, checksums and unfinished output go by names such as `_SUCCESS` and `.a.crc`."""
    name = Path(path).name
    return "=" in name or not name.startswith(("_", "."))


def _hive_keys(path: str | Path) -> list[str]:
    return [folder.split("=")[0] for folder in Path(path).parent.parts if "=" in folder]


def _is_url(name: str) -> bool:
    return "://" in name
