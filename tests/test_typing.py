"""What a type checker infers, and how the package's modules depend on each other."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "polars_regstats"

PROGRAM = """
from typing import assert_type
import polars as pl
from polars_regstats import ExprRegStats
from polars_regstats import Moments
from polars_regstats import RegStats

eager, lazy = RegStats(pl.DataFrame()), RegStats(pl.LazyFrame())
assert_type(eager.r2("y"), pl.DataFrame)
assert_type(lazy.r2("y"), pl.LazyFrame)
assert_type(eager.pearson(), pl.DataFrame)
assert_type(lazy.screen("y", ["a", pl.col("b")]), pl.LazyFrame)
assert_type(lazy.moments(), Moments)
assert_type(ExprRegStats(pl.col("y")).r2("x"), pl.Expr)
eager.r2("y", kernel="gpu")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_the_typed_route_keeps_the_kind_of_frame(tmp_path, monkeypatch):
    from mypy import api

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(PACKAGE.parent))
    report, _, status = api.run(["--warn-unused-ignores", "--follow-imports=silent", "-c", PROGRAM])
    assert status == 0, report


LAYERS = [
    "errors",
    "progress",
    "request",
    "formulas",
    "numeric",
    "state",
    "solve",
    "search",
    "scan",
    "panel",
    "native",
    "stats",
    "selection",
    "execute",
    "columnwise",
    "plot",
    "fit",
    "moments",
    "expr",
    "frame",
    "sklearn",
    "__init__",
]


def test_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imported = re.findall(r"from polars_regstats(?:\.| import )(\w+)", path.read_text("utf-8"))
        assert set(imported) <= set(LAYERS[: LAYERS.index(layer) + 1]), path
