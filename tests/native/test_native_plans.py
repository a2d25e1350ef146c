"""Plans made of Polars expressions alone."""

import re
import subprocess
import sys

import polars as pl
import pytest
from exact import assert_same
from samples import linear


@pytest.mark.parametrize("call", [("adj_r2", "y"), ("pearson",), ("cov",)])
def test_a_native_plan_runs_without_this_package(parquet, call, tmp_path):
    query = getattr(parquet.regstats, call[0])(*call[1:], group_by="g", weights="w", kernel="expr")
    query.serialize(tmp_path / "plan")
    code = (
        "import sys; sys.modules['polars_regstats'] = sys.modules['numpy'] = None;"
        "import polars as pl; pl.LazyFrame.deserialize('plan').sink_parquet('out.parquet')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), query.collect())


@pytest.mark.parametrize("call", [("r2", "y"), ("pearson",)])
def test_a_native_plan_counts_in_64_bits(call):
    query = getattr(linear().lazy().regstats, call[0])(*call[1:], kernel="expr")
    assert ".sum()" in (plan := query.explain())
    assert not re.search(r"len\(\)|count\(\)|(?<!UInt8\))\.sum\(\)", plan)


@pytest.mark.parametrize("call", [("r2", "y"), ("adj_r2", "y"), ("pearson",)])
def test_a_default_plan_is_one_scan_and_fits_a_screen(parquet, call):
    plan = getattr(parquet.select("x0", "x1", "y", "kind").regstats, call[0])(*call[1:]).explain()
    assert plan.count("SCAN") == 1
    assert len(plan) < 4000
