"""A progress bar for work that may be long."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Self

_SECONDS_BEFORE_BAR = 2


def progress_bar(unit: str, total: int | None = None, shown: bool | None = None) -> Any:
    """By default it appears once the work is long, on a terminal or in a notebook."""
    from tqdm import tqdm

    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    shown, delay = (watched, _SECONDS_BEFORE_BAR) if shown is None else (shown, 0)
    return tqdm(total=total, unit=unit, disable=not shown, delay=delay)


class Progress:
    """A bar for work that comes in stages, each of a size that is known only as it begins."""

    def __init__(self, unit: str) -> None:
        self._bar = progress_bar(unit, total=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def stage(self, name: str, size: int) -> Callable[[int], object]:
        """Begin a stage, and give the function that counts its units as done."""
        self._bar.set_description_str(name, refresh=False)
        self._bar.total += size
        self._bar.update(0)
        update: Callable[[int], object] = self._bar.update
        return update
