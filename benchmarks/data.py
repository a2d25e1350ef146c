"""Seeded tables, each in every form that a contestant may want."""

import io
import re
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from examples import new_york

REFERENCE = Path(__file__).parents[2] / "shared" / "data"


def synthetic(rows, columns, groups=0, seed=0):
    """Correlated features x0, x1, ..., a target y and, if wanted, a shuffled key g."""
    random = np.random.default_rng(seed)
    shared, y = random.standard_normal((2, rows))
    values = {}
    for i in range(columns - 1):
        values[f"x{i}"] = random.standard_normal(rows) + 0.5 * shared + i
        y = y + random.normal(scale=columns**-0.5) * values[f"x{i}"]
    keys = {"g": random.integers(groups, size=rows)} if groups else {}
    return pl.DataFrame(values | {"y": y} | keys)


def planted(rows, columns, useful, levels=0, classes=0):
    """Independent features, numbers or text, of which the first few are `useful`."""
    random = np.random.default_rng(0)
    y, values = random.standard_normal(rows), {}
    for i in range(columns):
        if levels:
            codes = random.integers(levels, size=rows)
            values[f"x{i}"] = pl.Series([f"L{level}" for level in range(levels)]).gather(codes)
            effect = random.standard_normal(levels)[codes]
        else:
            effect = values[f"x{i}"] = random.standard_normal(rows)
        y = y + (i < useful) * random.uniform(0.3, 1) * effect
    as_class = pl.format("c{}", pl.col("y").rank() * classes // (rows + 1))
    return pl.DataFrame(values | {"y": y}).with_columns(y=as_class if classes else "y")


def real(name, rows=0):
    """A real table as `read_parquet` gives it, with text and chunks; repeated to some `rows`."""
    if name == "Ames":
        frame = pl.read_csv(REFERENCE / "real" / "ames.csv", infer_schema_length=None)
    else:
        frame = getattr(new_york, name)()
    target = {"Ames": "SalePrice", "flights": "arr_delay", "weather": "visib"}[name]
    frame = frame.drop("year", "wind_gust", strict=False).rename({target: "y"})
    frame = frame.select(
        (cs.numeric() - cs.by_name("y")).name.map(lambda name: "x_" + re.sub(r"\W", "_", name)),
        cs.string().name.prefix("text_"),
        "y",
    )
    file = io.BytesIO()
    pl.concat([frame] * max(1, round(rows / frame.height))).rechunk().write_parquet(file)
    return pl.read_parquet(file.getvalue())


def with_gaps(frame, share, filler=None):
    """Blank a share of each feature and of the target."""
    random = np.random.default_rng(1)
    return frame.with_columns(
        pl.when(pl.Series(random.random(frame.height) >= share)).then(name).otherwise(filler)
        for name in frame.columns
        if name[0] in "xy"
    )


class Data:
    """A contestant names the attributes that it wants, and they are made before it is timed."""

    def __init__(self, frame, files=1):
        self.frame, self._files = frame, files
        self.features = [name for name in frame.columns if name.startswith("x")]
        self.columns = [*self.features, "y"]
        self.keys = [name for name in frame.columns if name.startswith("g")] or None
        self.weights = "w" if "w" in frame.columns else None
        self._folder = tempfile.TemporaryDirectory()

    @cached_property
    def lazy(self):
        return self.frame.lazy()

    @cached_property
    def path(self):
        for i, part in enumerate(self.frame.iter_slices(-(-self.frame.height // self._files))):
            part.write_parquet(Path(self._folder.name, f"{i:04}.parquet"))
        return str(Path(self._folder.name, "*.parquet"))

    @cached_property
    def numbers(self):
        return self.frame.select(self.columns)

    @cached_property
    def array(self):
        return self.numbers.cast(pl.Float64).to_numpy()

    @cached_property
    def coded(self):
        """With each text as the rank of its value."""
        return self.numbers.with_columns(cs.string().rank("dense")).cast(pl.Float64).to_numpy()

    @cached_property
    def pandas(self):
        return self.numbers.to_pandas()

    @cached_property
    def keyed_pandas(self):
        return self.frame.to_pandas()

    @cached_property
    def fitted(self):
        return self.frame.regstats.fit("y", self.features)

    @cached_property
    def encoded(self):
        """With null for NaN, and a column for each level but the first."""
        levels = [name for name in self.features if self.frame.schema[name] == pl.String]
        rows = self.frame.fill_nan(None)
        return rows.to_dummies(levels, drop_first=True) if levels else rows

    @cached_property
    def complete(self):
        """The rows of a fit, as Float64."""
        names = [*self.terms, "y"]
        return self.encoded.drop_nulls(names).cast(dict.fromkeys(names, pl.Float64))

    @cached_property
    def labels(self):
        return self.frame["label"].rank("dense").to_numpy()

    @cached_property
    def terms(self):
        return [name for name in self.encoded.columns if name.startswith("x")]

    @cached_property
    def x(self):
        return self.complete.select(self.terms).to_numpy()

    @cached_property
    def y(self):
        return self.complete["y"].to_numpy()

    @cached_property
    def w(self):
        return self.complete["w"].to_numpy() if self.weights else None
