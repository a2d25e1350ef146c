"""From a messy table, the flights and their weather, to the few features that are worth keeping."""

import sys

import new_york
import polars as pl
import polars.selectors as cs

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

pl.Config(
    tbl_rows=30,
    tbl_hide_dataframe_shape=True,
    float_precision=4,
    fmt_table_cell_list_len=20,
    fmt_str_lengths=100,
)

weather = new_york.weather().drop("year", "month", "day", "hour")
table = new_york.flights().join(weather, on=["origin", "time_hour"], how="left")
target = "arr_delay"
known_at_takeoff = cs.exclude("arr_time", "air_time", "time_hour")

print("Each feature alone; `year` is constant, `wind_gust` mostly null and `tailnum` an ID")
screened = table.regstats.screen(target, known_at_takeoff)
print(screened.select("feature", "n", "r", "adj_r2", "q_value"))
useful = screened.filter(
    pl.col("q_value") < 0.01, pl.col("n") > 0.9 * table.height, pl.col("feature") != "tailnum"
)

print("\nWhat the others determine; `sched_dep_time` is 100 * `hour` + `minute`")
inflation = table.regstats.vif(useful["feature"])
print(inflation)
candidates = inflation.filter(~pl.col("aliased"))["feature"]

print("\nThe best few")
path = table.regstats.subsets(target, candidates, max_features=5)
print(path.select("features", "adj_r2", "bic", "chosen"))

chosen = path.filter("chosen")["features"].item()
reduced = table.select(target, *chosen)
print(f"\n{table.width} columns reduced to {reduced.columns}")
print(f"cross-validated R² = {reduced.regstats.cv_r2(target, chosen).item():.4f}")
