"""From a messy table, the flights and their weather, to the few features that are worth keeping."""

import sys

import new_york
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table
pl.Config(tbl_rows=30, tbl_hide_dataframe_shape=True, float_precision=4, tbl_width_chars=120)

weather = new_york.weather().drop("year", "month", "day", "hour")
table = new_york.flights().join(weather, on=["origin", "time_hour"], maintain_order="left")
known_in_advance = table.drop("dep_time", "arr_time", "arr_delay", "air_time")

print("What explains how late a flight leaves?")
verdicts = known_in_advance.regstats.select_features("dep_delay")
print(verdicts.select("feature", "kept", "verdict", "shape", "r2_alone", "r2_gain", "duplicate_of"))
print(f"{verdicts.height} columns reduced to {verdicts['kept'].sum()}")

print("\nA leak: whether a flight failed to arrive shows in the gaps of its times")
failed = pl.col("arr_delay").is_null().alias("failed")
print(table.regstats.select_features(failed).select("feature", "verdict", "shape", "r2_alone")[:3])

print("\nA target of classes: what tells the three airports apart?")
print(table.regstats.select_features("origin").select("feature", "shape", "r2_gain")[:3])
