"""Fold each new day into a stored state, so that no row is ever read twice."""

import sys
import tempfile
from pathlib import Path

import new_york

from polars_regstats import Moments

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

COLUMNS = ["arr_delay", "dep_delay", "distance", "air_time"]


def fold_in(day, path):
    state = day.regstats.moments(COLUMNS)
    if path.exists():
        state += Moments.read_parquet(path)
    state.write_parquet(path)


week = new_york.flights().filter(month=1).partition_by("day")[:7]
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "state.parquet")
    for day in week:
        fold_in(day, path)
        state = Moments.read_parquet(path)
        r2, size = state.r2("arr_delay").item(), path.stat().st_size
        print(f"{state.n:5} flights, R² = {r2:.4f}, in {size:,} bytes")
print(state.coefficients("arr_delay"))
