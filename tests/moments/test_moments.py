"""`Moments` answers as the rows would, merges, and is stored."""

import errno
import json
import os
import pickle
import random
import stat
import sys
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from exact import assert_same
from samples import CALLS, NUMBERS, mixed

from polars_regstats import ColumnTypeError, DataError, Moments

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

COLUMNS = ["y", *NUMBERS]
OPTIONS = {"group_by": ["kind", "g"], "weights": "w"}
ROWS = mixed(600).with_columns(pl.col("g").replace(2, None))
STATE = ROWS.regstats.moments(COLUMNS, nulls="listwise", **OPTIONS)


@pytest.mark.parametrize("method", sorted(CALLS.keys() - {"spearman", "kendall", "cv_r2"}))
def test_merged_parts_answer_as_the_complete_rows_do(method):
    parts = [part.lazy() for part in ROWS.sort("kind").iter_slices(70)]
    merged = Moments.merge(
        part.regstats.moments(
            COLUMNS[:: (-1) ** i], group_by=["kind", "g"][:: (-1) ** i], weights="w"
        )
        for i, part in enumerate(parts)
    )
    arguments = ("x1", ["y", "x2"]) if len(CALLS[method]) == 2 else (["x2", "y", "x0"],)
    wanted = getattr(ROWS.drop_nulls(COLUMNS).regstats, method)(*arguments, **OPTIONS)
    found = getattr(merged, method)(*arguments)
    assert_same(*(result.drop("n_dropped", strict=False) for result in (found, wanted)))


def test_merging_changes_neither_side():
    before = STATE.summary("y")
    assert (STATE + STATE).n == 2 * STATE.n
    assert_same(STATE.summary("y"), before, 1e-13)


def test_its_size_does_not_depend_on_the_rows():
    small, large = (len(pickle.dumps(mixed(rows).regstats.moments())) for rows in (100, 100_000))
    assert small == large < 4096


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: ROWS.regstats.moments(NUMBERS, **OPTIONS), "columns: only one side has 'y'"),
        (lambda: ROWS.regstats.moments(COLUMNS, group_by="g", weights="w"), "keys: .*'kind'"),
        (lambda: ROWS.regstats.moments(COLUMNS, group_by=["kind", "g"]), "weights: 'w' and None"),
        (
            lambda: ROWS.cast({"y": pl.Decimal(9, 2)}).regstats.moments(COLUMNS, **OPTIONS),
            "types: 'y'",
        ),
    ],
)
def test_unlike_states_do_not_merge(other, message):
    with pytest.raises(ValueError, match=message):
        STATE + other()


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [(pl.Int32, pl.Int64, pl.Int64), (pl.Int64, pl.Int8, pl.Int64), (pl.UInt8, pl.Int8, pl.Int16)],
)
def test_integer_keys_of_any_width_merge(first, second, common):
    parts = ROWS[:300].cast({"g": first}), ROWS[300:].cast({"g": second})
    merged = Moments.merge(part.regstats.moments(COLUMNS, **OPTIONS) for part in parts)
    assert_same(merged.summary("y"), STATE.summary("y").cast({"g": common}))


def test_times_merge_across_zones_but_not_with_naive_ones():
    utc, at = typed_rows().select("at", "y"), pl.col("at").dt
    paris, naive = (
        utc.with_columns(at.convert_time_zone("Europe/Paris")),
        utc.with_columns(at.replace_time_zone(None)),
    )
    state = utc.regstats.moments(pl.all())
    assert_same((state + paris.regstats.moments(pl.all())).cov(), (state + state).cov())
    with pytest.raises(ValueError, match="types: 'at'"):
        state + naive.regstats.moments(pl.all())


def test_only_stored_numbers_can_be_asked_for():
    with pytest.raises(ColumnTypeError, match="'kind' is String"):
        ROWS.regstats.moments(["y", "kind"])
    with pytest.raises(ValueError, match="not one of the stored columns"):
        STATE.r2("y", pl.col("x0").log())
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="'w'"):
        STATE.r2("y", "w")


def typed_rows():
    """Rows of many types, from arithmetic alone; the stored fixture was made from these."""
    i = pl.int_range(60)
    return pl.select(
        shop=pl.when(i % 3 > 0).then(pl.format("s{}", i % 3)),
        y=((i * i % 17) / 4).cast(pl.Decimal(10, 2)),
        big=2**62 + i * i % 13,
        at=pl.lit(datetime(2026, 1, 1)).dt.replace_time_zone("UTC")
        + pl.duration(seconds=i * 7 % 11),
        x=pl.when(i != 5).then(i % 7 / 8).cast(pl.Float32),
        w=i % 4,
    )


def assert_holds_the_typed_rows(state):
    wanted = typed_rows().regstats.summary("y", ["big", "at", "x"], group_by="shop", weights="w")
    assert_same(state.summary("y"), wanted)


def test_a_file_and_a_pickle_keep_everything(tmp_path):
    state = typed_rows().regstats.moments(["y", "big", "at", "x"], group_by="shop", weights="w")
    state.write_parquet(tmp_path / "state.parquet")
    for copy in (
        Moments.read_parquet(tmp_path / "state.parquet"),
        pickle.loads(pickle.dumps(state)),
    ):
        assert_holds_the_typed_rows(copy)
        assert repr(copy + state) == repr(state + state)


def test_format_version_1_opens():
    assert_holds_the_typed_rows(
        Moments.read_parquet(Path(__file__).with_name("moments-v1.parquet"))
    )


@pytest.mark.parametrize(
    "keys",
    [None, "g", pl.col("kind").cast(pl.Categorical), pl.col("kind").cast(pl.Enum(list("dCba")))],
    ids=str,
)
@pytest.mark.parametrize("rows", [0, 50])
def test_any_keys_and_no_rows_are_stored(tmp_path, keys, rows):
    state = ROWS.head(rows).regstats.moments(COLUMNS, group_by=keys)
    state.write_parquet(tmp_path / "state")
    stored = Moments.read_parquet(tmp_path / "state")
    assert_same((stored + state).pearson(), (state + state).pearson(), 1e-13)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "disk full")

    STATE.write_parquet(tmp_path / "state")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"disk full: .*state"):
        (STATE + STATE).write_parquet(tmp_path / "state")
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    assert Moments.read_parquet(tmp_path / "state").n == STATE.n


@pytest.mark.skipif(sys.platform == "win32", reason="no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_file_keeps_its_mode(tmp_path, mode):
    (tmp_path / "state").touch()
    (tmp_path / "state").chmod(mode)
    STATE.write_parquet(tmp_path / "state")
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == mode


def test_a_missing_folder_is_named_as_it_was_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r": 'missing/state'$"):
        STATE.write_parquet("missing/state")


def test_a_flipped_bit_is_refused_or_harmless(tmp_path):
    state, path = typed_rows().regstats.moments(["y", "x"], group_by="shop"), tmp_path / "state"
    state.write_parquet(path)
    content, wanted = path.read_bytes(), state.summary("y")
    seal = content.rindex(b"polars_regstats-sha256:")
    bits = range(8 * len(content))
    if not os.environ.get("REGSTATS_EVERY_BIT"):
        bits = random.Random(0).sample(bits, 1500) + list(range(8 * seal, 8 * (seal + 30), 3))
    refused = 0
    for bit in bits:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            assert_same(Moments.read_parquet(path).summary("y"), wanted, 1e-13)
        except DataError:
            refused += 1
    assert refused > 0.9 * len(bits)


def rewrite(path, change=lambda table: table, **header):
    key = "polars_regstats.moments"
    header = json.loads(pl.read_parquet_metadata(path)[key]) | header
    change(pl.read_parquet(path.read_bytes())).write_parquet(
        path, metadata={key: json.dumps(header)}
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated"),
        (lambda path: path.write_text("y,x\n1,2\n"), "not a Moments file"),
        (lambda path: ROWS.write_parquet(path), "is Parquet, but not a Moments file"),
        (lambda path: rewrite(path, version=2), "version 2, newer than 1"),
        (lambda path: rewrite(path, lambda table: table.drop("r")), "damaged"),
        (lambda path: rewrite(path, lambda table: pl.concat([table, table])), "damaged"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, spoil, message):
    STATE.write_parquet(tmp_path / "state")
    spoil(tmp_path / "state")
    with pytest.raises(DataError, match=message):
        Moments.read_parquet(tmp_path / "state")
