"""Fixtures: the reference data, and the routes by which one question can be asked."""

import os
from collections import defaultdict
from dataclasses import dataclass

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from reference import DATA
from samples import mixed

from polars_regstats.scan import blocks, passes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # The tests run on every core already, so BLAS's own threads would only wait for each other.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if os.environ.get("REGSTATS_REQUIRE_DATA") and not DATA.is_dir():
        raise pytest.UsageError(f"the reference data is required, but {DATA} is absent")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick run takes each value of each parameter; their other combinations are `slow`."""
    cases = defaultdict(dict)
    for item in items:
        if hasattr(item, "callspec") and not item.get_closest_marker("slow"):
            values = {(name, id(value)) for name, value in item.callspec.params.items()}
            cases[item.function][item] = values
    for left in cases.values():
        uses = dict.fromkeys(set().union(*left.values()), 0)
        while 0 in uses.values():
            # Take the most values that are new and then, so that they vary, the least used.
            counts = {item: [uses[value] for value in values] for item, values in left.items()}
            for value in left.pop(min(left, key=lambda i: (-counts[i].count(0), sum(counts[i])))):
                uses[value] += 1
        for item in left:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("reference") and not DATA.is_dir():
        pytest.skip("the reference data (../shared/data) is absent")


@pytest.fixture
def parquet(tmp_path):
    mixed().write_parquet(tmp_path / "rows.parquet")
    return pl.scan_parquet(tmp_path / "rows.parquet")


@dataclass
class Route:
    """Calls a method one way, and returns a DataFrame."""

    lazy: bool
    kernel: str | None = None

    def __call__(self, frame, method, /, *args, **options):
        if self.kernel:
            options["kernel"] = self.kernel
        source = frame.lazy() if self.lazy else frame
        result = getattr(source.regstats, method)(*args, **options)
        assert isinstance(result, type(source))
        if self.lazy:
            promised, result = result.collect_schema(), result.collect()
            assert result.schema == promised
        return result


@pytest.fixture(params=[False, True], ids=["eager", "lazy"])
def ask(request):
    """Eager and lazy."""
    return Route(request.param)


@pytest.fixture(params=["auto", "expr", "blas"])
def each_kernel(request, ask):
    """Eager and lazy, on each kernel."""
    return Route(ask.lazy, request.param)


@pytest.fixture(params=["auto", "blas"])
def always_right(request, ask):
    """Eager and lazy, on each kernel that never declines."""
    return Route(ask.lazy, request.param)


@pytest.fixture
def small_batches(monkeypatch):
    """Cut the rows every few, so that small data goes through the threads and the merges.

    Call it for another number of rows.
    """

    def cut(rows=7):
        monkeypatch.setattr(passes.StreamingPass, "_batch_rows", lambda _: (rows // 2, rows))
        monkeypatch.setattr(blocks, "block_rows", lambda _: rows // 2 + 1)

    cut()
    return cut


@pytest.fixture
def five_rows():
    return pl.DataFrame({"x": [1, 3, 8, 7, 9], "y": [10, 12, 24, 21, 34]})
