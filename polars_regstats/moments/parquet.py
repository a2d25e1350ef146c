"""Cut a Parquet source into parts that can be read anywhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl

from polars_regstats.errors import ColumnTypeError, DataError, LimitError, hinted
from polars_regstats.moments.listing import Hive, Listing, Paths
from polars_regstats.moments.storage import require_rows
from polars_regstats.scan.blocks import even_cuts

Query: TypeAlias = Callable[[pl.LazyFrame], pl.LazyFrame]

# Large enough that starting a query and merging its state are lost in reading it.
PART_VALUES = 2**25
_MOST_FILES = 256  # in a part
_LEAST_PARTS = 32  # for workers, where there are so many files
_MOST_TO_CUT = 1024  # with more files than this, even a large cluster has enough parts
# The options of `pl.scan_parquet` that mean the same for each part as for the whole.
_ACCESS = ("storage_options", "credential_provider")
_PASSED_ON = (
    *(*_ACCESS, "decryption", "schema", "extra_columns", "missing_columns", "cast_options"),
    *("parallel", "use_statistics", "low_memory"),
)
_OURS = (ColumnTypeError, DataError, LimitError)


@dataclass(frozen=True)
class Part:
    """A run of files, or some of the rows of one, to be read with the schema of the whole."""

    files: list[str]
    options: dict[str, Any]  # of `pl.scan_parquet`
    schema: pl.Schema | None = None
    hive: Hive | None = None
    rows: tuple[int, int] | None = None

    @classmethod
    def whole(cls, source: Paths, hive_partitioning: bool | None, **options: Any) -> Part:
        """All of a source; as in Polars, one folder is a hive layout by default."""
        for name in options.keys() - _PASSED_ON:
            problem = f"`from_parquet` takes no `{name}`; of the scan's options, just {_PASSED_ON}"
            raise TypeError(
                hinted(problem, "for others, use `pl.scan_parquet(...).regstats.moments()`")
            )
        schema = options.pop("schema", None)
        listing = Listing.of(source, {name: options[name] for name in _ACCESS if name in options})
        first = cls(listing.files[:1], options, schema)
        with first.blamed():
            whole = cls(listing.files, options, first.scan().collect_schema())
        require_rows(listing.files[0], whole.scan().collect_schema())
        if listing.is_one_folder if hive_partitioning is None else hive_partitioning:
            return replace(whole, hive=Hive.of(listing, whole.scan().collect_schema(), whole._scan))
        return whole

    def scan(self) -> pl.LazyFrame:
        """Its rows."""
        frame = self.hive.scan(self.files, self._scan) if self.hive else self._scan(self.files)
        return frame.slice(*self.rows) if self.rows else frame

    def cut(self, *, for_workers: bool) -> list[Part]:
        """Parts of about `PART_VALUES`, going by the first file; workers also share large files."""
        count = min(PART_VALUES // max(1, self._of(self.files[:1])._size()[1]), _MOST_FILES)
        count = max(1, min(count, -(-len(self.files) // _LEAST_PARTS)) if for_workers else count)
        runs = [self._of(self.files[at : at + count]) for at in range(0, len(self.files), count)]
        if for_workers and count == 1 and len(runs) < _MOST_TO_CUT:
            return [piece for run in runs for piece in run._pieces()]
        return runs

    def singly(self) -> list[Part]:
        """A part for each file."""
        return [self._of([file]) for file in self.files]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name the files in any error."""
        try:
            yield
        except (Exception, pl.exceptions.PanicException) as error:
            kind = type(error) if isinstance(error, _OURS) else pl.exceptions.ComputeError
            more = f" and the {len(self.files) - 1} files after it" if self.files[1:] else ""
            raise kind(f"could not summarise {self.files[0]}{more}: {error}") from error

    def _scan(self, files: list[str], **options: Any) -> pl.LazyFrame:
        options = {"hive_partitioning": False} | self.options | options
        return pl.scan_parquet(files, glob=False, schema=self.schema, **options)

    def _of(self, files: list[str]) -> Part:
        return replace(self, files=files, hive=self.hive and self.hive.only(files))

    def _size(self) -> tuple[int, int]:
        """Its rows and its values, from the footers."""
        with self.blamed():
            rows = self._scan(self.files).select(pl.len()).collect().item()
        return rows, rows * len(self.schema or ())

    def _pieces(self) -> list[Part]:
        rows, values = self._size()
        if values <= PART_VALUES:
            return [self]
        cuts = even_cuts(0, rows, max(1, PART_VALUES * rows // values))
        return [replace(self, rows=(start, stop - start)) for start, stop in cuts]
