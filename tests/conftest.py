"""Fixtures: the reference data, and the routes by which one question can be asked."""

import os
from dataclasses import dataclass

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from reference import DATA

from polars_regstats.scan import accumulator, blocks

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
    config.addinivalue_line("markers", "reference: needs the reference data")
    if os.environ.get("REGSTATS_REQUIRE_DATA") and not DATA.is_dir():
        raise pytest.UsageError(f"the reference data is required, but {DATA} is absent")


def pytest_runtest_setup(item):
    if item.get_closest_marker("reference") and not DATA.is_dir():
        pytest.skip("the reference data (../shared/data) is absent")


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
    """Cut the rows every few, so that small data goes through the threads and the merges."""
    monkeypatch.setattr(accumulator.Accumulator, "_batch_rows", lambda _: (3, 7))
    monkeypatch.setattr(blocks, "block_rows", lambda _: 4)


@pytest.fixture
def five_rows():
    return pl.DataFrame({"x": [1, 3, 8, 7, 9], "y": [10, 12, 24, 21, 34]})
