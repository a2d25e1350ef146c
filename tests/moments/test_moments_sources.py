"""`Moments` from Arrow and from Parquet, here and on workers."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import dask
import polars as pl
import polars.selectors as cs
import pyarrow.dataset
import pytest
from distributed import Client, LocalCluster
from exact import assert_same
from samples import NUMBERS, mixed, slow

from polars_regstats import DataError, Moments
from polars_regstats.moments import parquet

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

COLUMNS = [*NUMBERS, "y"]
OPTIONS = {"group_by": "g", "weights": "w"}
ROWS = mixed(1200)


def assert_whole(state, rows=ROWS):
    assert_same(state.summary("y"), rows.regstats.summary("y", NUMBERS, **OPTIONS))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows").mkdir()
    for number, part in enumerate(ROWS.iter_slices(100)):
        part.write_parquet(tmp_path / "rows" / f"{number:02}.parquet", row_group_size=30)
    (tmp_path / "rows" / "_SUCCESS").touch()
    return tmp_path / "rows"


@pytest.mark.parametrize("kind", ["table", "reader", "generator", "dataset"])
def test_arrow_sources(kind, folder):
    table = ROWS.to_arrow()
    source = {
        "table": table,
        "reader": table.to_reader(max_chunksize=70),
        "generator": (batch for batch in table.to_batches(70)),
        "dataset": pyarrow.dataset.dataset(folder),
    }[kind]
    assert_whole(Moments.from_arrow(source, COLUMNS, **OPTIONS))


def test_an_empty_table_has_an_empty_state():
    assert Moments.from_arrow(ROWS.clear().to_arrow()).n == 0


def test_a_spent_reader_is_an_error():
    reader = ROWS.to_arrow().to_reader()
    Moments.from_arrow(reader)
    with pytest.raises(ValueError, match="only once"):
        Moments.from_arrow(reader)


def test_an_expression_that_depends_on_the_cuts_is_refused(folder):
    with pytest.raises(ValueError, match="'x0' may look at other rows"):
        Moments.from_parquet(folder, [pl.col("x0").shift(), "y"])


@pytest.mark.parametrize(
    "form",
    [
        lambda f: f,
        lambda f: f"{f}/*",
        lambda f: sorted(f.glob("*.parquet")),
        lambda f: f.as_uri() + "/*.parquet",
        lambda f: f.as_uri().replace("://", ":"),
    ],
    ids=["directory", "glob", "list", "URL", "Hadoop"],
)
def test_parquet_sources(folder, form):
    assert_whole(Moments.from_parquet(form(folder), COLUMNS, **OPTIONS))


def test_a_file_listed_twice_counts_twice(folder):
    assert_whole(
        Moments.from_parquet([folder / "00.parquet"] * 2, COLUMNS, **OPTIONS),
        pl.concat([ROWS[:100]] * 2),
    )


def test_hive_keys_keep_the_type_of_the_whole(tmp_path):
    rows = ROWS.with_columns(g=pl.col("g").replace_strict({0: "1", 1: "a b/c", 2: None}))
    for (key,), part in rows.partition_by("g", as_dict=True, include_key=False).items():
        name = {"a b/c": "a%20b%2Fc", None: "__HIVE_DEFAULT_PARTITION__"}.get(key, key)
        part.write_parquet(tmp_path / "run=7" / "rows" / f"g={name}" / "0.parquet", mkdir=True)
    ROWS.write_parquet(tmp_path / "run=7" / "rows" / "_temporary" / "0.parquet", mkdir=True)
    (tmp_path / "run=7" / "rows" / "g=1" / ".0.parquet.crc").write_bytes(b"crc")
    assert_whole(Moments.from_parquet(tmp_path / "run=7" / "rows", **OPTIONS), rows)


def positive(rows):
    return rows.filter(pl.col("x0") > 0)


@pytest.mark.parametrize("kind", ["threads", *slow("processes")])
def test_pools_share_large_files(folder, kind, monkeypatch):
    monkeypatch.setattr(parquet, "PART_VALUES", 7 * 60)
    assert len(parquet.Part.whole(folder, None).cut(for_workers=True)) == 24
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(2, spawn) as pool:
        state = Moments.from_parquet(folder, COLUMNS, query=positive, executor=pool, **OPTIONS)
    assert_whole(state, positive(ROWS))


def test_a_worker_gets_a_run_of_small_files(tmp_path):
    for number, part in enumerate(ROWS.iter_slices(4)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    runs = []
    with ThreadPoolExecutor(2) as pool:
        for executor, parts in ((None, 2), (pool, 30)):
            runs.clear()
            options = {"query": lambda rows: runs.append(rows) or rows, "executor": executor}
            assert_whole(Moments.from_parquet(tmp_path, COLUMNS, **options, **OPTIONS))
            assert len(runs) == 1 + parts  # and one call for the schema


def test_a_pattern_under_a_function_is_row_wise(folder):
    columns = cs.starts_with("x", "y").abs().log()
    wanted = ROWS.regstats.moments(columns).summary("y")
    assert_same(Moments.from_parquet(folder, columns).summary("y"), wanted)
    assert_same(Moments.from_arrow(ROWS.to_arrow(), columns).summary("y"), wanted)


def test_a_filter_on_a_hive_key_leaves_other_files_unread(tmp_path):
    ROWS.write_parquet(tmp_path / "run=7", partition_by="g")
    next((tmp_path / "run=7" / "g=2").iterdir()).write_bytes(b"damaged")
    state = Moments.from_parquet(tmp_path / "run=7", query=lambda r: r.filter(g=1), **OPTIONS)
    assert_whole(state, ROWS.filter(g=1))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forking_pool_is_refused(folder):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match=r"(?s)forks.*spawn"),
    ):
        Moments.from_parquet(folder, executor=pool)


@pytest.mark.parametrize("name", ["00.parquet", "07.parquet"])
@pytest.mark.parametrize(
    "spoil", [lambda p: p.write_bytes(b"PAR1"), lambda p: p.write_bytes(p.read_bytes()[200:])]
)
def test_a_part_that_fails_names_its_file(folder, name, spoil):
    spoil(folder / name)
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            with pytest.raises(pl.exceptions.ComputeError, match=f"{name}: "):
                Moments.from_parquet(folder, executor=executor)


def test_a_refusal_keeps_its_type(folder):
    with pytest.raises(DataError, match=r"00\.parquet: weights 'x0' has a negative"):
        Moments.from_parquet(folder, weights="x0")


def test_no_file_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        Moments.from_parquet(tmp_path / "nothing*")


def test_progress_is_shown_on_request_and_not_in_a_log(folder, capsys, monkeypatch):
    monkeypatch.setattr(parquet, "PART_VALUES", 7 * 200)
    Moments.from_parquet(folder)
    assert not capsys.readouterr().err
    Moments.from_parquet(folder, progress=True)
    assert "6/6" in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    quick = dask.config.set({"distributed.comm.timeouts.connect": "5s"})  # to give up on the dead
    with quick, LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_dask_gives_the_local_answer_and_never_a_stale_one(client, folder):
    assert_whole(Moments.from_parquet(folder, COLUMNS, executor=client, **OPTIONS))
    ROWS[:100].with_columns(y=None).cast(ROWS.schema).write_parquet(folder / "00.parquet")
    assert (
        Moments.from_parquet(folder, COLUMNS, executor=client, **OPTIONS).n
        == ROWS[100:].regstats.moments(COLUMNS, **OPTIONS).n
    )


@pytest.mark.slow
def test_a_worker_that_dies_mid_run_loses_and_repeats_nothing(client, folder, tmp_path):
    driver, grave = os.getpid(), tmp_path / "died"

    def die_once(rows):
        if os.getpid() != driver and "06.parquet" in rows.explain() and not grave.exists():
            grave.touch()
            os._exit(1)
        return rows

    state = Moments.from_parquet(folder, COLUMNS, query=die_once, executor=client, **OPTIONS)
    assert grave.exists()
    assert_whole(state)


def test_a_stray_copy_in_a_folder_is_refused_and_a_glob_passes_it(folder):
    ROWS.write_parquet(folder / "00.parquet.tmp")
    with pytest.raises(pl.exceptions.InvalidOperationError, match=r"00\.parquet\.tmp"):
        Moments.from_parquet(folder)
    assert_whole(Moments.from_parquet(f"{folder}/**/*.parquet", COLUMNS, **OPTIONS))
    (folder / "_SUCCESS").write_text("done")
    with pytest.raises(FileNotFoundError, match="passed over"):
        Moments.from_parquet(f"{folder}/_*")


@pytest.mark.parametrize("source", ["rows/**/*.parquet", "*/*/*", ["rows/k=/0", "rows/k=3/0"]])
@pytest.mark.parametrize("above", ["x0=1", "run=7"])
def test_the_working_directory_gives_no_hive_keys(source, above, tmp_path, monkeypatch):
    name = "0.parquet" if "parquet" in source else "0"
    for key in ("", 3):
        ROWS.write_parquet(tmp_path / above / "rows" / f"k={key}" / name, mkdir=True)
    monkeypatch.chdir(tmp_path / above)
    found = Moments.from_parquet(source, group_by="k", hive_partitioning=True)
    wanted = pl.scan_parquet(source, hive_partitioning=True).regstats.moments(group_by="k")
    assert_same(found.summary("y"), wanted.summary("y"))


def test_a_stored_state_is_not_summarised_as_rows(tmp_path):
    mixed().regstats.moments(COLUMNS, group_by="g").write_parquet(tmp_path / "state.parquet")
    for source in (tmp_path, tmp_path / "state.parquet"):
        with pytest.raises(DataError, match=r"Moments\.read_parquet"):
            Moments.from_parquet(source)
