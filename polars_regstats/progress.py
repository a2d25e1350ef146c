"""A progress bar for work that may be long."""

from __future__ import annotations

import sys
from typing import Any

_SECONDS_BEFORE_BAR = 2


def progress_bar(unit: str, total: int | None = None, shown: bool | None = None) -> Any:
    """By default it appears once the work is long, on a terminal or in a notebook."""
    from tqdm import tqdm

    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    shown, delay = (watched, _SECONDS_BEFORE_BAR) if shown is None else (shown, 0)
    return tqdm(total=total, unit=unit, disable=not shown, delay=delay)
