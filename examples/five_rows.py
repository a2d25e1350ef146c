"""With one feature, R² is Pearson's r squared."""

import sys

import polars as pl

import polars_regstats  # noqa: F401

sys.stdout.reconfigure(errors="replace")  # a legacy encoding lacks the borders of a table

df = pl.DataFrame({"x": [1, 3, 8, 7, 9], "y": [10, 12, 24, 21, 34]})
r = df.regstats.pearson(target="y")["y"].item()

print(df.regstats.pearson())
print(f"r           = {r:.12f}")
print(f"r²          = {r**2:.12f}")
print(f"R²          = {df.regstats.r2('y').item():.12f}")
print(f"adjusted R² = {df.regstats.adj_r2('y').item():.12f}")
