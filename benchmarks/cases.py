"""What is timed. Each suite yields a shape, a way to make its table, and the cases on it."""

from functools import partial
from itertools import product

import numpy as np
import polars as pl
import polars.selectors as cs

from benchmarks import peers
from benchmarks.data import REFERENCE, Data, planted, real, synthetic, with_gaps
from benchmarks.speed import decode
from benchmarks.timing import Case, unchecked
from polars_regstats import Moments

Y, X = pl.col("y").regstats, cs.starts_with("x")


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
    def fit(encoded, terms):
        n = encoded.height
        return 1 - (1 - peer(encoded, terms, None, None)) * (n - 1) / (n - len(terms) - 1)

    return fit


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
    "prune": (lambda ask, features: ask(features), lambda r: (~r["kept"]).sum(), peers.PRUNE),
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


SCREENS = {"screen": eager("screen"), "pearson(target=)": against_target}
DECODING = {"decoding it": decode}
DS = {"polars-ds": peers.PLUGINS["polars-ds"]}


def by_default(method, source=None):
    """With no columns named, so that the check on the text is timed too."""

    def ask(rows):
        result = getattr(rows.regstats, method)(*["y"] * (method != "pearson"))
        return METHODS[method][1](result.lazy().collect() if source else result)

    return (lambda path: ask(source(path))) if source else (lambda frame: ask(frame))


def real_tables(scale):
    """Text, chunks, integers, gaps and a derived column, as they are and repeated."""

    def cases(aim):
        return [
            *(Case(m, by_default(m), DS | peers.LSTSQ, aim) for m in ("r2", "summary")),
            Case("pearson", by_default("pearson"), peers.PAIRWISE, 2.5),
            *(Case(work, ours, peers.BARE_CORR) for work, ours in SCREENS.items()),
            *(
                Case(f"{m}, Parquet", by_default(m, pl.scan_parquet), DECODING, 1 / 3)
                for m in ("r2", "pearson")
            ),
        ]

    for name, (rows, aim) in product(("flights", "weather"), ((0, 2), (4_000_000 // scale, 3))):
        shape = f"{name}, repeated to {rows:,}" if rows else name
        yield shape, lambda name=name, rows=rows: Data(real(name, rows)), cases(aim)
    if REFERENCE.is_dir():
        yield "Ames", lambda: Data(real("Ames")), cases(None)[:2]


def clean_tables(scale):
    """Floats, without gaps or with gaps at random."""
    shape = partial(_shape, scale)

    def dense(pearson):
        return [
            Case("pearson", eager("pearson"), peers.PEARSON, pearson),
            Case("r2", eager("r2"), peers.R2, 4),
        ]

    parquet = [
        Case("pearson, Parquet", of_parquet("pearson"), peers.PEARSON_OF_PARQUET, 1.6),
        Case("r2, Parquet", of_parquet("r2"), peers.R2_OF_PARQUET, 3),
        *(Case(f"{m}, Parquet", of_parquet(m), DECODING, 1 / 1.3) for m in ("r2", "pearson")),
    ]

    def screens(aim):
        return [Case(work, ours, peers.BARE_CORR, aim) for work, ours in SCREENS.items()]

    bare = {"bare pl.corr": lambda frame, columns: peers.each_pair(frame, columns)}
    native = Case('pearson, kernel="expr"', eager("pearson", kernel="expr"), bare, 0.67)
    yield *shape(10_000_000, 5), [*dense(3), native]
    yield *shape(4_000_000, 21), [*dense(3), *parquet, *screens(0.6)]
    yield *shape(1_000_000, 101), dense(2.5)
    yield *shape(30_000, 1000), dense(1)[:1]
    yield *shape(20_000, 5000), screens(0.8)
    for rows, columns, target in ((1_000_000, 21, 2), (200_000, 101, 8)):
        gaps = shape(rows, columns, 0, partial(with_gaps, share=0.05), "5% nulls")
        yield *gaps, [Case("pearson", eager("pearson"), peers.PAIRWISE, target)]
    yield (
        *shape(1_000_000, 21),
        [
            Case("screen", eager("screen"), peers.F_REGRESSION, 2),
            Case("spearman", eager("spearman"), peers.RANK_THEN_CORR, 1.2),
            Case("cv_r2", eager("cv_r2"), METHODS["cv_r2"][2], 20),
        ],
    )
    scanned = {"our scan": lambda path: pl.scan_parquet(path).regstats.moments().r2("y")}
    in_parts = Case("from_parquet", lambda path: Moments.from_parquet(path).r2("y"), scanned, 0.67)
    yield *shape(2_000_000, 14, note=f"{1000 // scale} files", files=1000 // scale), [in_parts]
    small = [Case("r2", eager("r2"), DS, 1 / 1.5), Case("r2, lazy", in_memory("r2"), DS, 1 / 5)]
    yield *shape(1000, 5), small
    for rows, aim in ((10_000, 1), (100_000, 2)):
        yield *shape(rows, 10), [Case("r2", eager("r2"), DS, aim)]


def looped(method):
    """What a user would write without `group_by`."""

    def ask(frame, features, keys):
        parts = sorted(frame.partition_by(keys, as_dict=True).items())
        return pl.concat(_asked(part.regstats, method, features) for _, part in parts)

    return ask


def by_key(name, rows, key):
    return lambda: Data(real(name, rows).with_columns(g=key))


def groups(scale):
    """Fits by group."""
    of_file = {"polars-ds": peers.R2_OF_PARQUET["polars-ds"]}
    in_loop = [Case(m, eager(m), {"our own loop": looped(m)}, 1.3) for m in ("r2", "pearson")]

    def beside_peer(aim):
        # The real tables are collinear, and there polars-ds is wrong, so NumPy checks our answer.
        return [
            Case("r2", eager("r2"), DS | peers.LSTSQ_BY_GROUP, aim),
            Case("r2, Parquet", of_parquet("r2"), of_file | peers.LSTSQ_BY_GROUP, aim),
        ]

    for key, cases in (
        ("origin", in_loop),
        ("carrier", in_loop + beside_peer(2.5)),
        ("dest", in_loop),
    ):
        flights = by_key("flights", 4_000_000 // scale, f"text_{key}")
        yield f"flights at {4_000_000 // scale:,}, by {key}", flights, cases
    weather = by_key("weather", 1_800_000 // scale, pl.col("x_hour").clip(1))
    yield f"weather at {1_800_000 // scale:,}, by hour", weather, in_loop + beside_peer(1.2)
    yield (
        f"flights at {4_000_000 // scale:,}",
        lambda: Data(real("flights", 4_000_000 // scale)),
        beside_peer(2)[1:],
    )
    for columns, count in ((21, 10_000), (6, 100), (6, 10_000)):
        cases = [
            Case("r2", eager("r2"), DS, 2.5),
            Case("r2, lazy", in_memory("r2"), DS, 2.5),
            Case("r2, Parquet", of_parquet("r2"), of_file, 2 if columns == 21 else None),
            Case("r2 in agg", in_agg, DS),
        ]
        yield *_shape(scale, 4_000_000, columns, count), cases


def layouts(scale):
    """From 2 to 100,000 groups, with keys of each kind, in each order, and of uneven sizes."""
    row, n = pl.row_index(), 2_000_000 // scale
    for count in (2, 10, 100, 1000, 100_000):
        drawn = row.hash() % count
        keys = {
            "interleaved": {"g": drawn},
            "sorted": {"g": row.cast(pl.Int64) * count // n},
            "uneven text": {"g": pl.format("k{}", (count ** (row.hash() / 2**64) ** 2).round())},
            "pairs": {"g": drawn // 7, "g2": pl.format("k{}", drawn % 7)},
        }
        for note, key in keys.items():
            # From 1,000 groups, the loop is far behind.
            peer = {"our own loop": looped("r2")} if count <= 100 else DS
            cases = [Case("r2", eager("r2"), peer), Case("r2, Parquet", of_parquet("r2"))]
            shape, make = _shape(scale, 2_000_000, 13, change=lambda f, k=key: f.with_columns(**k))
            yield f"{shape}, {count:,} groups, {note}", make, cases


def select_features(frame):
    return frame.regstats.select_features("y")["adj_r2"].max()


def _planted(rows, columns, **options):
    notes = ", ".join(f"{count} {name}" for name, count in options.items())
    return f"{rows:,} x {columns:,}, {notes}", lambda: Data(planted(rows, columns, **options))


def selection(scale):
    """Choosing features."""

    def search(**options):
        return lambda frame, features: frame.regstats.subsets("y", features, **options)["r2"][-1]

    def classes(frame, features):
        return frame.regstats.screen("label", features)["p_value"].sort()

    def labelled(frame):
        return frame.with_columns(label=pl.format("class {}", pl.col("y").hash() % 10))

    for rows, columns, aims in (
        (500_000, 51, (8, 30)),
        (5000 * scale, 2000 // scale + 1, (20, 1.5)),
    ):
        cases = [
            Case('subsets, "cv"', search(criterion="cv"), {"LassoCV": peers.lasso_cv}, aims[0]),
            Case("subsets, 20", search(max_features=20), {"fastcan": peers.fastcan}, aims[1]),
            Case("prune", eager("prune"), peers.PRUNE, 20),
            Case("screen of 10 classes", classes, {"f_classif": peers.class_p_values}, 2),
        ]
        yield *_shape(scale, rows, columns, change=labelled), cases[: 4 if columns == 51 else 3]
    for rows, columns, options, aim in (
        (100_000, 50, {"useful": 10}, 4),
        (100_000, 50, {"useful": 25, "levels": 50}, 1.5),
        (100_000, 200, {"useful": 100}, 2),
        (100_000, 2000, {"useful": 20}, 15),
        (2_000_000, 50, {"useful": 10}, 40),
    ):
        case = Case("select_features", select_features, peers.BOOSTING, aim)
        yield *_planted(rows // scale, columns, **options), [case]
    yield "flights", lambda: Data(real("flights")), [Case("select_features", select_features)]
    if REFERENCE.is_dir():
        ames = pl.read_csv(REFERENCE / "real" / "ames.csv", infer_schema_length=None)
        yield (
            "Ames",
            lambda: Data(ames.rename({"SalePrice": "y"})),
            [Case("select_features", select_features)],
        )
    half = Case("subsets, forward", eager("subsets"), METHODS["subsets"][2], 200)
    yield *_shape(scale, 100_000, 21), [half, Case("importance", eager("importance"))]
    leaps = Case("subsets, exhaustive", exhaustive, {"R leaps": peers.leaps}, 0.1)
    yield *_shape(scale, 500, 31), [leaps]


def expressions(scale):
    """Aggregates of one feature, and windows."""

    def aggregate(expr):
        def ask(frame, keys):
            return frame.group_by(keys).agg(y=expr).sort(keys) if keys else frame.select(expr)

        return ask

    bare = pl.corr("x0", "y")
    for count, aim in ((0, 0.6), (10_000, 0.5)):
        cases = [
            Case(
                "pearson, expression",
                aggregate(Y.pearson("x0")),
                {"bare pl.corr": aggregate(bare)},
                aim,
            ),
            Case(
                "slope, expression",
                aggregate(Y.slope("x0")),
                {"bare pl.corr": unchecked(aggregate(bare))},
                aim,
            ),
        ]
        yield *_shape(scale, 4_000_000, 2, count), cases

    def betas(frame, features, window):
        last = frame.select(Y.rolling_coefficients(features, window_size=window))["y"][-1]
        return np.roll(list(last.values()), -1)

    def in_time(frame, features):
        return frame.select(Y.rolling_r2(features, window_size="250s", by="time"))["y"][-1]

    def timed(frame):
        return frame.with_columns(time=pl.from_epoch(pl.row_index().cast(pl.Int64)))

    cases = [
        Case("rolling_r2, 250", rolling, peers.ROLLING_R2, 6),
        Case("rolling_coefficients, 250", peers.last_r2(betas), peers.ROLLING_R2, 6),
        Case("rolling_r2, 250 s", in_time, {"our window in rows": rolling}, 0.5),
        Case("rolling_r2, 25,000", partial(rolling, window=25_000)),
    ]
    yield *_shape(scale, 2_000_000, 4, change=timed), cases


def models(scale):
    """Robust errors and predictions."""
    jobs = {
        "HC1": ({"vcov": "HC1"}, 3),
        "cluster": ({"cluster": ["g"]}, 2.5),
        "two-way": ({"cluster": ["g", "h"]}, 1.2),
        "absorb": ({"absorb": "g"}, 4),
    }
    errors = [
        Case(f"coefficients, {name}", standard_errors(**job), peers.standard_errors(**job), aim)
        for name, (job, aim) in jobs.items()
    ]
    second_key = (pl.row_index().hash() % 500).cast(pl.Int64)
    yield *_shape(scale, 2_000_000, 6, 5000, lambda f: f.with_columns(h=second_key)), errors
    by_hand = {"the sum by hand": peers.sum_by_hand}
    yield *_shape(scale, 4_000_000, 21), [Case("predict", predict, by_hand, 1 / 1.3)]


def cliffs(scale):
    """Jobs that should take at most 5 times as long as an easier neighbour."""
    expanding, absorbing = partial(rolling, window=None), standard_errors(absorb="g")
    hard_jobs = {
        "expanding rolling_r2, an early inf": (
            expanding,
            pl.when(pl.row_index() == 20).then(np.inf).otherwise("x2"),
        ),
        "rolling_r2, collinear": (rolling, pl.col("x0") - 3 * pl.col("x1")),
        "absorb, beside 100 levels": (absorbing, pl.format("L{}", pl.col("x2").hash() % 100)),
    }

    def beside(job, *features):
        return unchecked(lambda frame: job(frame, ["x0", "x1", *features]))

    for work, (job, hard) in hard_jobs.items():
        case = Case(work, beside(job, "hard"), {"our plain job": beside(job, "x2")}, 1 / 5)
        yield *_shape(scale, 2_000_000, 4, 5000, lambda f, h=hard: f.with_columns(hard=h)), [case]

    # Ten times the columns, the useful features, the levels and the classes.
    for columns, options in (
        (50, {"useful": 10}),
        (500, {"useful": 10}),
        (100, {"useful": 10}),
        (100, {"useful": 100}),
        (50, {"useful": 25, "levels": 50}),
        (50, {"useful": 25, "levels": 500}),
        (100, {"useful": 10, "classes": 10}),
        (100, {"useful": 10, "classes": 100}),
    ):
        case = Case("select_features", select_features)
        yield *_planted(100_000 // scale, columns, **options), [case]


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
    files = [Case("r2, Parquet", of_parquet("r2"), peers.R2_OF_PARQUET)]
    yield *shape(2_000_000, 14, note=f"{1000 // scale} files", files=1000 // scale), files
