"""Bad input is refused, with its cause and the way out."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same
from polars.exceptions import ColumnNotFoundError, DuplicateError, InvalidOperationError
from samples import linear, mixed

from polars_regstats import ColumnTypeError, DataError, LimitError

FRAME = mixed().with_columns(pile=pl.concat_list("x0"), column=1.0, r2=1)

AT_THE_CALL = [
    (lambda f: f.r2("yy"), ColumnNotFoundError, "'yy' in `target`.*did you mean 'y'"),
    (lambda f: f.r2("y", ["x0", "nope"]), ColumnNotFoundError, "'nope' in `features`.*'x0'"),
    (lambda f: f.r2("y", pl.col("nope").log()), ColumnNotFoundError, "nope"),
    (lambda f: f.pearson(group_by="nope"), ColumnNotFoundError, "`group_by`"),
    (lambda f: f.r2("pile"), ColumnTypeError, "target 'pile' is List"),
    (lambda f: f.r2("y", "pile"), ColumnTypeError, "'pile' is List"),
    (lambda f: f.pearson(["x0", "kind"]), ColumnTypeError, "'kind' is String"),
    (lambda f: f.r2("y", weights="kind"), ColumnTypeError, "weights 'kind'"),
    (lambda f: f.r2("y", ["x0", "y"]), ValueError, "target 'y' is also named as a feature"),
    (lambda f: f.r2("y", pl.col("y", "x0").forward_fill()), DuplicateError, "labelled 'y'"),
    (lambda f: f.r2(["y", "x0"]), ValueError, "`target` must be one column"),
    (lambda f: f.r2("y", cs.boolean()), ValueError, "no usable column for `features`"),
    (lambda f: f.subsets("y", []), ValueError, "no usable column for `features`"),
    (lambda f: f.r2("y", [1, 2]), TypeError, "`features` takes names"),
    (lambda f: f.r2("y", ["x0", pl.col("x0") ** 2]), DuplicateError, r"'x0'.*\.alias"),
    (lambda f: f.pearson(), DuplicateError, "two columns named 'column'.*`label`"),
    (lambda f: f.r2("y", group_by="r2"), DuplicateError, "two columns named 'r2'.*alias"),
    (lambda f: f.r2("y", nulls="pairwise"), ValueError, "`nulls` must be one of 'listwise'"),
    (lambda f: f.r2("y", kernel="gpu"), ValueError, "`kernel` must be one of"),
    (lambda f: f.r2("y", min_samples=0), ValueError, "`min_samples`"),
    (lambda f: f.r2("y", intercept="False"), TypeError, "`intercept`"),
    (lambda f: f.cov("y", ddof=-1), ValueError, "`ddof`"),
    (lambda f: f.cv_r2("y", folds=1), ValueError, "`folds`"),
    (lambda f: f.cv_r2("y", folds=None), ValueError, "`folds` must be one column"),
    (lambda f: f.coefficients("y", confidence=95), ValueError, "`confidence`"),
    (lambda f: f.pairs(method="kendall", weights="w"), ValueError, "takes no `weights`"),
    (lambda f: f.subsets("y", method="ridge"), ValueError, "`method`"),
]


@pytest.mark.parametrize(
    ("call", "error", "message"), AT_THE_CALL, ids=[m for *_, m in AT_THE_CALL]
)
@pytest.mark.parametrize("frame", [FRAME, FRAME.lazy()], ids=["eager", "lazy"])
def test_what_the_schema_shows_is_raised_at_the_call(frame, call, error, message):
    with pytest.raises(error, match=f"(?s){message}"):
        call(frame.regstats)


def test_a_frame_without_numbers_is_described(ask):
    with pytest.raises(ValueError, match=r"(?s)none is numeric.*'kind' \(String\)"):
        ask(FRAME.select("kind"), "pearson")


@pytest.mark.parametrize("call", [("r2", "y", "x0"), ("pearson", ["x0", "y"])])
@pytest.mark.parametrize("keys", [None, "g"])
def test_what_the_rows_show_has_one_message_on_every_kernel(each_kernel, call, keys):
    with pytest.raises(InvalidOperationError, match="weights 'w' has a negative value"):
        each_kernel(FRAME, *call, weights=pl.col("w") - 1, group_by=keys)
    with pytest.raises(InvalidOperationError, match="'x0' has missing values"):
        each_kernel(FRAME.drop_nulls("y"), *call, nulls="raise", group_by=keys)


@pytest.mark.parametrize("method", ["r2", "screen"])
@pytest.mark.parametrize(
    "form", ["{},5", "{}", " {} ", "${}.00", "1,{}00.5", "{}%", "({})", "{}.5 kg"]
)
def test_numbers_that_arrive_as_text_are_never_levels(ask, method, form):
    price = [form.format(i % 3) if i % 4 else "NA" for i in range(200)]
    frame = linear().with_columns(price=pl.Series(price))
    with pytest.raises(DataError, match=r"(?s)'price' is String, but most.*Categorical"):
        ask(frame, method, "y", "price")
    assert ask(frame, method, "y", pl.col("price").cast(pl.Categorical))["r2"][0] > 0


@pytest.mark.parametrize("role", ["group_by", "folds"])
def test_an_object_is_no_key(ask, role):
    frame = linear(12).with_columns(key=pl.Series([object()] * 12, dtype=pl.Object))
    with pytest.raises(ColumnTypeError, match="'key' is Object"):
        ask(frame, "cv_r2", "y", **{role: "key"})
    assert_same(ask(frame, "cv_r2", "y"), ask(frame.drop("key"), "cv_r2", "y"))


def test_a_missing_fold_can_be_refused(ask):
    with pytest.raises(DataError, match="'fold' has missing values"):
        ask(
            linear().with_columns(fold=(pl.row_index() % 3).shift()),
            "cv_r2",
            "y",
            folds="fold",
            nulls="raise",
        )


def wide(columns):
    return pl.LazyFrame(schema={"y": pl.Float64} | {f"x{i}": pl.Float64 for i in range(columns)})


@pytest.mark.parametrize(
    ("columns", "call", "message"),
    [
        (12_000, lambda f: f.pearson(), "12,001 columns in a matrix"),
        (5_001, lambda f: f.r2("y"), "5,001 terms"),
        (64, lambda f: f.r2("y", kernel="expr"), "65 columns for kernel='expr'"),
        (64, lambda f: f.pearson(kernel="expr"), "65 columns for kernel='expr'"),
        (501, lambda f: f.importance("y"), "501 features to compare"),
        (51, lambda f: f.subsets("y", method="exhaustive"), "51 features for an exhaustive"),
    ],
)
def test_too_many_columns_are_refused_at_the_call(columns, call, message):
    with pytest.raises(LimitError, match=message):
        call(wide(columns).regstats)


@pytest.mark.parametrize("method", ["r2", "screen"])
def test_an_id_is_refused_as_a_feature(ask, method):
    frame = linear(150_000, 1).with_columns(id=pl.format("user-{}", pl.row_index()))
    with pytest.raises(LimitError, match=r"(?s)feature 'id' has .* levels.*an ID"):
        ask(frame, method, "y", "id")


def test_too_many_pairs_with_gaps_are_refused():
    frame = pl.DataFrame(np.full((7000, 100), np.nan)).with_row_index()
    with pytest.raises(LimitError, match="with missing values"):
        frame.regstats.pearson(group_by="index")


def test_too_many_groups_times_terms_are_refused(ask):
    frame = pl.DataFrame(np.zeros((8000, 200), np.int8)).with_row_index()
    with pytest.raises(LimitError, match="groups times terms"):
        ask(frame, "r2", "column_0", group_by="index")
