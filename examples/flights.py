"""Find what explains the delays of flights, or a target in your own Parquet data."""

import argparse
import sys
import tempfile
from pathlib import Path

import new_york
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table


def select(rows, target):
    """Show the useful columns, and give the first six."""
    verdicts = rows.regstats.select_features(target).collect()
    kept = verdicts.filter("kept")
    print(f"{kept.height} of {verdicts.height} columns help to explain {target}")
    print(kept.select("feature", "verdict", "shape", "r2_alone", "r2_gain"), end="\n\n")
    return kept["feature"].head(6).to_list()


def report(rows, target, features, group_by):
    schema = rows.collect_schema()
    numbers = [name for name in [target, *features] if name in schema and schema[name].is_numeric()]
    if len(numbers) > 1:
        print("Correlations")
        print(rows.regstats.pearson(numbers).collect(), end="\n\n")

    print(f"A linear fit of {target} on {', '.join(features)}")
    r2 = rows.regstats.r2(target, features, nulls="level")
    adj_r2 = rows.regstats.adj_r2(target, features, nulls="level")
    print(pl.concat(pl.collect_all([r2, adj_r2]), how="horizontal"))

    if group_by:
        print(f"\nA fit for each {group_by}")
        others = [name for name in features if name != group_by]
        fits = rows.regstats.adj_r2(
            target, others, group_by=group_by, min_samples=30, nulls="level"
        )
        print(fits.sort("adj_r2", descending=True, nulls_last=True).collect())


def show_noise(rows, target, features):
    print("\nOn the first 100 rows, noise features inflate R², and adjusted R² discounts them")
    noise = [(pl.row_index().hash(seed) % 1000).alias(f"noise {seed}") for seed in range(40)]
    fits = [
        rows.head(100)
        .regstats.summary(target, [*features, *noise[:count]])
        .select(pl.lit(count).alias("noise features"), "r2", "adj_r2")
        for count in (0, 10, 20, 40)
    ]
    print(pl.concat(fits).collect())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", help="a Parquet file, glob or directory")
parser.add_argument("target", nargs="?", help="the column to explain")
parser.add_argument("--features", nargs="+", help="default: the six most useful")
parser.add_argument("--group-by", help="also fit each group of this column")
options = parser.parse_args()
pl.Config(tbl_rows=20, tbl_hide_dataframe_shape=True, float_precision=4, tbl_width_chars=120)

if options.target:
    try:
        rows = pl.scan_parquet(options.path)
        if features := options.features or select(rows, options.target):
            report(rows, options.target, features, options.group_by)
    except (pl.exceptions.PolarsError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
elif options.path:
    parser.error("a path needs a target column after it")
else:
    with tempfile.TemporaryDirectory() as folder:
        new_york.flights().write_parquet(path := Path(folder, "flights.parquet"))
        rows = pl.scan_parquet(path)
        features = options.features or ["dep_delay", "distance", "air_time"]
        report(rows, "arr_delay", features, options.group_by or "carrier")
        show_noise(rows, "arr_delay", features)
