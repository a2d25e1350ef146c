"""From a messy table, the flights and their weather, to the few features that are worth keeping."""

import sys

import new_york
import polars as pl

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
train, test = table.filter(pl.col("day") <= 24), table.filter(pl.col("day") > 24)
target = "arr_delay"
known_at_takeoff = pl.exclude("arr_time", "air_time", "time_hour", "tailnum", "day")

print("One pass: search all the candidates, and again without each fold")
path = train.regstats.subsets(
    target, known_at_takeoff, nulls="level", criterion="cv", max_features=6
)
print(path.select("features", "r2", "cv_r2", "chosen"))
chosen = path.filter("chosen")["features"].item()
model = train.regstats.fit(target, chosen, nulls="level")
print(f"{table.width} columns reduced to {len(chosen)}")
print(f"R² on the last days of each month = {model.score(test)['r2'].item():.4f}")

print("\nA curve: twenty bins of the departure time explain more than a line")
bins = pl.col("dep_time").bin_quantiles(20, labels=[f"q{i}" for i in range(20)]).alias("binned")
print(train.regstats.screen(target, ["dep_time", bins]).select("feature", "adj_r2"))

print("\nA leak: `air_time`, measured on landing, adds far more last than first")
print(train.regstats.importance(target, ["dep_delay", "distance", "air_time", "visib"])[:, :3])

print("\nAnother: whether a flight failed to arrive shows in its gaps")
failed = pl.col(target).is_null().alias("failed")
print(train.regstats.screen(failed, pl.all().is_null()).select("feature", "r2").head(5))

print("\nA class target: what tells the three airports apart")
print(train.regstats.screen("origin", known_at_takeoff).select("feature", "adj_r2").head(5))
