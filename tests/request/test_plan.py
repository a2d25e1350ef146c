"""What a query does decides how it is read. The names and the literals in it never do."""

import sqlite3
from contextlib import closing

import polars as pl
import pytest
from exact import assert_same
from samples import CALLS, NUMBERS, linear, mixed

X = pl.col("x0")


def is_native(query):
    """Only a native plan aggregates the columns itself."""
    return ".var(" in query.regstats.r2("y", "x0").explain()


@pytest.mark.parametrize(
    "text",
    ["SORT_CODE", "JOIN_DATE", "RESORT_FEE", "PYTHON SCAN", 'a"\nSORT BY [', "x.mean()", "b.over"],
)
def test_names_and_literals_change_no_plan(text, tmp_path):
    def plan(text):
        path = tmp_path / f"{''.join(c for c in text if c.isalnum() or c in ' .()')}.parquet"
        linear(9, 1).with_columns(pl.lit("k").alias(text)).write_parquet(path)
        rows = pl.scan_parquet(path).filter(pl.col(text) != text)
        plans = rows.regstats.r2("y"), rows.regstats.r2("y", group_by=pl.col(text) == text)
        return [[query.explain().count(s) for s in ("Parquet SCAN [", ".var(")] for query in plans]

    assert plan(text) == plan("plain")


def test_only_a_query_that_is_cheap_to_repeat_gets_a_native_plan():
    rows = linear(9, 1).lazy()
    assert is_native(pl.concat([rows, rows]).filter(X > 0).with_row_index().head(7))
    for query in (
        rows.sort("x0"),
        rows.unique(),
        rows.join(rows, on="x0"),
        rows.with_columns(X - X.mean()),
        rows.select(pl.all().shuffle()),
        rows.merge_sorted(rows, "x0"),  # a step that is not listed
        pl.defer(rows.collect, schema=rows.collect_schema()),
    ):
        assert not is_native(query)


@pytest.mark.parametrize("method", ["r2", "pearson", "summary", "screen", "subsets"])
def test_a_users_sql_runs_once(method, tmp_path):
    rows = mixed(gaps=0).select(*NUMBERS, "y", "kind").with_columns(X + 1e9)
    seen, path = [], tmp_path / "rows.db"

    def connect():
        connection = sqlite3.connect(path, check_same_thread=False)
        connection.create_function("seen", 1, lambda value: seen.append(1) or value)
        return connection

    with closing(connect()) as connection, connection:
        connection.execute("create table t (x0 real, x1 real, x2 real, y real, kind text)")
        connection.executemany("insert into t values (?, ?, ?, ?, ?)", rows.rows())
    sql = "select x0, x1, x2, y, kind from t where seen(rowid) > 0"
    source = pl.scan_database(sql, connect, schema=rows.schema, partition_on=None)
    found, expected = (getattr(f.regstats, method)(*CALLS[method][:-1]) for f in (source, rows))
    assert_same(found.collect(), expected)
    assert len(seen) == rows.height


DRAWN = {
    "rank": pl.col("x0").rank("random") <= 1000,
    "list.sample": pl.concat_list("x0", "y").list.sample(1).list.first() > 0,
}


@pytest.mark.parametrize("draw", DRAWN)
def test_rows_that_are_drawn_at_random_are_read_once(draw):
    frame = linear(3000, 1).with_columns(pl.col("x0").round(), near=X.round() + 1e-7 * pl.col("y"))
    rows = frame.lazy().filter(DRAWN[draw])
    assert rows.regstats.r2("y", "x0", "near").collect().item() == pytest.approx(1)
    assert rows.regstats.coefficients("y", "x0", vcov="HC1").collect()["std_error"].min() > 0
    by_weight = {"weights": DRAWN[draw].alias("w"), "vcov": "HC1"}
    errors = frame.lazy().regstats.coefficients("near", "x0", **by_weight).collect()["std_error"]
    assert errors.min() > 0
