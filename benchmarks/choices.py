"""How much a boosted model loses on the columns that each method keeps.

Each method chooses on 70% of the rows. LightGBM is fitted there on the chosen columns, and scored
on the rest: by R², by AUC for two classes, and by accuracy for more. The figure is that score less
the one on all the columns. Gain, mutual information and mRMR keep as many columns as we do.
A last row repeats the mean of the tables with only about 200 training rows each.
"""

import re
import time
import warnings

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn import feature_selection, linear_model, metrics

from benchmarks.data import REFERENCE

TARGETS = {
    "bikeshare": "bikers",
    "churn": "churn",
    "concrete": "compressive_strength",
    "credit": "Status",
    "diamonds": "price",
    "hpc": "class",
    "khan": "y",
    "leaves": "species",
    "loans": "interest_rate",
}
SPLITS = 3
_TEXT = cs.string(include_categorical=True) | cs.enum()


def tables():
    yield (
        "Ames",
        pl.read_csv(REFERENCE / "real" / "ames.csv", infer_schema_length=None),
        "SalePrice",
    )
    for name, target in TARGETS.items():
        yield name, pl.read_parquet(REFERENCE / "selection" / f"{name}.parquet"), target


class Split:
    """One split of a table, with its text as codes."""

    def __init__(self, table, target, seed, most_rows=np.inf):
        table = table.drop_nulls(target)
        share = min(0.7, most_rows / table.height)
        self.is_training = np.random.default_rng(seed).random(table.height) < share
        self.train, self.target = table.filter(self.is_training), target
        self.names = [name for name in table.columns if name != target]
        self.is_text = np.isin(self.names, cs.expand_selector(table, _TEXT))
        coded = table.with_columns(_TEXT.as_expr().rank("dense") - 1, cs.temporal().to_physical())
        self.x = coded.drop(target).cast(pl.Float64).to_numpy()
        self.has_classes = not table.schema[target].is_numeric() or table[target].n_unique() <= 4
        self.y = (coded[target].rank("dense") - 1 if self.has_classes else coded[target]).to_numpy()

    def fitted(self, columns):
        kind = lightgbm.LGBMClassifier if self.has_classes else lightgbm.LGBMRegressor
        model = kind(verbose=-1, importance_type="gain")
        x, y = self.x[self.is_training][:, columns], self.y[self.is_training]
        return model.fit(x, y, categorical_feature=np.flatnonzero(self.is_text[columns]).tolist())

    def score(self, columns, model=None):
        x, y = self.x[~self.is_training][:, columns], self.y[~self.is_training]
        if not len(columns):
            return 0.5 if self.y.max() == 1 else 0.0
        model = model or self.fitted(columns)
        if self.has_classes and self.y.max() == 1:
            return metrics.roc_auc_score(y, model.predict_proba(x)[:, 1])
        return model.score(x, y)

    def filled(self):
        """The training rows, with gaps at the median."""
        x = self.x[self.is_training]
        return np.where(np.isnan(x), np.nan_to_num(np.nanmedian(x, axis=0)), x), self.y[
            self.is_training
        ]

    def ours(self):
        kept = self.train.regstats.select_features(self.target).filter("kept")["feature"]
        return np.flatnonzero(np.isin(self.names, kept.to_list()))

    def mutual_information(self):
        kind = "classif" if self.has_classes else "regression"
        measure = getattr(feature_selection, f"mutual_info_{kind}")
        return measure(*self.filled(), discrete_features=self.is_text, random_state=0)

    def mrmr(self, relevance, count):
        """Peng's quotient: mutual information, over the mean |r| with the columns chosen so far."""
        r = np.abs(np.nan_to_num(np.corrcoef(self.filled()[0].T), nan=1)).clip(1e-3)
        chosen = []
        while len(chosen) < count:
            merit = relevance / (r[chosen].mean(axis=0) if chosen else 1)
            merit[chosen] = -np.inf
            chosen.append(merit.argmax())
        return np.sort(chosen).astype(int)

    def lasso(self):
        """The columns with any coefficient, where text is one-hot and classes are indicators."""
        x, y = self.filled()
        blocks = [
            column[:, None] == np.flatnonzero(np.bincount(column.astype(int)) >= 5)
            if is_text
            else column[:, None]
            for column, is_text in zip(x.T, self.is_text, strict=True)
        ]
        x, owner = np.hstack(blocks), np.arange(len(blocks)).repeat([b.shape[1] for b in blocks])
        x = (x - x.mean(axis=0)) / x.std(axis=0).clip(1e-12)
        many = self.has_classes and y.max() > 1
        kind = linear_model.MultiTaskLassoCV if many else linear_model.LassoCV
        model = kind(alphas=20, cv=3, tol=1e-2).fit(x, np.eye(y.max() + 1)[y] if many else y)
        return np.unique(owner[np.atleast_2d(model.coef_).any(axis=0)])


def compare(split):
    """The figures of one split."""
    start = time.perf_counter()
    ours, seconds = split.ours(), time.perf_counter() - start
    every = np.arange(len(split.names))
    model = split.fitted(every)
    whole = split.score(every, model)

    def top(merit):
        return np.sort(np.argsort(-merit, kind="stable")[: len(ours)])

    with warnings.catch_warnings(action="ignore"):  # of constant columns, and of convergence
        relevance = split.mutual_information()
        choices = {
            "ours": ours,
            "gain": top(model.feature_importances_),
            "LassoCV": split.lasso(),
            "MI": top(relevance),
            "mRMR": split.mrmr(relevance, len(ours)),
        }
    row = {"columns": len(every), "kept": len(ours), "seconds": seconds, "score on all": whole}
    row |= {name: split.score(columns) - whole for name, columns in choices.items()}
    return row | {"share kept": len(ours) / len(every), "LassoCV keeps": len(choices["LassoCV"])}


def run(only=""):
    """A row for each table, averaged over the splits; then the means of the tables."""

    def by_table(most_rows):
        rows = [
            {"table": name} | compare(Split(table, target, seed, most_rows))
            for name, table, target in tables()
            if re.search(only, name)
            for seed in range(SPLITS)
        ]
        return pl.DataFrame(rows).group_by("table", maintain_order=True).mean()

    whole, small = by_table(np.inf), by_table(200)
    means = {"mean": whole, "mean, on 200 rows": small}
    rows = [whole, *(rows.mean().with_columns(table=pl.lit(name)) for name, rows in means.items())]
    return pl.concat(rows).with_columns(cs.float().round(3)).to_dicts()
