"""Find what explains the delays of flights, or a target in your own Parquet data."""

import argparse
import sys
import tempfile
from pathlib import Path

import new_york
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table


def report(rows, target, features, group_by):
    if features is None:
        # Of a wide table, show the numbers that say the most alone; levels have no r.
        best = rows.regstats.screen(target).drop_nulls("r").head(6).collect()
        features = best["feature"].to_list()

    print("Correlations")
    print(rows.regstats.pearson([target, *features]).collect())

    print(f"\nThe fit of {target} on {', '.join(features)}")
    print(rows.regstats.summary(target, features).select("n", "r2", "adj_r2", "status").collect())

    print("\nOn the first 100 rows, noise features inflate R², and adjusted R² discounts them")
    noise = [(pl.row_index().hash(seed) % 1000).alias(f"noise {seed}") for seed in range(40)]
    fits = [
        rows.head(100)
        .regstats.summary(target, [*features, *noise[:count]])
        .select(pl.lit(count).alias("noise features"), "r2", "adj_r2")
        for count in (0, 10, 20, 40)
    ]
    print(pl.concat(fits).collect())

    if group_by:
        print(f"\nA fit for each {group_by}")
        fits = rows.regstats.adj_r2(target, features, group_by=group_by, min_samples=30)
        print(fits.sort("adj_r2", descending=True, nulls_last=True).collect())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", help="a Parquet file, glob or directory")
parser.add_argument("target", nargs="?", help="the column to explain")
parser.add_argument("--features", nargs="+", help="numeric columns; default: the best six")
parser.add_argument("--group-by", help="also fit each group of this column")
options = parser.parse_args()
pl.Config(tbl_rows=20, tbl_hide_dataframe_shape=True, float_precision=4, tbl_width_chars=120)

if options.target:
    try:
        report(pl.scan_parquet(options.path), options.target, options.features, options.group_by)
    except (pl.exceptions.PolarsError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
elif options.path:
    parser.error("a path needs a target column after it")
else:
    with tempfile.TemporaryDirectory() as folder:
        new_york.flights().write_parquet(path := Path(folder, "flights.parquet"))
        features = options.features or ["dep_delay", "distance", "air_time"]
        report(pl.scan_parquet(path), "arr_delay", features, options.group_by or "carrier")
