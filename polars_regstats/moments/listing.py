"""List the data files of a Parquet source, in one way for folders, globs and URLs."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.request import url2pathname

import polars as pl

# What `scan_parquet` lists its files with. Polars' public calls open each file that they list,
# which fails on a marker, and visits every row of a large source.
from polars.io._expand_paths import _expand_paths

from polars_regstats.errors import hinted

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    """The files in order, one that is listed twice twice; and what the source says of hives."""

    files: list[str]
    below: list[str]  # each file's path below its folder, if the source is of folders alone
    is_one_folder: bool

    @classmethod
    def of(cls, source: Paths, storage_options: dict[str, Any] | None) -> Listing:
        """List a source, passing over hidden files and folders below what it names."""
        entries = [source] if isinstance(source, str | os.PathLike) else list(source)
        if not entries:
            raise ValueError(hinted("`source` is empty", "pass a file, a glob or a directory"))
        names = [os.fspath(entry) for entry in entries]
        listed = {name: _list(name, storage_options) for name in dict.fromkeys(names)}
        files = [file for name in names for file in listed[name].files]
        if not all(one.is_one_folder for one in listed.values()):
            return cls(files, files, is_one_folder=False)
        return cls(files, [path for name in names for path in listed[name].below], len(names) == 1)


def _list(name: str, storage_options: dict[str, Any] | None) -> Listing:
    def expand(pattern: str) -> list[str]:
        return _expand_paths(pattern, storage_options=storage_options).collect()["path"].to_list()

    root, wildcards = _split(name)
    is_url = "://" in root
    pattern = (root if is_url else glob.escape(root)) + wildcards
    files = []
    if is_url or os.path.exists(root):
        # Polars refuses a folder whose files, the hidden ones too, have several extensions.
        with suppress(pl.exceptions.InvalidOperationError):
            files = expand(pattern)
        files = files or expand(f"{pattern.rstrip('/')}/**/*")
    files = [file for file in files if not _is_hidden(file.removeprefix(root))]
    if not files:
        raise FileNotFoundError(hinted(f"no file is found at {name!r}", "check the path"))
    is_folder = not wildcards and files != [root]
    return Listing(files, [file.removeprefix(root) for file in files], is_folder)


def _split(name: str) -> tuple[str, str]:
    """The literal start of a source, made absolute for the workers; and the glob below it."""
    if name.startswith("file://"):
        name = url2pathname(name.removeprefix("file://"))
    if "://" not in name:
        name = Path(name).expanduser().as_posix()
    wildcard = None if os.path.exists(name) else _WILDCARD.search(name)
    cut = name.rfind("/", 0, wildcard.start()) + 1 if wildcard else len(name)
    root = name[:cut] if "://" in name else Path(name[:cut]).absolute().as_posix()
    return (root.rstrip("/"), f"/{name[cut:]}") if wildcard else (root, "")


def _is_hidden(path: str) -> bool:
    """Markers, logs and unfinished output go by names such as `_SUCCESS` and `.a.crc`."""
    *folders, name = path.split("/")
    plain = [folder for folder in folders if "=" not in folder]  # a hive key may be `_id=7`
    return any(part.startswith(("_", ".")) for part in [*plain, name])
