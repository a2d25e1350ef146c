"""A simulated panel of returns, with gaps: ranks by date, residuals by sector, rolling betas."""

import sys
from datetime import date

import numpy as np
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

random = np.random.default_rng(0)
days = pl.date_range(date(2024, 1, 1), date(2025, 12, 31), eager=True)
days = days.filter(days.dt.weekday() <= 5)
market, value = random.normal(0, 0.01, (2, len(days)))
dates = pl.DataFrame({"date": days, "market": market, "value": value})
assets = pl.DataFrame(
    {
        "asset": [f"A{i:02}" for i in range(30)],
        "sector": ["energy", "health", "retail"] * 10,
        "true_beta": np.linspace(0.4, 1.8, 30),
    }
)
panel = dates.join(assets, how="cross", maintain_order="left_right")
signal, noise, luck = map(pl.Series, random.normal(size=(3, panel.height)))
returns = (
    pl.col("true_beta") * pl.col("market")
    + pl.when(sector="energy").then("value").otherwise(0)
    + 0.002 * pl.col("signal")
    + 0.008 * pl.lit(noise)
)
panel = panel.with_columns(signal=signal).with_columns(ret=pl.when(luck < 1.5).then(returns))
ret = pl.col("ret").regstats

print("Does the signal rank each day's returns? Also once each sector's mean is taken out")
panel = panel.with_columns(within_sector=ret.residuals("sector").over("date"))
ranked = pl.col("ret", "within_sector").regstats.spearman("signal", min_samples=20)
daily = panel.group_by("date").agg(ranked).sort("date")
print(daily.head(3))
print(daily.drop("date").mean())

print("\nEach asset's betas over the last year, and a market beta that fades")
year = {"window_size": "1y", "by": "date", "min_samples": 100}
fitted = panel.with_columns(
    betas=ret.rolling_coefficients("market", "value", **year).over("asset"),
    r2=ret.rolling_r2("market", "value", **year).over("asset"),
    fading=ret.ewm_slope("market", half_life=60).over("asset"),
)
last = fitted.filter(date=days[-1]).select("asset", "sector", "true_beta", "betas", "r2", "fading")
print(last.unnest("betas").drop("(intercept)"))
