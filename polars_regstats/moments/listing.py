"""List the data files of a Parquet source, in one way for folders, globs and URLs."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.request import url2pathname

import polars as pl

from polars_regstats.errors import hinted

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_WILDCARD = re.compile(r"[*?\[]")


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
