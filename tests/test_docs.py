"""The docstrings, the README, the docs and the examples run, and print what they show."""

import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from samples import mixed, slow

from polars_regstats import ExprRegStats, Fit, Moments, RegStats
from polars_regstats.plot import Plot
from polars_regstats.request import limits
from polars_regstats.sklearn import FeatureSelector, SubsetSelector

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]
PUBLIC = {
    f"{owner.__name__}.{name}".rstrip("."): getattr(owner, name) if name else owner
    for owner in (RegStats, ExprRegStats, Moments, Fit, Plot, FeatureSelector, SubsetSelector)
    for name in ["", *vars(owner), *["fit", "transform"] * (owner is SubsetSelector)]
    if not name.startswith(("_", "set_")) and (name or owner is not Plot)
}


def examples(member, names):
    return doctest.DocTestParser().get_doctest(inspect.getdoc(member), names, "", None, 0)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_docstring_has_an_example_that_runs(name, tmp_path):
    names = {"pl": pl, "folder": tmp_path} | {
        c.__name__: c for c in (RegStats, ExprRegStats, Moments)
    }
    exec(examples(RegStats, {}).examples[0].source, names)  # defines `df`
    results = doctest.DocTestRunner().run(examples(PUBLIC[name], names))
    assert results.attempted
    assert not results.failed


@pytest.fixture(scope="module")
def flights():
    return runpy.run_path(ROOT / "examples" / "new_york.py")["flights"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_runs_and_prints_what_it_shows(page, flights, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flights.write_parquet("flights.parquet")
    names = {}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(code, names)
        assert capsys.readouterr().out == shown


def test_each_link_in_the_readme_leads_somewhere():
    """The build of the docs checks their own links, but does not read this page."""
    links = re.findall(r"]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).is_file()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_limit_is_stated():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    stated = set(re.findall(r"\d[\d,]*\d", page))
    assert {f"{v.most:,}" for v in vars(limits).values() if isinstance(v, limits.Limit)} <= stated


def run_example(name, folder, *arguments):
    """With the encoding that Windows gives redirected output."""
    command = [sys.executable, "-W", "error", ROOT / "examples" / f"{name}.py", *arguments]
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    options = {"cwd": folder, "env": env, "encoding": "cp1252", "timeout": 300}
    return subprocess.run(command, capture_output=True, **options)


EXAMPLES = {path.stem for path in ROOT.glob("examples/*.py")}
SHOWN = {
    "five_rows": "r²          = 0.884183040052\nR²          = 0.884183040052",
    "flights": "? 0.8773 ? 0.8773 ?",
    "choose_features": "23 columns reduced to 17",
    "plot_correlations": "wrote correlations.html",
    "panel": "true_beta ? market",
    "dask_cluster": "Moments(n=327346",
    "daily_state": "6043 flights",
    "predict": "On 82609 later flights, R² = 0.8211",
    "new_york": "wrote flights.parquet",
}


@pytest.mark.parametrize("name", ["flights", *slow(*sorted(EXAMPLES - {"flights"}))])
def test_each_example_runs(name, tmp_path):
    result = run_example(name, tmp_path)
    assert result.returncode == 0, result.stderr
    assert SHOWN[name] in result.stdout


def test_the_flights_example_takes_other_data(tmp_path):
    mixed(gaps=0.01).write_parquet(tmp_path / "own.parquet")
    assert (
        "A fit for each kind"
        in run_example("flights", tmp_path, "own.parquet", "y", "--group-by", "kind").stdout
    )
    assert (
        "columns help to explain kind"
        in run_example("flights", tmp_path, "own.parquet", "kind").stdout
    )
    assert (
        "error: column 'z' in `target` is not found"
        in run_example("flights", tmp_path, "own.parquet", "z").stderr
    )
