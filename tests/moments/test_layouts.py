"""Hidden files aside, `from_parquet` reads what `pl.scan_parquet` does, here and on S3."""

import random
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import polars as pl
import pytest
from exact import assert_same
from samples import linear, seeds

from polars_regstats import Moments
from polars_regstats.moments import parquet

VALUES = [
    ["1", "2", "10"],
    ["1", "2.5"],
    ["7", "a%20b", "x"],
    ["2026-01-01", "2026-01-02"],
    ["true", "false"],
    ["3", "__HIVE_DEFAULT_PARTITION__"],
]
HIDDEN = ["_temporary/0/a.parquet", "_delta_log/0.json", "_committed_1", ".a.crc", ".git/b.parquet"]


def lay_out(root, seed):
    """Write a seeded layout; give its folder, its keys and some of its partitions."""
    pick = random.Random(seed)
    keys = pick.sample(["a", "b", "_c"], pick.randrange(4))
    above = pick.choice(["data", "_hidden", "run=7", "x0=1", *(f"{key}=5" for key in keys)])
    values = [pick.choice(VALUES) for _ in keys]
    inside = [key for key, of in zip(keys, values, strict=True) if of is VALUES[0] and seed % 2]
    folder, partitions = root / above / "table", []
    for index, path in enumerate(product(*values)):
        partitions.append(folder.joinpath(*map("=".join, zip(keys, path, strict=True))))
        for number in range(pick.randrange(1, 3)):
            rows = linear(pick.choice([0, 9, 20]) if index else 9, 2, pick.randrange(1000))
            rows = rows.with_columns(**{key: pl.lit(99, pl.Int16) for key in inside})
            rows.write_parquet(partitions[-1] / f"{number}.parquet", mkdir=True)
    (pick.choice(partitions) / "9.parquet").touch()
    return folder, keys, pick.choices([folder, *partitions], k=3)


def hide(places):
    """Add what unfinished jobs and other tools leave behind."""
    for place, name in product(places, HIDDEN):
        linear(5, 2).write_parquet(place / name, mkdir=True)


def sources(folder):
    """Each way to name the files, and whether to ask for hive keys."""
    yield f"{folder}/", None
    yield f"{folder}/", True
    yield f"{folder}/", False
    yield [f"{folder}/"] * 2, True
    yield f"{folder}/**/*", None
    yield f"{folder}/**/*.parquet", True


def by_polars(source, hive, keys, **options):
    """The group keys and the summary, or None for what Polars refuses."""
    try:
        rows = pl.scan_parquet(source, hive_partitioning=hive, **options).collect()
    except pl.exceptions.PolarsError:
        return None
    keys = [key for key in keys if key in rows.columns]
    return keys, rows.regstats.moments(group_by=keys)


def assert_as_polars(wanted, source, hive, **options):
    if wanted is None:
        with pytest.raises(pl.exceptions.PolarsError):
            Moments.from_parquet(source, hive_partitioning=hive, **options)
        return
    keys, state = wanted
    found = Moments.from_parquet(source, group_by=keys, hive_partitioning=hive, **options)
    assert repr(found) == repr(state)
    assert_same(found.summary("y"), state.summary("y"))


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_FILES", 4)


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_a_local_layout(tmp_path, seed):
    folder, keys, places = lay_out(tmp_path, seed)
    if keys and sys.platform != "win32":
        partition = max(folder.iterdir())
        partition.symlink_to(shutil.move(partition, tmp_path / "elsewhere"))
    wanted = [by_polars(source, hive, keys) for source, hive in sources(folder)]
    assert wanted[0][1].n >= 9
    hide(places)
    for answer, (source, hive) in zip(wanted, sources(folder), strict=True):
        assert_as_polars(answer, source, hive)
    with ThreadPoolExecutor(2) as pool:
        assert_as_polars(wanted[0], folder.as_uri(), None, executor=pool)
        assert_as_polars(wanted[0], folder, None, executor=pool)


def test_a_relative_path_with_brackets_and_a_hidden_file_by_name(tmp_path, monkeypatch):
    linear().write_parquet(tmp_path / "[old]" / "_rows" / "_a.parquet", mkdir=True)
    linear(50).write_parquet(tmp_path / "[old]" / "_rows" / "b.parquet")
    monkeypatch.chdir(tmp_path / "[old]")
    for source, rows in (("_rows/_a.parquet", 200), ("./_rows", 50), ("_rows/*.parquet", 50)):
        assert Moments.from_parquet(source).n == rows


def test_no_entry_of_a_list_is_lost_in_silence(tmp_path):
    linear().write_parquet(tmp_path / "a.parquet")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        Moments.from_parquet([tmp_path / "a.parquet", tmp_path / "b.parquet"])
    with pytest.raises(FileNotFoundError, match=r"c\*"):
        Moments.from_parquet([tmp_path / "a.parquet", tmp_path / "c*"])


def test_a_file_of_another_schema_is_named(tmp_path):
    for name in "abc":
        linear().cast(pl.Int8 if name == "b" else pl.Float64).write_parquet(tmp_path / name)
    with pytest.raises(pl.exceptions.ComputeError, match="/b: data type mismatch"):
        Moments.from_parquet(tmp_path)


def test_options_for_files_of_other_columns_go_on_to_the_scan(tmp_path):
    rows = linear(20, 2)
    rows.write_parquet(tmp_path / "a")
    rows.with_columns(more=1).cast({"x0": pl.Float32}).write_parquet(tmp_path / "b")
    rows.drop("x1").write_parquet(tmp_path / "c")
    options = {
        "extra_columns": "ignore",
        "missing_columns": "insert",
        "cast_options": pl.ScanCastOptions(float_cast="upcast"),
    }
    for more in ({}, {"schema": rows.drop("x1").schema}):
        wanted = pl.scan_parquet(tmp_path, **options, **more).regstats.moments(nulls="listwise")
        found = Moments.from_parquet(tmp_path, nulls="listwise", **options, **more)
        assert_same(found.summary("y"), wanted.summary("y"))
    with pytest.raises(TypeError, match="takes no `n_rows`"):
        Moments.from_parquet(tmp_path, n_rows=5)


@pytest.fixture(scope="module")
def s3():
    """A mock of S3 on the loopback address: its client, and the options that lead Polars to it."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    dummy = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **dummy)
        where = {"aws_endpoint_url": endpoint, "aws_region": "us-east-1", "aws_allow_http": "true"}
        yield client, dummy | where
        client.close()
    server.stop()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_layout_on_s3(tmp_path, s3, seed):
    (client, options), bucket, sent = s3, uuid.uuid4().hex, set()

    def upload():
        for path in set(tmp_path.rglob("*")) - sent:
            if path.is_file():
                key = path.relative_to(tmp_path).as_posix()
                client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())
            sent.add(path)

    client.create_bucket(Bucket=bucket)
    folder, keys, places = lay_out(tmp_path, seed)
    upload()
    url = f"s3://{bucket}/{folder.relative_to(tmp_path).as_posix()}"
    wanted = [by_polars(*source, keys, storage_options=options) for source in sources(url)]
    assert wanted[1][1].n >= 9
    hide(places[:1])
    upload()
    for answer, (source, hive) in zip(wanted, sources(url), strict=True):
        assert_as_polars(answer, source, hive, storage_options=options)
