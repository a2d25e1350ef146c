"""The digits that each library gets right on NIST's linear sets, under its default settings."""

import json
import warnings

import numpy as np
import polars as pl
import polars_ds
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

from benchmarks.data import REFERENCE


def _ours(frame, x, y, intercept):
    estimates = frame.regstats.coefficients("y", intercept=intercept)["estimate"].fill_null(0)
    return frame.regstats.r2("y", intercept=intercept).item(), estimates


def _design(x, intercept):
    return np.c_[np.ones(len(x)), x] if intercept else x


def _from_coefficients(x, y, intercept, coefficients):
    errors = y - _design(x, intercept) @ coefficients
    return 1 - errors @ errors / np.square(y - intercept * y.mean()).sum(), coefficients


def _numpy(frame, x, y, intercept):
    return _from_coefficients(x, y, intercept, np.linalg.lstsq(_design(x, intercept), y)[0])


def _statsmodels(frame, x, y, intercept):
    fit = sm.OLS(y, _design(x, intercept)).fit()
    return fit.rsquared, fit.params


def _scikit_learn(frame, x, y, intercept):
    fit = LinearRegression(fit_intercept=intercept).fit(x, y)
    return _from_coefficients(x, y, intercept, np.r_[[fit.intercept_] * intercept, fit.coef_])


def _polars_ds(frame, x, y, intercept):
    fit = polars_ds.lin_reg(*frame.drop("y").columns, target="y", add_bias=intercept)
    coefficients = frame.select(fit).item()
    if coefficients is None:  # it declines a design that it takes to be singular
        return None
    return _from_coefficients(x, y, intercept, np.roll(coefficients, int(intercept)))


LIBRARIES = {
    "polars_regstats": _ours,
    "NumPy": _numpy,
    "statsmodels": _statsmodels,
    "scikit-learn": _scikit_learn,
    "polars-ds": _polars_ds,
}


def _digits(found, exact):
    exact = np.array(exact, float)
    return abs(
        np.clip(-np.log10(np.max(np.abs(np.asarray(found) - exact) / np.abs(exact)) + 1e-15), 0, 15)
    )


def accuracy():
    """Yield, for each set, the digits of R² and of the worst coefficient."""
    index = REFERENCE / "nist" / "certified.json"
    for name, case in json.loads(index.read_bytes()).items() if index.exists() else ():
        if case["kind"] == "linear":
            frame = pl.read_csv(index.with_name(f"{name}.csv"), infer_schema_length=None).cast(
                pl.Float64
            )
            x, y, exact = frame.drop("y").to_numpy(), frame["y"].to_numpy(), case["exact_float64"]
            row = {"set": name}
            for library, fit in LIBRARIES.items():
                with warnings.catch_warnings(action="ignore"):
                    found = fit(frame, x, y, case["intercept"])
                digits = map(_digits, found or (), (exact["r2"], exact["coef"]))
                row[library] = " / ".join(f"{count:.1f}" for count in digits) or "null"
            yield row
