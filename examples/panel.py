"""A simulated panel of returns, with gaps: ranks by date, rolling fits by asset, and residuals."""

import sys
from datetime import date

import numpy as np
import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

random = np.random.default_rng(0)
days = pl.date_range(date(2025, 1, 1), date(2025, 12, 31), eager=True)
dates = pl.DataFrame({"date": days, "market": random.normal(0, 0.01, len(days))})
assets = pl.DataFrame(
    {"asset": [f"A{i:02}" for i in range(30)], "true_beta": np.linspace(0.4, 1.8, 30)}
)
panel = dates.join(assets, how="cross", maintain_order="left_right")
signal, noise, luck = map(pl.Series, random.normal(size=(3, panel.height)))
returns = pl.col("true_beta") * pl.col("market") + 0.002 * pl.col("signal") + 0.008 * pl.lit(noise)
panel = panel.with_columns(signal=signal).with_columns(ret=pl.when(luck < 1.5).then(returns))

print("Does the signal rank each day's returns?")
ranks = panel.regstats.spearman("signal", target="ret", group_by="date", min_samples=20)
print(ranks.select("date", spearman="ret").head(5))
print(f"mean = {ranks['ret'].mean():.3f}")

print("\nEach asset against the market, over the last 60 days")
ret, window = pl.col("ret").regstats, {"window_size": 60, "min_samples": 40}
fitted = panel.with_columns(
    beta=ret.rolling_slope("market", **window).over("asset"),
    r2=ret.rolling_r2("market", **window).over("asset"),
    residual=ret.residuals("market").over("asset"),
)
print(fitted.filter(date=days[-1]).select("asset", "true_beta", "beta", "r2", "residual"))
