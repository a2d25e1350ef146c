"""Read the reference data, which lies beside the repository and may be absent."""

import json
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"

_DERIVED = {
    "1 / value": 1 / pl.col("value"),
    "2 * wt + hp": 2 * pl.col("wt") + pl.col("hp"),
    "0 * wt + 5": 0 * pl.col("wt") + 5,
    "1 + seq_along(Fertility) %% 3": 1 + (pl.row_index() + 1) % 3,
}


def load(name):
    return json.loads((DATA / name).read_text(encoding="utf-8")) if DATA.is_dir() else {}


def cases(name, named_cases, generated=()):
    """Parametrise a test over reference cases, skipped once without the data, and over others."""
    params = [
        pytest.param(case, id=label, marks=pytest.mark.reference)
        for label, case in list(named_cases) or [("reference", None)]
    ]
    params += [pytest.param(case, id=f"generated {label}") for label, case in generated]
    return pytest.mark.parametrize(name, params)


def table(name):
    separator = ";" if name.startswith("wine") else ","
    return pl.read_csv(DATA / "real" / f"{name}.csv", separator=separator, infer_schema_length=None)


def from_r(*sections):
    """Yield a label and `(data set, entry)` for what R computed in some sections."""
    for path in sorted(DATA.glob("r/*.json")):
        results = load(f"r/{path.name}")
        for section in sections:
            found = results.get(section, [])
            if isinstance(found, list):
                found = dict(enumerate(found))
            elif "columns" in found:
                found = {section: found}
            for key, entry in found.items():
                yield f"{path.stem}-{key}", (path.stem, entry)


def model_frame(name, model):
    """The table of one of R's models, with its derived columns and its factors."""
    frame = table(name).with_columns(
        **{column: _DERIVED[code] for column, code in (model.get("derived") or {}).items()}
    )
    for factor in model.get("factors", []):
        if frame.schema[factor].is_numeric():
            levels = frame[factor].unique().sort().cast(pl.String)
            frame = frame.with_columns(pl.col(factor).cast(pl.String).cast(pl.Enum(levels)))
    return frame


def hard_cases():
    for case in load("hard_cases.json").get("cases", []):
        columns = []
        for name, values in case["columns"].items():
            kind = case["types"][name]
            if kind == "Decimal":
                columns.append(pl.Series(name, list(map(Decimal, values)), pl.Decimal(scale=2)))
            else:
                values = [float("nan") if value == "NaN" else value for value in values]
                columns.append(pl.Series(name, values, getattr(pl, kind), strict=False))
        frame = pl.DataFrame(columns)
        features = [name for name in frame.columns if name not in ("y", "w")]
        weights = "w" if "w" in frame.columns else None
        yield case["name"], case | {"frame": frame, "features": features, "weights": weights}


def nist():
    for name, case in load("nist/certified.json").items():
        types = {"group": pl.Categorical} if case["kind"] == "anova" else {}
        frame = pl.read_csv(
            DATA / "nist" / f"{name}.csv", schema_overrides=types, infer_schema_length=None
        )
        features = [column for column in frame.columns if column != "y"]
        yield name, case | {"name": name, "frame": frame, "features": features}
