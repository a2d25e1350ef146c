"""From a training split of the flights to a holdout score and a Parquet file of predictions."""

import sys

import new_york
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

weather = new_york.weather().select("origin", "time_hour", "visib", "wind_gust", "pressure")
flights = new_york.flights().lazy().join(weather.lazy(), on=["origin", "time_hour"], how="left")
train, test = flights.filter(pl.col("month") <= 9), flights.filter(pl.col("month") > 9)

target = "arr_delay"
models = {"delay": ["dep_delay"]}
models["+ airline"] = [*models["delay"], "carrier"]
models["+ weather"] = [*models["+ airline"], "visib", "wind_gust", "pressure"]

print('What each step adds; nulls="level" keeps the flights that have no gust or pressure')
steps = train.regstats.compare(target, models, nulls="level").collect()
print(steps.select("model", "n", "adj_r2", "bic", "p_value"))

best = steps.sort("bic")["model"].first()
model = train.regstats.fit(target, models[best], nulls="level")
print(model)

score = model.score(test).collect()
print(f"On {score['n'].item()} later flights, R² = {score['r2'].item():.4f}")

test.select("time_hour", "carrier", "flight", model.predict()).sink_parquet("predictions.parquet")
print("wrote predictions.parquet")
