"""How each peer does each job. Parameters name attributes of `Data`."""

import math
import subprocess
import tempfile
import warnings
from functools import cache
from itertools import combinations, combinations_with_replacement

import duckdb
import lightgbm
import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols  # noqa: F401
import polars_qr
import polars_reg
import polars_statistics
import pyfixest
import statsmodels.api as sm
from fastcan import FastCan
from feature_engine.selection import DropCorrelatedFeatures
from scipy import stats
from sklearn.feature_selection import SequentialFeatureSelector, f_classif, f_regression
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score

from benchmarks.timing import SelfTimed
from polars_regstats.request.folds import random_folds

Y = pl.col("y")


def square(upper, size):
    out = np.zeros((size, size))
    out[np.triu_indices(size)] = upper
    return np.where(np.tri(size, dtype=bool), out.T, out)


def each_pair(frame, columns, function=pl.corr):
    pairs = combinations_with_replacement(columns, 2)
    cells = frame.lazy().select(function(a, b).alias(f"{a} {b}") for a, b in pairs).collect()
    return square(cells.row(0), len(columns))


def struct_field(frame, expr, field):
    return frame.lazy().select(expr.struct.field(field)).collect().item().to_list()


def duckdb_corr(path, columns):
    cells = ", ".join(f"corr({a}, {b})" for a, b in combinations_with_replacement(columns, 2))
    return square(
        duckdb.execute(f"select {cells} from read_parquet(?)", [path]).fetchone(), len(columns)
    )


PEARSON = {
    "DataFrame.corr": lambda numbers: numbers.corr(),
    "np.corrcoef": lambda array: np.corrcoef(array, rowvar=False),
    "polars-qr": lambda frame, columns: struct_field(
        frame, polars_qr.correlation(columns), "correlation"
    ),
}
PAIRWISE = {
    "pandas": lambda pandas: pandas.corr(),
    "pl.corr per pair": lambda encoded, columns: each_pair(encoded, columns),
}
PEARSON_OF_PARQUET = {
    "read_parquet().corr()": lambda path: pl.read_parquet(path).corr(),
    "DuckDB": duckdb_corr,
    "polars-qr": lambda path, columns: PEARSON["polars-qr"](pl.scan_parquet(path), columns),
}
COV = {
    "np.cov": lambda array: np.cov(array, rowvar=False),
    "polars-qr": lambda frame, columns: struct_field(
        frame, polars_qr.covariance(columns), "covariance"
    ),
}
F_REGRESSION = {
    "f_regression": lambda x, y: np.sort(1 / (1 + (len(y) - 2) / f_regression(x, y)[0]))
}
BARE_CORR = {
    "bare pl.corr": lambda frame, features: np.sort(
        np.square(frame.select(pl.corr(x, "y") for x in features).row(0))
    )
}
SPEARMAN = {"pandas": lambda pandas: pandas.corr("spearman")}
RANK_THEN_CORR = {"rank().corr()": lambda numbers: numbers.select(pl.all().rank()).corr()}
KENDALL = {
    "SciPy": lambda x, y: [stats.kendalltau(column, y).statistic for column in x.T],
    "polars-ds": lambda frame, features: frame.select(
        pds.corr(x, "y", "kendall").alias(x) for x in features
    ).row(0),
}


def _ds_r2(terms, weights):
    report = pds.lin_reg_report(*terms, target="y", add_bias=True, weights=weights)
    # It reports 1 - (1 - R²)(n - 1)/n.
    return 1 - (1 - report.struct.field("r2").first()) * pl.len() / (pl.len() - 1)


def _ols_r2(terms, weights):
    fit = Y.least_squares.ols(*terms, add_intercept=True, mode="statistics", sample_weights=weights)
    return fit.struct.field("r2").first()


def _qr_r2(terms, weights):
    fit = polars_qr.least_squares("y", terms, intercept=True, weights=weights)
    w = pl.col(weights) if weights else None
    sst = Y.var(ddof=0) * pl.len() if w is None else (w * (Y - (w * Y).sum() / w.sum()) ** 2).sum()
    return 1 - fit.struct.field("residual_sum_of_squares").list.first() / sst


def _statistics_r2(terms, weights):
    fit = (
        polars_statistics.wls("y", weights, *terms)
        if weights
        else polars_statistics.ols("y", *terms)
    )
    return fit.struct.field("r_squared")


def _plugin(r2):
    """A plugin starts from our frame, so it must drop the incomplete rows and cast the rest."""

    def fit(encoded, terms, keys, weights):
        rows, value = encoded.lazy(), r2(terms, weights).alias("r2")
        if isinstance(encoded, pl.LazyFrame) or any(column.has_nulls() for column in encoded):
            rows = rows.drop_nulls([*terms, "y"])
        rows = rows.cast(dict.fromkeys([*terms, "y"], pl.Float64))
        result = rows.group_by(keys).agg(value).sort(keys) if keys else rows.select(value)
        return result.collect()["r2"]

    return fit


def _of_parquet(fit):
    return lambda path, features, keys: fit(pl.scan_parquet(path), features, keys, None)


PLUGINS = {
    "polars-ds": _plugin(_ds_r2),
    "polars-ols": _plugin(_ols_r2),
    "polars-qr": _plugin(_qr_r2),
    "polars-statistics": _plugin(_statistics_r2),
}
STATSMODELS = {"statsmodels": lambda x, y: sm.OLS(y, sm.add_constant(x)).fit().rsquared}
SCIKIT_LEARN = {"scikit-learn": lambda x, y, w: LinearRegression().fit(x, y, w).score(x, y, w)}


def _lstsq(x, y):
    """Slow, but right where columns are collinear, as the plugins are not."""
    design = np.c_[np.ones(len(y)), (x - x.mean(axis=0)) / x.std(axis=0)]
    return 1 - np.var(y - design @ np.linalg.lstsq(design, y, 1e-10)[0]) / y.var()


LSTSQ = {"np.linalg.lstsq": _lstsq}
R2 = PLUGINS | SCIKIT_LEARN
R2_OF_PARQUET = {name: _of_parquet(fit) for name, fit in PLUGINS.items()}
COEFFICIENTS = {
    "polars-ds": lambda frame, features: frame.select(
        pds.lin_reg_report(*features, target="y", add_bias=True).struct.field("beta")
    )[:-1],
    "statsmodels": lambda x, y: sm.OLS(y, sm.add_constant(x)).fit().params[1:],
}
RESIDUALS = {
    "polars-ds": lambda frame, features: frame.select(
        pds.lin_reg(*features, target="y", add_bias=True, return_pred=True).struct.field("resid")
    ),
    "polars-ols": lambda frame, features: frame.select(
        Y.least_squares.ols(*features, add_intercept=True, mode="residuals")
    ),
}


@cache
def _folds(rows):
    """The folds that `cv_r2` deals, so that the answers can be compared."""
    return (
        pl.DataFrame({"row": np.arange(rows)})
        .select(random_folds(5, 0, pl.col("row")))
        .to_series()
        .to_numpy()
    )


def cross_validated(x, y):
    folds, scoring = PredefinedSplit(_folds(len(y))), "neg_mean_squared_error"
    return 1 + cross_val_score(LinearRegression(), x, y, cv=folds, scoring=scoring).mean() / y.var()


def lasso_cv(x, y):
    """Its model is not ours, so only the time is compared."""
    with warnings.catch_warnings(action="ignore"):
        LassoCV(cv=5).fit(x, y)


def fastcan(x, y):
    return FastCan(20, verbose=0).fit(x, y).scores_.sum()


def drop_correlated(pandas, features):
    return len(DropCorrelatedFeatures(threshold=0.9).fit(pandas[features]).features_to_drop_)


PRUNE = {"feature-engine": drop_correlated}


def class_p_values(x, labels):
    return np.sort(f_classif(x, labels)[1])


def forward_half(x, y):
    """Half of the features, scored on the training rows as we score them."""
    rows = np.arange(len(y))
    search = SequentialFeatureSelector(LinearRegression(), cv=[(rows, rows)]).fit(x, y)
    return SCIKIT_LEARN["scikit-learn"](search.transform(x), y, None)


def leaps(numbers):
    code = """d <- read.csv(commandArgs(TRUE)); library(leaps)
    t <- system.time(s <- regsubsets(y ~ ., d, nvmax = ncol(d) - 1, really.big = TRUE))
    cat(t[["elapsed"]], sprintf("%.15f", summary(s)$rsq))"""
    with tempfile.NamedTemporaryFile() as file:
        numbers.write_csv(file.name)
        seconds, *r2 = map(
            float, subprocess.check_output(["Rscript", "-e", code, file.name]).split()
        )
    return SelfTimed(seconds, r2)


def partial_corr(numbers):
    precision = np.linalg.inv(numbers.corr().to_numpy())
    scale = np.sqrt(np.diag(precision))
    return 2 * np.eye(len(scale)) - precision / np.outer(scale, scale)


def strongest_pairs(numbers):
    return np.sort(np.abs(numbers.corr().to_numpy()[np.triu_indices(numbers.width, 1)]))[::-1]


def shapley(numbers):
    r, count = numbers.corr().to_numpy(), numbers.width - 1
    shares = np.zeros(count)
    for size in range(1, count + 1):
        for some in map(list, combinations(range(count), size)):
            r2 = r[-1, some] @ np.linalg.solve(r[np.ix_(some, some)], r[some, -1])
            weights = np.full(count, -1 / math.comb(count - 1, size) if size < count else 0.0)
            weights[some] = 1 / math.comb(count - 1, size - 1)
            shares += weights * r2 / count
    return np.sort(shares)[::-1]


VIF = {
    "NumPy": lambda frame, features: np.diag(
        np.linalg.inv(frame.select(features).corr().to_numpy())
    ),
    "polars-statistics": lambda frame, features: struct_field(
        frame, polars_statistics.vif(*features), "vif"
    ),
}


def last_r2(coefficients):
    """From rolling coefficients, the intercept last, take the R² of just the last window."""

    def fit(frame, features, window=250):
        *slopes, constant = coefficients(frame, features, window)
        last = frame.tail(window)
        errors = last["y"].to_numpy() - last.select(features).to_numpy() @ slopes - constant
        return 1 - np.mean(errors**2) / last["y"].var(ddof=0)

    return fit


ROLLING_R2 = {
    "polars-ds": last_r2(
        lambda frame, features, window: frame.select(
            pds.rolling_lin_reg(*features, target="y", window_size=window, add_bias=True)
        )[-1].item()["coeffs"]
    ),
    "polars-ols": last_r2(
        lambda frame, features, window: (
            frame.select(
                Y.least_squares.rolling_ols(
                    *features, window_size=window, add_intercept=True, mode="coefficients"
                )
            )[-1]
            .item()
            .values()
        )
    ),
}


def standard_errors(absorb="", cluster=None, vcov="iid"):
    """The peers for the standard errors of the slopes."""

    def formula(features):
        return f"y ~ {' + '.join(features)}" + f" | {absorb}" * bool(absorb)

    def by_pyfixest(keyed_pandas, features):
        kind = {"CRV1": "+".join(cluster)} if cluster else vcov
        return pyfixest.feols(formula(features), keyed_pandas, vcov=kind).se()[features]

    def by_polars_reg(frame, features):
        fit = polars_reg.ols(formula(features), frame, vcov=vcov, cluster=cluster)
        return [fit.se[fit.names.index(name)] for name in features]

    return {"pyfixest": by_pyfixest, "polars-reg": by_polars_reg}


def sum_by_hand(frame, fitted):
    (_, constant), *slopes = fitted.coefficients().select("term", "estimate").rows()
    return frame.lazy().select(sum((pl.col(x) * b for x, b in slopes), pl.lit(constant))).collect()


def boosting(coded, numbers):
    texts = [place for place, dtype in enumerate(numbers.dtypes) if dtype == pl.String]
    lightgbm.LGBMRegressor(verbose=-1).fit(coded[:, :-1], coded[:, -1], categorical_feature=texts)


# It chooses columns by another measure, so its answers are compared in `choices`.
BOOSTING = {"a LightGBM fit": boosting}


def _lstsq_by_group(frame, features, keys):
    rows = frame.drop_nulls([*features, "y"])
    parts = sorted(rows.partition_by(keys, as_dict=True).items()) if keys else [((), rows)]
    found = []
    for _, part in parts:
        values = part.select(*features, "y").cast(pl.Float64).to_numpy()
        values = values - values.mean(axis=0)
        x, y = values[:, :-1], values[:, -1]
        residuals = y - x @ np.linalg.lstsq(x, y, rcond=1e-10)[0]
        found.append(1 - residuals @ residuals / (y @ y))
    return found


LSTSQ_BY_GROUP = {"np.linalg.lstsq": _lstsq_by_group}
