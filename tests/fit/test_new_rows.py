"""New rows in other types get the same predictions or a clear error, and never other numbers."""

import threading
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same, near, relative
from samples import linear

from polars_regstats import ColumnTypeError

INTEGERS = [getattr(pl, f"{sign}Int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64, 128)]
FRACTIONS = [pl.Float16, pl.Float32, pl.Float64, pl.Decimal(10, 2), pl.Decimal(38, 4)]
UNITS, START = ["ms", "us", "ns"], datetime(2026, 3, 1)
HOURS = [START + timedelta(hours=h) for h in (0, 7, 30, 200)]
NAIVE = [pl.Datetime(unit) for unit in UNITS]
ZONED = list(map(pl.Datetime, UNITS, ["UTC", "America/Denver", "Asia/Tokyo"]))
LONG = [pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal(38, 0), pl.Decimal(38, 3)]
X = pl.col("x")
AS_LEVELS = X.cast(pl.String).cast(pl.Categorical)

# Some values, the types that hold them, and an expression that depends on the type.
FAMILIES = {
    "flags": ([0, 1], [pl.Boolean, pl.Int8, pl.UInt64, pl.Float64, pl.Decimal(5, 1)], AS_LEVELS),
    "integers": ([1, 2, 30, 100], [*INTEGERS, *FRACTIONS], AS_LEVELS),
    "fractions": ([0.25, 1.5, 2.75], FRACTIONS, AS_LEVELS),
    "long integers": ([2**62 + k for k in (1, 2, 7)], LONG, AS_LEVELS),
    "text": (
        ["a", "b", "c"],
        [pl.String, pl.Categorical, pl.Enum(list("abc")), pl.Enum(list("cxba"))],
        X < "b",
    ),
    "naive times": (HOURS, NAIVE, X.cast(pl.Int64)),
    "zoned times": (HOURS, ZONED, X.dt.hour()),
    "durations": ([h - START for h in HOURS], list(map(pl.Duration, UNITS)), X.to_physical()),
    "dates": ([date(2026, 1, d) for d in (1, 2, 9)], [pl.Date], X.dt.day()),
    "clock times": ([time(h) for h in (1, 2, 9)], [pl.Time], X.dt.hour()),
}
KINDS = dict.fromkeys(["flags", "integers", "fractions", "long integers"], "numbers")
ROLES = {
    "feature": lambda _: {"features": "x"},
    "feature with gaps": lambda _: {"features": "x", "nulls": "level"},
    "key": lambda _: {"features": "z", "group_by": "x"},
    "expression": lambda expr: {"features": expr},
    "key expression": lambda expr: {"features": "z", "group_by": expr},
}


def predicted(model, frame):
    return frame.select(model.predict())["prediction"].to_list()


def rows_of(family, dtype):
    values, random = FAMILIES[family][0], np.random.default_rng(0)
    x = pl.Series("x", [*values, None] * 4).cast(dtype)
    return pl.DataFrame({"x": x, "z": random.normal(size=len(x)), "y": random.normal(size=len(x))})


def fitted(family, dtype, role):
    options = {"nulls": "listwise"} | ROLES[role](FAMILIES[family][2])
    return rows_of(family, dtype).regstats.fit("y", **options)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_type_that_holds_the_same_values_gives_the_same_predictions(family, role):
    dtypes = FAMILIES[family][1]
    every = pl.DataFrame(
        rows_of(family, dtype)["x"].alias(str(i)) for i, dtype in enumerate(dtypes)
    )
    for dtype in dtypes:
        train, model = rows_of(family, dtype), fitted(family, dtype, role)
        prediction = model.predict()
        expected = train.select(prediction)
        assert expected["prediction"].drop_nulls().n_unique() > 1
        for other in every:
            assert_same(train.with_columns(x=other).select(prediction), expected)
        gap = train.filter(X.is_null()).head(1)
        assert_same(gap.with_columns(x=None).select(prediction), gap.select(prediction))
    scores = (model.score(rows_of(family, t))[:, -3:].sort("rmse") for t in (dtypes[0], dtype))
    assert_same(*scores)


@pytest.mark.parametrize("role", ["feature", "key", "expression"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_other_kind_of_type_is_refused_with_its_cause_first(family, role):
    model = fitted(family, FAMILIES[family][1][0], role)
    others = [f for f in FAMILIES if KINDS.get(f, f) != KINDS.get(family, family)]
    frames = [rows_of(other, FAMILIES[other][1][-1]) for other in others]
    for frame in [*frames, *(frames[0].with_columns(x=x) for x in ([1], pl.struct("z")))]:
        with pytest.raises(pl.exceptions.PolarsError, match=r"^column 'x' has another type here"):
            frame.lazy().select(model.predict()).collect_schema()
        with pytest.raises(ColumnTypeError, match=r"^column 'x' is .* here, but was fitted as"):
            model.score(frame.lazy())


LOSSY = [
    (pl.Series([Decimal("1.10"), Decimal("1.11")]), pl.Series([Decimal("1.104")])),
    (pl.Series([Decimal("1.10"), Decimal("1.11")]), pl.Series([1.104])),
    (pl.Series([False, True]), pl.Series([7])),
    (pl.Series([0, 1], dtype=pl.UInt8), pl.Series([-1, 256, 0.5, float("inf")], dtype=pl.Float64)),
    (pl.Series([2.0**53, 0]), pl.Series([2**53 + 1])),
    (pl.Series([0.1, 0.2], dtype=pl.Float32), pl.Series([0.1 + 1e-12])),
    (pl.Series(HOURS[:2], dtype=NAIVE[0]), pl.Series([START + timedelta(microseconds=2)])),
    (pl.Series([0, 1]).cast(pl.Duration("ms")), pl.Series([timedelta(microseconds=2)])),
    (pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"])), pl.Series(["c"])),
]


@pytest.mark.parametrize(("known", "new"), LOSSY, ids=lambda values: str(values.dtype))
def test_a_value_that_the_training_type_lacks_is_no_group_and_no_input_of_an_expression(known, new):
    train = linear(30, 1).with_columns(x=pl.concat([known.extend_constant(None, 1)] * 10))
    rows = pl.DataFrame({"x": new, "x0": 1.0, "y": 1.0})
    by_group = train.regstats.fit("y", "x0", group_by="x", nulls="listwise")
    assert predicted(by_group, rows) == [None] * len(new)
    assert by_group.score(rows)["n"].sum() == 0
    with pytest.raises(pl.exceptions.InvalidOperationError, match=r"training type, .* cannot hold"):
        predicted(train.regstats.fit("y", X.is_null()), rows)


def test_levels_made_from_integers_are_found_among_floats_with_nan():
    train = pl.DataFrame({"x": [1, 2, 3] * 2, "y": [10, 50, 0, 11, 51, 1]})
    new = pl.DataFrame({"x": [1.0, 2.0, 3.0, float("nan")]})
    assert predicted(train.regstats.fit("y", AS_LEVELS), new) == near([10.5, 50.5, 0.5, None])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Decimal(38, 1)])
def test_a_line_holds_between_the_values_of_its_training_type(dtype):
    train = pl.DataFrame({"x": pl.Series([10**18, 10**18 + 2]).cast(dtype), "y": [0, 8]})
    new = pl.DataFrame({"x": [Decimal(10**18) + Decimal("0.25")]})
    assert predicted(train.regstats.fit("y"), new) == near([1])


@pytest.mark.parametrize(
    "features",
    [cs.datetime().dt.hour(), pl.sum_horizontal(cs.integer()) // 2, pl.nth(0, 1).cast(pl.String)],
    ids=["zones", "horizontal", "positions"],
)
def test_a_selector_reads_its_training_columns_in_their_training_types(features):
    times = pl.Series(HOURS * 5).cast(ZONED[1])
    train = pl.DataFrame({"s": times, "t": times.shuffle(0), "a": range(20), "b": [1, 5] * 10})
    train = train.with_columns(y=pl.col("a").sin())
    model = train.regstats.fit("y", features)
    new = train.select(
        pl.lit(9).alias("more"), cs.integer().cast(pl.Float32), cs.datetime().cast(ZONED[2])
    )
    assert predicted(model, new) == near(predicted(model, train))
    assert model.score(train)["r2"].item() == near(model.summary()["r2"].item())


def test_an_expression_that_cannot_be_rewritten_takes_only_its_training_types():
    lock, train = threading.Lock(), linear(20, 2)
    doubled = pl.sum_horizontal(cs.starts_with("x")).map_batches(
        lambda x: lock and 2 * x, pl.Float64, is_elementwise=True
    )
    model = train.regstats.fit("y", doubled)
    assert model.score(train)["r2"].item() == near(model.summary()["r2"].item())
    with pytest.raises(pl.exceptions.PolarsError, match=r"^column 'x1' has another type"):
        predicted(model, train.cast({"x1": pl.Float32}))
    with pytest.raises(pl.exceptions.PolarsError, match="selects other columns"):
        predicted(model, train.with_columns(x2=1.0))


def test_a_time_as_the_target_is_scored_in_its_training_unit():
    train = linear(20, 1).with_columns((pl.col("y") * 1e6).cast(pl.Duration("ms")))
    model = train.regstats.fit("y")
    assert_same(model.score(train.cast({"y": pl.Duration("ns")})), model.score(train))


@pytest.mark.parametrize(
    ("dtype", "start", "step"),
    [(pl.UInt128, 2**127 - 2, 1), (pl.UInt128, 2**128 - 9, 1), (pl.Int128, -(2**127), 2**125)],
)
def test_integers_of_128_bits_predict_over_their_whole_range(dtype, start, step):
    x = pl.Series([start + k * step for k in range(8)], dtype=dtype)
    train = pl.DataFrame({"x": x, "y": np.arange(1.0, 9)})
    assert predicted(train.regstats.fit("y"), train) == relative(train["y"].to_list())
    residuals = train.select(train.regstats.fit("x", "y").residuals()).to_series()
    assert (residuals / float(step)).to_list() == near([0] * 8)
    twice = pl.concat([train, train])
    assert predicted(twice.regstats.fit("y", [], group_by="x"), train) == near(train["y"].to_list())


@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize(
    "features", [cs.starts_with("x"), cs.starts_with("x") * 2], ids=["columns", "a pattern"]
)
def test_a_wide_fit_predicts(keys, features):
    train = linear(1000, 350).with_columns(pl.exclude("y").sin(), g=pl.row_index() % 2)
    model = train.regstats.fit("y", features, group_by=keys)
    own = train.filter(g=0) if keys else train
    x = np.c_[np.ones(own.height), own.drop("y", "g").to_numpy()]
    assert predicted(model, own[:10]) == near(x[:10] @ np.linalg.lstsq(x, own["y"].to_numpy())[0])
    with pytest.raises(pl.exceptions.PolarsError, match=r"^column 'x6' or 'x7' has another"):
        predicted(model, own.cast({"x7": pl.String}))


def test_a_prediction_serves_as_a_column_of_another_call():
    train = linear(40, 2).with_columns(g=pl.row_index() % 2)
    model = train.regstats.fit(
        "y", [cs.starts_with("x").abs(), pl.col("x0").alias("a")], group_by="g"
    )
    r2 = train.with_columns(model.predict()).regstats.r2("y", "prediction").item()
    assert train.regstats.r2("y", model.predict()).item() == near(r2)
    assert train.select(pl.col("y").regstats.r2_score(model.predict())).item() == near(r2)
    stacked = train.regstats.fit("y", model.predict())
    assert predicted(stacked, train) == near(predicted(model, train))
    left = train.regstats.fit(model.residuals(), "x1")
    assert left.score(train)["r2"].item() == near(left.summary()["r2"].item())


def test_an_expression_with_its_own_field_scope_reads_its_own_fields():
    frame = linear(200, 2).select(
        price="x0", old=pl.struct(price="x1"), y=pl.col("x0") - pl.col("x1") + pl.col("y") / 9
    )
    with_change = pl.col("old").struct.with_fields(change=pl.col("price") - pl.field("price"))
    change = with_change.struct.field("change")
    nested = pl.concat_list(change).list.first().alias("nested")
    for feature in (change, nested):
        expected = frame.select("y", x=feature).regstats.r2("y").item()
        assert frame.regstats.fit("y", feature).score(frame)["r2"].item() == near(expected)
        assert expected > 0.9


def test_a_fold_is_refused_for_a_true_reason():
    total = pl.fold(pl.lit(0.0), lambda a, b: a + b, ["x0", "x1"])
    with pytest.raises(ValueError, match=r"(?s)may look at other rows.*pl.fold.*with_columns"):
        linear(20, 2).regstats.fit("y", total)


def test_a_filter_within_lists_is_applied_to_new_rows():
    frame = linear(50, 2).select("y", both=pl.concat_list("x0", "x1"))
    positive = pl.col("both").list.filter(pl.element() > 0).list.len()
    expected = frame.regstats.r2("y", positive).item()
    assert frame.regstats.fit("y", positive).score(frame)["r2"].item() == near(expected)
