"""What is timed. Each suite yields a shape, a way to make its table, and the cases on it."""

import re
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks import peers
from benchmarks.data import REFERENCE, Data, synthetic, with_gaps
from benchmarks.timing import Case
from polars_regstats import Moments

Y, X = pl.col("y").regstats, cs.starts_with("x")
REAL = REFERENCE / "real"


def _asked(source, method, features, keys=None, weights=None, **options):
    """Call a method, and keep the part of its result that the peers also give."""
    arguments, keep = METHODS[method][:2]
    options |= {"group_by": keys} if keys else {}
    options |= {"weights": weights} if weights else {}
    result = arguments(partial(getattr(source, method), **options), features)
    return keep(result.lazy().collect() if isinstance(result, pl.LazyFrame) else result)


def eager(method, **options):
    return lambda frame, features, keys, weights: _asked(
        frame.regstats, method, features, keys, weights, **options
    )


def in_memory(method, **options):
    return lambda lazy, features, keys: _asked(lazy.regstats, method, features, keys, **options)


def of_parquet(method, **options):
    return lambda path, features, keys: _asked(
        pl.scan_parquet(path).regstats, method, features, keys, **options
    )


def of_moments(method):
    return lambda frame, features: _asked(frame.regstats.moments(), method, features)


def _matrix(ask, features):
    return ask([*features, "y"])


def _fit(ask, features):
    return ask("y", features)


def _whole(result):
    return result


def _adjusted(peer):
    return lambda complete, terms: (
        1
        - (1 - peer(complete, terms, None, None))
        * (complete.height - 1)
        / (complete.height - len(terms) - 1)
    )


# For each method: how it is called, what is compared, and its peers.
METHODS = {
    "pearson": (_matrix, _whole, peers.PEARSON),
    "cov": (_matrix, _whole, peers.COV),
    "spearman": (_matrix, _whole, peers.SPEARMAN | peers.RANK_THEN_CORR),
    "kendall": (lambda ask, features: ask(features, target="y"), _whole, peers.KENDALL),
    "partial_corr": (_matrix, _whole, {"NumPy": peers.partial_corr}),
    "pairs": (_matrix, lambda r: r["r"].abs(), {"DataFrame.corr": peers.strongest_pairs}),
    "r2": (_fit, _whole, peers.R2),
    "adj_r2": (_fit, _whole, {name: _adjusted(peer) for name, peer in peers.PLUGINS.items()}),
    "summary": (_fit, lambda r: r["r2"], peers.R2),
    "coefficients": (_fit, lambda r: r["estimate"][1:], peers.COEFFICIENTS),
    "cv_r2": (_fit, _whole, {"cross_val_score": peers.cross_validated}),
    "screen": (_fit, lambda r: r["r2"].sort(), peers.F_REGRESSION | peers.BARE_CORR),
    "vif": (lambda ask, features: ask(features), lambda r: r["vif"], peers.VIF),
    "importance": (_fit, lambda r: r["shapley"], {"NumPy": peers.shapley}),
    "subsets": (_fit, lambda r: r["r2"][(r.height - 1) // 2], {"scikit-learn": peers.forward_half}),
}


def against_target(frame):
    return frame.regstats.pearson(target="y")["y"].pow(2).sort()


def in_agg(frame, features):
    return frame.group_by("g").agg(Y.r2(features)).sort("g")


def rolling(frame, features, window=250):
    return frame.select(Y.rolling_r2(features, window_size=window))["y"][-1]


def exhaustive(frame):
    return frame.regstats.subsets("y", method="exhaustive")["r2"][1:]


def standard_errors(**options):
    def ours(frame, features):
        return frame.regstats.coefficients("y", features, **options)["std_error"][-len(features) :]

    return ours


def predict(frame, fitted):
    return frame.lazy().select(fitted.predict()).collect()


def _shape(scale, rows, columns, groups=0, change=None, note="", files=1):
    rows = rows if rows <= 2000 else rows // scale
    groups = groups if groups <= 1000 else groups // scale

    def make():
        frame = synthetic(rows, columns, groups)
        return Data(change(frame) if change else frame, files)

    notes = [f"{rows:,} x {columns}", f"{groups:,} groups" * bool(groups), note]
    return ", ".join(filter(None, notes)), make


def targets(scale):
    """The jobs that have a target ratio."""
    shape = partial(_shape, scale)

    def dense(pearson):
        fits = [
            Case(method, eager(method), METHODS[method][2], 4)
            for method in ("r2", "adj_r2", "summary")
        ]
        return [Case("pearson", eager("pearson"), peers.PEARSON, pearson), *fits]

    def parquet(pearson, r2, **options):
        return [
            Case(
                "pearson, Parquet",
                of_parquet("pearson", **options),
                peers.PEARSON_OF_PARQUET,
                pearson,
            ),
            Case("r2, Parquet", of_parquet("r2", **options), peers.R2_OF_PARQUET, r2),
        ]

    screens = [
        Case(work, ours, peer, target)
        for work, ours in (("screen", eager("screen")), ("pearson(target=)", against_target))
        for peer, target in ((peers.F_REGRESSION, 2), (peers.BARE_CORR, 1 / 1.5))
    ]
    bare = {"bare pl.corr": lambda frame, columns: peers.each_pair(frame, columns)}
    native = Case('pearson, kernel="expr"', eager("pearson", kernel="expr"), bare, 1 / 1.5)
    yield *shape(10_000_000, 5), [*dense(2), *parquet(1.1, 1.5), native]
    yield *shape(4_000_000, 21), [*dense(3.5), *parquet(1.6, 3), *screens]
    wide = parquet(1.6, 3)
    wide[0].peers = {name: peer for name, peer in wide[0].peers.items() if name != "DuckDB"}
    yield *shape(1_000_000, 101), [*dense(2), *wide]
    yield *shape(100_000, 1001), dense(1.2)[:1]
    yield *shape(100_000, 5000), screens
    for rows, columns, target in ((1_000_000, 21, 2), (200_000, 101, 8)):
        gaps = shape(rows, columns, 0, partial(with_gaps, share=0.05), "5% nulls")
        yield *gaps, [Case("pearson", eager("pearson"), peers.PAIRWISE, target)]
    for groups, target in ((100, 2), (10_000, 3), (200_000, None)):
        cases = [
            Case("r2", eager("r2"), peers.PLUGINS, target),
            Case("r2, lazy", in_memory("r2"), peers.PLUGINS, target),
        ]
        yield (
            *shape(4_000_000, 6, groups),
            [*cases, Case("r2 in agg", in_agg, peers.PLUGINS, 1 if groups == 10_000 else None)],
        )
    yield (
        *shape(1_000_000, 21),
        [
            Case("spearman", eager("spearman"), peers.SPEARMAN, 4),
            Case("spearman", eager("spearman"), peers.RANK_THEN_CORR, 1.2),
            Case("cv_r2", eager("cv_r2"), METHODS["cv_r2"][2], 20),
        ],
    )
    yield (
        *shape(100_000, 21),
        [
            Case("subsets, forward", eager("subsets"), METHODS["subsets"][2], 200),
            Case("importance", eager("importance")),
        ],
    )
    for features, target in ((30, 0.1), (40, 1))[: 2 if scale == 1 else 1]:
        yield (
            *shape(500, features + 1),
            [Case("subsets, exhaustive", exhaustive, {"R leaps": peers.leaps}, target)],
        )
    yield (
        *shape(2_000_000, 4),
        [
            Case("rolling_r2, window 250", rolling, peers.ROLLING_R2, 6),
            Case("rolling_r2, window 25,000", partial(rolling, window=25_000)),
        ],
    )
    for columns in (5, 41):
        yield (
            *shape(1000, columns),
            [
                Case("r2", eager("r2"), peers.STATSMODELS),
                Case("r2, lazy", in_memory("r2"), peers.STATSMODELS),
                Case("pearson", eager("pearson"), peers.PEARSON),
                Case("pearson, lazy", in_memory("pearson"), peers.PEARSON),
            ],
        )


def models(scale):
    """Robust errors and predictions."""
    jobs = [({"vcov": "HC1"}, 3), ({"cluster": "g"}, 2), ({"absorb": "g"}, 2)]
    errors = [
        Case(
            f"coefficients, {next(iter(job))}",
            standard_errors(**job),
            peers.standard_errors(**job),
            aim,
        )
        for job, aim in jobs
    ]
    yield *_shape(scale, 2_000_000, 6, 5000), errors
    yield *_shape(scale, 30_000, 12, 200), errors
    by_hand = {"the sum by hand": peers.sum_by_hand}
    yield *_shape(scale, 4_000_000, 21), [Case("predict", predict, by_hand, 1 / 1.3)]


def interfaces(scale):
    """Every method, through every way in."""
    ways = {"": eager, ", lazy": in_memory, ", Parquet": of_parquet, ", Moments": of_moments}
    cases = [
        Case(method + name, way(method), METHODS[method][2])
        for method in METHODS
        for name, way in ways.items()
        if way is not of_moments or hasattr(Moments, method)
    ]
    x, y = pl.col("x0"), pl.col("y")
    window = {"window_size": 250}
    expressions = {
        "pearson": (Y.pearson(x), pl.corr(x, y)),
        "slope": (Y.slope(x), pl.cov(x, y) / x.var()),
        "r2_score": (Y.r2_score(x), 1 - (y - x).pow(2).mean() / y.var(ddof=0)),
        "rolling_pearson": (Y.rolling_pearson(x, **window), pl.rolling_corr(x, y, **window)),
        "rolling_slope": (
            Y.rolling_slope(x, **window),
            pl.rolling_cov(x, y, **window) / x.rolling_var(**window),
        ),
    }

    def select(expr):
        return lambda frame: frame.select(expr)

    cases += [
        Case(f"{name}, expression", select(ours), {"bare Polars": select(bare)})
        for name, (ours, bare) in expressions.items()
    ]
    cases += [
        Case("r2, expression", select(Y.r2(X)), METHODS["r2"][2]),
        Case("adj_r2, expression", select(Y.adj_r2(X)), METHODS["adj_r2"][2]),
        Case("residuals, expression", select(Y.residuals(X)), peers.RESIDUALS),
        Case("rolling_r2, expression", rolling, peers.ROLLING_R2),
    ]
    for rows in (1000, 100_000, 2_000_000):
        yield *_shape(scale, rows, 9), cases


def shapes(scale):
    """Tables of other kinds than those that the kernels were tuned on."""
    shape = partial(_shape, scale)
    r2 = Case("r2", eager("r2"), peers.R2)
    both = [Case("pearson", eager("pearson"), peers.PEARSON), r2]
    gappy = [Case("pearson", eager("pearson"), peers.PAIRWISE), r2]
    changes = {
        "Float32": lambda f: f.cast(pl.Float32),
        "Int32": lambda f: (f * 1000).cast(pl.Int32),
        "Boolean": lambda f: f.select(pl.all() > pl.all().mean()),
        "chunks of 500 rows": lambda f: pl.concat(f.iter_slices(500), rechunk=False),
        "an offset of 1e9": lambda f: f.with_columns(pl.col("x0") + 1e9),
    }
    for note, change in changes.items():
        yield *shape(1_500_000, 14, 0, change, note), both
    decimal = Case("pearson", eager("pearson"), {"np.corrcoef": peers.PEARSON["np.corrcoef"]})
    yield *shape(1_500_000, 14, 0, lambda f: f.cast(pl.Decimal(12, 3)), "Decimal"), [decimal, r2]
    yield *shape(1_500_000, 14, 0, partial(with_gaps, share=0.02, filler=np.nan), "2% NaN"), gappy
    yield *shape(1_500_000, 4, 0, partial(with_gaps, share=0.5), "50% nulls"), gappy
    weighted = {
        "polars-qr": lambda frame, columns: peers.struct_field(
            frame, peers.polars_qr.correlation(columns, weights="w"), "correlation"
        )
    }
    yield (
        *shape(1_500_000, 14, 0, lambda f: f.with_columns(w=1.0 + pl.row_index() % 7), "weights"),
        [Case("pearson", eager("pearson"), weighted), r2],
    )
    collinear = {"x1": 2 * pl.col("x0")}
    yield *shape(1_500_000, 14, 0, lambda f: f.with_columns(**collinear), "collinear"), [r2]
    grouped = [
        Case("r2", eager("r2"), peers.PLUGINS),
        Case("r2, lazy", in_memory("r2"), peers.PLUGINS),
    ]
    keys = {
        "String key": {"g": pl.format("shop {}", "g")},
        "two keys": {"g": pl.col("g") // 50, "g2": pl.format("{}", pl.col("g") % 50)},
        "skewed": {"g": (3000 / (1 + pl.col("g"))).cast(pl.Int64)},
    }
    for note, columns in keys.items():
        yield (
            *shape(3_000_000, 4, 3000, lambda f, columns=columns: f.with_columns(**columns), note),
            grouped,
        )
    yield *shape(4_000_000, 6, 200_000, lambda f: f.with_columns(**collinear), "collinear"), grouped
    yield *shape(1_000_000, 31, 1000), grouped[:1]
    level = {"x0": pl.format("L{}", pl.col("x0").hash() % 500)}
    yield *shape(200_000, 6, 0, lambda f: f.with_columns(**level), "500 levels"), [r2]
    yield *_shape(1, 2000, 5000 // scale), both[:1]
    files = [
        Case("r2, Parquet", of_parquet("r2"), peers.R2_OF_PARQUET),
        Case(
            "r2, Parquet, from_parquet",
            lambda path: Moments.from_parquet(path).r2("y"),
            peers.R2_OF_PARQUET,
        ),
    ]
    yield *shape(2_000_000, 14, note=f"{1000 // scale} files", files=1000 // scale), files
    if REAL.is_dir():
        flights = partial(pl.read_parquet, REAL / "flights.parquet")
        ames = partial(pl.read_csv, REAL / "ames.csv", infer_schema_length=None)
        yield "flights", partial(_real, flights, "arr_delay"), gappy
        yield "Ames", partial(_real, ames, "SalePrice"), gappy


def _real(read, target):
    frame = read().select(cs.numeric() - cs.by_name("year", require_all=False))
    return Data(
        frame.rename(lambda name: "y" if name == target else "x_" + re.sub(r"\W", "_", name))
    )
