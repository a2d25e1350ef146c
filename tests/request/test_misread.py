"""A table that was read wrongly is refused, with a hint whose code works."""

import re

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from exact import assert_same, near
from polars.exceptions import ColumnNotFoundError, InvalidOperationError
from samples import CALLS, linear, mixed

from polars_regstats import ColumnTypeError, DataError, Moments

CSV = "x,z,y\n1,5,10\n3,2,12\nNA,7,15\n8,4,24\n7,9,21\n9,1,34\n"
MISREAD = pl.read_csv(CSV.encode())


def hinted_code(error, start):
    """The pieces of code in a message that begin so."""
    return re.findall(f"`({re.escape(start)}[^`]*)`", str(error.value))


def run(code, **names):
    return eval(code, {"pl": pl, "cs": cs, **names})


def once(frame):
    table = frame.to_arrow()
    return pl.scan_arrow_c_stream(
        pa.RecordBatchReader.from_batches(table.schema, table.to_batches(max(2, len(table) // 20)))
    )


@pytest.mark.parametrize("method", CALLS)
def test_no_default_leaves_out_numbers_that_were_read_as_text(ask, method):
    with pytest.raises(DataError, match="'x' holds 'NA'"):
        ask(MISREAD, method, *CALLS[method][:-1])


def test_each_kernel_names_every_such_column_and_the_ways_on(each_kernel):
    frame = MISREAD.with_columns(pl.format("{},5", "z").alias("^a$"), u="z", kind=pl.lit("k"))
    message = r"(?s)'x' holds 'NA', '\^a\$' holds '5,5'.*null_values=.*cs.numeric"
    for call in (["r2", "y"], ["pearson"]):
        with pytest.raises(InvalidOperationError, match=message):
            each_kernel(frame, *call)
    assert each_kernel(MISREAD, "r2", "y", cs.numeric()).item() == near(0.104, 1e-3)


def test_the_hinted_null_values_give_the_right_answer():
    with pytest.raises(DataError) as error:
        MISREAD.regstats.r2("y")
    [option] = hinted_code(error, "null_values")
    frame = run(f"pl.read_csv(file, {option})", file=CSV.encode())
    assert frame.regstats.r2("y", nulls="listwise").item() == near(0.925, 1e-3)


WRITTEN = {
    **{
        marker: (["1", "3", marker, "8"], [1, 3, None, 8])
        for marker in ("?", "n/a", "#DIV/0!", "", "-", "unknown", ".", "<NA>", "(blank)", "NR")
    },
    "decimals": (["1.5", "3", "-2e3", "8"], [1.5, 3, -2000, 8]),
    "measures": (["<0.5", "0.73", "1.21", "2.48", "3.9"], [0.5, 0.73, 1.21, 2.48, 3.9]),
    "spaces": ([" 1", " 3 ", "4", " 8"], [1, 3, 4, 8]),
    "one unit": (["1", "3", "4 kg", "8"], [1, 3, 4, 8]),
    "units": (["1kg", "3.5kg", "NA", "8kg"], [1, 3.5, None, 8]),
    "a word": (["1 year", "3 years", "12 years", "8 years"], [1, 3, 12, 8]),
    **{
        unit: ([unit.format(x) for x in (1, 3.5, 4, 8)], [1, 3.5, 4, 8])
        for unit in ("{} °C", "{}GB", "{} m2", "{} sq ft", "{} kg.", "USD {}", "R$ {}")
    },
    "euros": (["1.200 €", "950 €", "2.500 €", "8 €"], [1200, 950, 2500, 8]),
    "either mark": (["1,5", "2.5", "4", "8"], [1.5, 2.5, 4, 8]),
    "decimal commas": (["1,5", "3", "4,125", "1.208,5"], [1.5, 3, 4.125, 1208.5]),
    "three decimals": (["0,125", "3,500", "4,125", "1,000"], [0.125, 3.5, 4.125, 1]),
    "thousands": (["1,500", "3", "4,125.5", "1,208,000"], [1500, 3, 4125.5, 1208000]),
    "thousands points": (["1.500.000", "3", "4.125", "8"], [1500000, 3, 4125, 8]),
    "thousands spaces": (["1\xa0500,5", "3", "4 125", "8'000"], [1500.5, 3, 4125, 8000]),
    "money": (["$1,500.00", "-$3.00", "($4.50)", "8 €"], [1500, -3, -4.5, 8]),
    "percent": (["1%", "3.5 %", "#N/A", "8%"], [1, 3.5, None, 8]),
    "minus signs": (["−1", "3-", "(4)", "8"], [-1, -3, -4, 8]),
    "full width": (["１２", "3", "4.5", "8"], [12, 3, 4.5, 8]),
    "Booleans": (["true", "FALSE", "NA", " true"], [1, 0, None, 1]),
}


@pytest.mark.parametrize("kind", WRITTEN)
def test_the_hinted_conversion_gives_the_numbers(ask, kind):
    written, numbers = WRITTEN[kind]
    frame = linear(len(written), 1).with_columns(pl.Series("*", written))
    with pytest.raises(DataError, match="read as text") as error:
        ask(frame, "pearson")
    [code] = hinted_code(error, "frame.")
    assert run(code, frame=frame).to_series(2).to_list() == numbers
    for call, kind in ((["r2", "y", "*"], DataError), (["r2", "*", "y"], ColumnTypeError)):
        with pytest.raises(kind) as error:
            ask(frame, *call)
        [code] = (code for code in hinted_code(error, "pl.") if "Float64" in code)
        converted = frame.select(run(code))
        assert converted.to_series().to_list() == numbers


LEVELS = {
    "grades": ["9", "10", "11", "12", "other"],
    "children": ["0", "1", "2", "3+", "NA"],
    "bounds": [">60", "<=60"],
    "hours": ["<5", "5", "6", "7", "8", "9", "10+"],
    "versions": ["10.1", "10.10", "8.1.0"],
    "doors": ["2", "3", "4", "5more"],
    "stages": ["1", "2", "3", "3b"],
}


@pytest.mark.parametrize("kind", LEVELS)
def test_a_few_numbers_beside_a_name_are_levels(each_kernel, kind):
    plain = linear(70, 2)
    frame = plain.with_columns(k=pl.Series((LEVELS[kind] * 70)[:70]))
    as_levels = frame.cast({"k": pl.Categorical})
    assert_same(each_kernel(frame, "pearson"), plain.regstats.pearson())
    for method, *arguments in (["r2", "y", "k"], ["screen", "k"], ["select_features", "y"]):
        found, expected = (getattr(f.regstats, method)(*arguments) for f in (frame, as_levels))
        assert_same(found, expected)


@pytest.mark.parametrize(("odd", "number"), [("about 5", None), ("40+", 40), ("<1", 1)])
def test_many_numbers_beside_a_name_are_refused_and_levels_are_offered_first(ask, odd, number):
    frame = linear(31, 1).with_columns(age=pl.Series([*map(str, range(2, 32)), odd]))
    first = rf"Hint: if '{re.escape(odd)}' is a level, use `pl.col\('age'\).cast\(pl.Categorical"
    for call in (["r2", "y", "age"], ["r2", "age", "y"], ["pearson"]):
        with pytest.raises((DataError, ColumnTypeError), match=first) as error:
            ask(frame, *call)
    assert run(hinted_code(error, "frame.")[0], frame=frame)["age"][-1] == number
    with pytest.raises(InvalidOperationError, match="Hint: for levels"):
        frame.lazy().regstats.pearson(kernel="expr").collect()


@pytest.mark.parametrize("written", ["500 g|1.2 kg|750 g", "$1.2m|$500k|$3m", "1.2k|500|3.4k|7|8"])
def test_numbers_on_several_scales_get_no_code_that_would_mix_them(ask, written):
    values = written.split("|")
    with pytest.raises(DataError, match=r"units of pl.col\('size'\) \([kmg, ]+\) to one") as error:
        ask(linear(len(values), 1).with_columns(size=pl.Series(values)), "r2", "y")
    assert not hinted_code(error, "frame.")


@pytest.mark.parametrize("start", ["NA", "unknown", ""])
def test_a_column_whose_numbers_start_late_is_found(each_kernel, start):
    lines = [f"{start if i < 900 else i},{i % 7},{i}" for i in range(2000)]
    frame = pl.read_csv("\n".join(["x,z,y", *lines]).encode())
    with pytest.raises(InvalidOperationError, match="'x' holds"):
        each_kernel(frame, "r2", "y")


def test_numbers_as_text_are_named_where_no_other_column_is_left(ask):
    with pytest.raises(DataError, match="'x' holds 'NA'"):
        ask(MISREAD.drop("z"), "r2", "y")


NOT_NUMBERS = {
    "postcodes": [f"0{2100 + i % 7}" for i in range(60)],
    "tickets": [f"PC {i}" if i % 5 == 0 else str(1000 + i) for i in range(60)],
    "ordinals": ["1st", "2nd", "3rd", "4th", "5th", "6th"] * 10,
    "seats": [f"{i // 6}{'ABCDEF'[i % 6]}" for i in range(60)],
    "postcodes with gaps": ["02134", "10001", "", "N/A", "10001-1234", "94110"] * 10,
    "mobiles": [f"+141555501{i:02}" for i in range(60)],
    "hours": [f"{1 + i % 12}{'ap'[i % 2]}m" for i in range(60)],
    "networks": ["3g", "4g", "5g"] * 20,
    "terms": ["36 months", "60 months"] * 30,
    "styles": ["1Story", "2Story", "1.5Fin"] * 20,
    "dates": [f"{10 + i % 19}.01.2024" for i in range(60)],
    "days": [f"{1 + i % 28} Jan" for i in range(60)],
    "addresses": [f"192.168.0.{i}" for i in range(60)],
    "telephones": [f"555 123 45{i:02}" for i in range(60)],
    "markers": ["NA", "?"] * 30,
    "nothing": [None] * 60,
}


def test_other_text_is_left_out_quietly(each_kernel):
    frame = linear(60, 2)
    wider = frame.with_columns(pl.Series(name, v, pl.String) for name, v in NOT_NUMBERS.items())
    assert_same(each_kernel(wider, "r2", "y"), frame.regstats.r2("y"))
    assert wider.regstats.screen("y").height == wider.width - 1


@pytest.mark.parametrize(("lazy", "row"), [(False, 29_999), (True, 9_999)])
def test_a_late_marker_among_digits_is_found(lazy, row):
    frame = linear(30_000, 1).with_columns(count=(pl.row_index() % 50).cast(pl.String))
    frame[row, "count"] = "NA"
    with pytest.raises(DataError, match="'count' holds 'NA'"):
        (frame.lazy() if lazy else frame).regstats.r2("y").lazy().collect()


@pytest.mark.parametrize("first", [pl.row_index() % 50, pl.lit(None)], ids=["digits", "gaps"])
def test_a_column_that_the_first_rows_leave_undecided_is_named(first, tmp_path):
    frame = linear(30_000, 1).with_columns(count=first.cast(pl.String), code=pl.lit("02134"))
    frame[20_000, "count"], frame[20_001, "count"] = "NA", "7"
    frame.write_parquet(tmp_path / "rows.parquet")
    for read in (
        lambda: frame.lazy().regstats.r2("y").collect(),
        lambda: once(frame).regstats.pearson().collect(),
        lambda: Moments.from_parquet(tmp_path),
        lambda: Moments.from_arrow(frame.to_arrow().to_reader(1000)),
        lambda: Moments.from_arrow(pyarrow.dataset.dataset(tmp_path)),
    ):
        with pytest.warns(UserWarning, match="cannot tell whether 'count' holds numbers or codes"):
            read()
    with pytest.raises(InvalidOperationError, match="'count' holds 'NA'"):
        frame.lazy().regstats.r2("y", kernel="expr").collect()
    assert frame.head(10_000).lazy().regstats.r2("y").collect().item() > 0


@pytest.mark.parametrize("kernel", ["auto", "expr", "blas"])
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_a_one_shot_source_is_checked_and_loses_no_row(kernel, engine):
    frame = mixed(12_000, gaps=0)
    found = once(frame).regstats.r2("y", kernel=kernel).collect(engine=engine)
    assert_same(found, frame.regstats.r2("y"))
    with pytest.raises(InvalidOperationError, match="'x' holds 'NA'"):
        once(MISREAD).regstats.r2("y", kernel=kernel).collect(engine=engine)


@pytest.mark.parametrize("kernel", ["auto", "blas"])
def test_a_scan_decodes_only_the_first_rows_of_text(kernel, tmp_path):
    frame, path = mixed(400_000, gaps=0), tmp_path / "rows.parquet"
    frame.write_parquet(path, row_group_size=10_000)
    text = pyarrow.parquet.read_metadata(path).row_group(39).column(frame.columns.index("kind"))
    with path.open("r+b") as file:
        file.seek(text.data_page_offset)
        file.write(b"\xff" * 40)
    rows = pl.scan_parquet(path).filter(pl.col("g") > 0)
    with pytest.raises(pl.exceptions.ComputeError):
        rows.collect()
    found = rows.regstats.r2("y", kernel=kernel).collect()
    assert_same(found, frame.filter(pl.col("g") > 0).regstats.r2("y"))


def test_every_source_of_moments_is_checked(tmp_path):
    MISREAD.write_parquet(tmp_path / "rows.parquet")
    for read, source in (
        (Moments.from_polars, MISREAD.lazy()),
        (Moments.from_arrow, MISREAD.to_arrow().to_reader(max_chunksize=1)),
        (Moments.from_arrow, pyarrow.dataset.dataset(tmp_path)),
        (Moments.from_parquet, tmp_path),
    ):
        with pytest.raises(DataError, match="'x' holds 'NA'"):
            read(source)


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Summe"])
def test_a_row_of_totals_is_refused(ask, label):
    rows = mixed(30, gaps=0)
    frame = pl.concat([rows, rows.sum().with_columns(kind=pl.lit(label))])
    with pytest.raises(DataError, match=f"last row, '{label}', holds the total of 'x0'") as error:
        ask(frame, "r2", "y")
    mended = run(hinted_code(error, "frame.")[0], frame=frame.lazy()).collect()
    assert ask(frame, "r2", "y", group_by="kind").height == 5
    assert_same(ask(mended, "r2", "y"), rows.regstats.r2("y"))
    rows[-1, "kind"] = label
    assert ask(rows, "summary", "y")["n"][0] == 30


@pytest.mark.parametrize("rows", [30, 30_000])
@pytest.mark.parametrize("kernel", ["auto", "expr", "blas"])
@pytest.mark.parametrize("features", [None, "x0"])
def test_a_row_of_totals_is_refused_in_a_scanned_csv(rows, kernel, features, tmp_path):
    frame = linear(rows, 1).with_columns(pl.all() + 9, name=pl.lit("a"))
    pl.concat([frame, frame.sum().with_columns(name=pl.lit("Total"))]).write_csv(tmp_path / "t.csv")
    scan = pl.scan_csv(tmp_path / "t.csv")
    with pytest.raises(InvalidOperationError, match="last row, 'Total', holds the total of 'x0'"):
        scan.regstats.r2("y", features, kernel=kernel).collect()
    found = scan.filter(name="a").regstats.r2("y", features, kernel=kernel).collect()
    assert_same(found, frame.regstats.r2("y"))


SHEET = "name,x,y\na,1,5\nb,4,2\nc,2,2\nd,5,4\ne,3,7\nTotal,15,20\n"


@pytest.mark.parametrize("label", ["All", "UK total (n=5)"])
@pytest.mark.parametrize("after", ["", ",,\nSource: us,,\n"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical], ids=str)
def test_a_total_is_found_as_people_save_it(each_kernel, label, after, dtype):
    frame = pl.read_csv((SHEET.replace("Total", label) + after).encode()).cast({"name": dtype})
    with pytest.raises(InvalidOperationError, match="holds the total of 'x'"):
        each_kernel(frame, "r2", pl.col("y").log(), pl.col("x").log())


def test_later_numbers_show_that_a_few_were_no_levels():
    values = ["<1", *["1", "2"] * 5000, *map(str, range(900))]
    with pytest.raises(DataError, match="'c' holds '<1'"):
        linear(len(values), 1).with_columns(c=pl.Series(values)).regstats.r2("y")


CLEAN = CSV.replace("NA", "5")


@pytest.mark.parametrize(
    ("file", "cause", "option"),
    [
        (CLEAN.replace(",", ";"), "separator", None),
        (CLEAN.replace(",", "\t"), "separator", None),
        (CLEAN.replace("\n", "\r"), "line ends", None),
        ("Report,,\n" + CLEAN, "title row", "skip_rows=1"),
        ("Report,of,May\n" + CLEAN, "title row", "skip_rows=1"),
        (CLEAN.upper(), "case or the spaces of the header, which has 'Y'", "new_columns='xzy'"),
        (CLEAN.replace(",y", ", y "), "spaces of the header, which has ' y '", "new_columns='xzy'"),
    ],
)
def test_a_missing_target_is_put_down_to_its_likely_cause(ask, file, cause, option):
    with pytest.raises(ColumnNotFoundError, match=f"likely cause is [^.]*{cause}") as error:
        ask(pl.read_csv(file.encode()), "r2", "y")
    option = (option or hinted_code(error, "")[-1]).replace("'xzy'", "list('xzy')")
    assert run(f"pl.read_csv(file, {option})", file=file.encode()).equals(
        pl.read_csv(CLEAN.encode())
    )


TYPED = mixed(gaps=0).with_columns(
    order=pl.col("kind").cast(pl.Enum(list("dCba"))),
    firm=pl.col("kind").cast(pl.Categorical),
    grade=pl.col("g").cast(pl.String).cast(pl.Categorical),
    pile=pl.concat_list("x0", "x1"),
    pair=pl.struct("kind", "x0"),
)


@pytest.mark.parametrize("name", ["kind", "order", "firm", "grade", "pile", "pair"])
def test_the_hint_for_a_column_that_is_no_number_works(ask, name):
    for call, at in (
        (lambda c: ["coefficients", c, "y"], 1),
        (lambda c: ["pearson", [c, "y"]], -1),
    ):
        with pytest.raises(ColumnTypeError) as error:
            ask(TYPED, *call(name))
        code = hinted_code(error, "pl.")[0]
        assert ask(TYPED, *call(run(code).alias("mended")))[0, at] not in (None, 0, 1)


def test_without_the_values_the_hint_covers_numbers_and_names():
    with pytest.raises(ColumnTypeError) as error:
        once(MISREAD).regstats.pearson(["x", "y"])
    as_number = run(hinted_code(error, "pl.")[0])
    assert MISREAD.select(as_number)["x"].to_list() == [1, 3, None, 8, 7, 9]
    with pytest.raises(ColumnTypeError) as error:
        TYPED.select(pl.col("y").regstats.slope("kind"))
    indicator = run(hinted_code(error, "pl.")[1])
    assert TYPED.select(indicator)["kind"].equals(TYPED["kind"] == "C")


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_an_integer_becomes_levels_after_one_hint(ask, dtype):
    with pytest.raises((DataError, ColumnTypeError)) as error:
        ask(TYPED, "coefficients", "y", pl.col("g").cast(dtype).alias("site"))
    terms = ask(TYPED, "coefficients", "y", run(hinted_code(error, "pl.")[-1]))["term"]
    assert terms.to_list() == ["(intercept)", "g[1]", "g[2]"]
