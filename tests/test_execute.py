"""What a lazy call promises: no early read, an open plan, and a plan that can travel."""

import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import polars as pl
import pytest
from exact import assert_same, near
from samples import CALLS, linear, mixed

from polars_regstats import DataError, execute


def counted(frame):
    """A lazy frame, and the list of the batch heights read from it."""
    heights = []

    def count(batch):
        heights.append(batch.height)
        return batch

    return frame.lazy().map_batches(count, streamable=True), heights


@pytest.mark.parametrize("method", CALLS)
def test_rows_are_read_once_and_only_at_collect(method):
    source, heights = counted(mixed(gaps=0.01))
    query = getattr(source.regstats, method)(*CALLS[method], group_by="g")
    query.collect_schema()
    query.explain()
    assert not heights
    query.collect()
    assert sum(heights) == 240


@pytest.mark.parametrize("method", ["pearson", "cov", "r2"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_tiny_and_constant_groups_need_no_second_read(method, weights):
    """A group that `auto` would read again is null under kernel="expr", which reads once."""
    frame = mixed().with_columns(g=pl.row_index().sqrt().cast(pl.Int64))
    source = frame.with_columns(x0=pl.when(pl.col("g") == 9).then(0.7).otherwise("x0")).lazy()
    arguments = ("y", ["x0", "x1"]) if method == "r2" else (["x0", "x1", "y"],)
    ask = partial(getattr(source.regstats, method), *arguments, group_by="g", weights=weights)
    expected = ask(kernel="blas").collect()
    assert "AGGREGATE" in ask().explain()
    assert_same(ask().collect(), expected)
    assert_same(ask(kernel="expr").collect(), expected)


def test_a_narrow_query_shows_its_pushed_down_scan(parquet):
    plan = parquet.filter(pl.col("g") > 0).regstats.r2("y", "x0").explain()
    assert "Parquet SCAN" in plan
    assert "PROJECT 3/7 COLUMNS" in plan
    assert re.search(r'SELECTION: .*"g"', plan)


@pytest.mark.parametrize("kernel", ["auto", "expr", "blas"])
def test_a_result_chains_on(parquet, kernel, tmp_path):
    def chain(fits):
        names = pl.LazyFrame({"g": [0, 1, 2], "name": ["p", "q", "r"]})
        return (
            fits.filter(pl.col("g") > 0).join(names, on="g").sort("r2").select("name", "r2").head(1)
        )

    fits = parquet.regstats.r2("y", "x0", group_by="g", kernel=kernel)
    chain(fits).sink_parquet(tmp_path / "out.parquet")
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), chain(fits.collect().lazy()).collect())
    assert fits.select(pl.len()).collect().item() == 3
    assert fits.select("r2").tail(1).collect().item() == near(fits.collect()["r2"][2])


def test_a_one_shot_stream_is_read_once():
    hard = linear().with_columns(pl.col("x0") + 1e9)
    for rows in (200, 50):
        stream = pl.scan_arrow_c_stream(hard.to_arrow().to_reader(max_chunksize=10))
        assert_same(stream.head(rows).regstats.r2("y").collect(), hard.head(rows).regstats.r2("y"))


@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize(
    "change", [lambda r: r.head(100), lambda r: r.with_columns(pl.col("x0") + 9)], ids=["n", "sums"]
)
def test_a_source_that_changes_between_two_reads_is_refused(keys, change, monkeypatch):
    rows = mixed(gaps=0).with_columns(pl.col("x0") + 1.8e9)
    query = rows.lazy().regstats.r2("y", "x0", group_by=keys)
    read_again = execute._read_again
    monkeypatch.setattr(
        execute,
        "_read_again",
        lambda job, *rest: read_again(replace(job, frame=change(rows)), *rest),
    )
    with pytest.raises(DataError, match=r"(?s)has changed.*kernel='blas'"):
        query.collect()


def test_groups_of_a_joined_mean_need_no_second_read():
    rows = linear(5000, 1).with_columns(pl.col("x0") + 1.8e9, g=pl.row_index() % 7)
    means = rows.lazy().group_by("g").agg(key=pl.col("y").mean())
    found = rows.lazy().join(means, on="g").regstats.r2("y", "x0", group_by="key").collect()
    wanted = rows.regstats.r2("y", group_by="g")
    assert found["r2"].sort().to_list() == near(wanted["r2"].sort().to_list())


def test_epoch_seconds_after_a_join_to_any_three_keys():
    rows = linear(5000, 1).with_columns(pl.col("x0") + 1.8e9, g=pl.row_index().sqrt().floor())
    some = rows.lazy().join(rows.lazy().select("g").unique().head(3), on="g")
    every = rows.regstats.r2("y", group_by="g")
    found = some.regstats.r2("y", group_by="g").collect()
    assert found.height == 3
    assert_same(found, every.join(found, on="g", how="semi", maintain_order="left"))


@pytest.mark.parametrize("kernel", ["expr", "blas"])
def test_a_corrupt_file_raises_polars_error(tmp_path, kernel):
    for name in "ab":
        linear().write_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "b.parquet").read_bytes()[:-20])
    with pytest.raises(pl.exceptions.ComputeError, match="parquet"):
        pl.scan_parquet(tmp_path / "*.parquet").regstats.r2("y", kernel=kernel).collect()


def test_the_import_leaves_the_heavy_libraries_alone():
    code = "import sys, polars_regstats; print({'numpy', 'scipy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "needs_it"),
    [
        ("pl.Expr", "pipe_with_dtype", "df.select(pl.col('y').regstats.r2('x'))"),
        (
            "pl.Expr",
            "rolling_sum_by",
            "pl.col('y').regstats.rolling_r2('x', by='x', window_size='2i')",
        ),
        (
            "pl.expr.meta.ExprMetaNameSpace",
            "is_row_separable",
            "df.regstats.fit('y', -pl.col('x'))",
        ),
        ("sys.modules['polars.io._expand_paths']", "_expand_paths", "Moments.from_parquet('.')"),
    ],
    ids=lambda text: text if text.isidentifier() else "",
)
def test_the_loss_of_an_unstable_call_breaks_only_what_needs_it(owner, name, needs_it):
    code = f"""
import sys, polars as pl, polars.io._expand_paths
del {owner}.{name}
from polars_regstats import Moments
df = pl.DataFrame({{"x": [1, 3, 8, 7], "y": [10, 12, 24, 21], "g": 0}})
df.regstats.moments(group_by="g").r2("y"), df.lazy().regstats.pearson(group_by="g").collect()
df.select(df.regstats.fit("y", "x").predict())
print("the rest works")
{needs_it}
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "the rest works\n"
    assert name in result.stderr.splitlines()[-1]
