"""How much a boosted model loses on the columns that each method keeps.

Each method chooses on 70% of the rows. LightGBM is fitted there on the chosen columns, and scored
on the rest: by R², by AUC for two classes, and by accuracy for more. The figure is that score less
the one on all the columns. LightGBM's gain only ranks, so it keeps as many columns as we do.
"""

import re
import warnings

import lightgbm
import numpy as np
import polars as pl
import polars.selectors as cs
from boruta import BorutaPy
from sklearn import metrics

from benchmarks import tables

SHORT = 1000  # rows
_BORUTA_ROWS, _BORUTA_TREES, _BORUTA_ROUNDS = 5000, 40, 25
_TEXT = cs.string(include_categorical=True) | cs.enum()


class Split:
    """One split of a table, with its text as codes."""

    def __init__(self, table, is_training):
        rows, self.target, self.is_training = table.rows, table.target, is_training
        self.train = rows.filter(is_training)
        self.names = [name for name in rows.columns if name != self.target]
        self.is_text = np.isin(self.names, cs.expand_selector(rows, _TEXT))
        coded = rows.with_columns(_TEXT.as_expr().rank("dense") - 1, cs.temporal().to_physical())
        self.x, y = coded.drop(self.target).cast(pl.Float64).to_numpy(), coded[self.target]
        self.has_classes = not rows.schema[self.target].is_numeric() or y.n_unique() <= 4
        self.y = (y.rank("dense") - 1 if self.has_classes else y).to_numpy()

    def model(self, **options):
        kind = lightgbm.LGBMClassifier if self.has_classes else lightgbm.LGBMRegressor
        leaf = int(np.clip(self.train.height // 25, 5, 20))
        return kind(verbose=-1, importance_type="gain", min_child_samples=leaf, **options)

    def fitted(self, columns):
        x, y = self.x[self.is_training][:, columns], self.y[self.is_training]
        texts = np.flatnonzero(self.is_text[columns]).tolist()
        return self.model().fit(x, y, categorical_feature=texts)

    def score(self, columns, model=None):
        x, y = self.x[~self.is_training][:, columns], self.y[~self.is_training]
        if not len(columns):
            x, trained = np.zeros((len(y), 1)), self.y[self.is_training]
            model = self.model().fit(np.zeros((len(trained), 1)), trained)
        model = model or self.fitted(columns)
        if self.has_classes and self.y.max() == 1:
            return metrics.roc_auc_score(y, model.predict_proba(x)[:, 1])
        return model.score(x, y)

    def ours(self):
        kept = self.train.regstats.select_features(self.target).filter("kept")["feature"]
        return np.flatnonzero(np.isin(self.names, kept.to_list()))

    def decoys_kept(self):
        """The share that we keep of a shuffled copy of each column."""
        random, rows = np.random.default_rng(0), self.train
        decoys = [rows[name][random.permutation(rows.height)] for name in self.names]
        rows = rows.with_columns(decoy.alias(f"decoy {decoy.name}") for decoy in decoys)
        found = rows.regstats.select_features(self.target)
        return found.filter(pl.col("feature").str.starts_with("decoy "))["kept"].mean()

    def boruta(self):
        """What it confirms or leaves undecided, with gaps below all the values."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.is_training))[:_BORUTA_ROWS]
        x = np.nan_to_num(self.x[rows], nan=-1e30)
        model = self.model(max_depth=5, max_bin=63, colsample_bytree=0.5)
        search = BorutaPy(model, _BORUTA_TREES, max_iter=_BORUTA_ROUNDS, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            search.fit(x, self.y[rows])
        return np.flatnonzero(search.support_ | search.support_weak_)


def at_random(table):
    """A short table is noisy, so it is split more often."""
    n = table.rows.height
    for seed in range(6 if n < 600 else 3 if n < 2500 else 1):
        yield Split(table, np.random.default_rng(seed).random(n) < 0.7)


def by_time(table, times):
    """The earlier rows predict the later ones, from three cuts."""
    for share in (0.6, 0.7, 0.8):
        yield Split(table, times < np.quantile(times, share))


def by_entity(table, entity):
    """Some entities predict others."""
    ids = table.rows[entity].rank("dense").to_numpy()
    for seed in range(6):
        yield Split(table, (np.random.default_rng(seed).random(ids.max() + 1) < 0.7)[ids])


def splits(only):
    """Yield each table's kind, its name and its splits."""
    for name in filter(re.compile(only).search, tables.LISTED):
        table = tables.independent(name)
        yield "short" if table.rows.height < SHORT else "long", name, at_random(table)
    for name in filter(re.compile(only).search, tables.SERIES):
        table = tables.series(name)
        yield "series, by time", name, by_time(table, np.arange(table.rows.height))
    for name in filter(re.compile(only).search, tables.PANELS):
        table, entity = tables.panel(name)
        yield "panel, by time", name, by_time(table, table.rows["year"].to_numpy())
        yield "panel, by entity", name, by_entity(table, entity)


def compare(split):
    """The figures of one split."""
    every = np.arange(len(split.names))
    model, ours, boruta = split.fitted(every), split.ours(), split.boruta()
    whole = split.score(every, model)
    gain = np.sort(np.argsort(-model.feature_importances_, kind="stable")[: len(ours)])
    return {
        "rows": len(split.y),
        "columns": len(every),
        "score on all": whole,
        "ours": split.score(ours) - whole,
        "we keep": len(ours) / len(every),
        "decoys kept": split.decoys_kept(),
        "gain": split.score(gain) - whole,
        "Boruta": split.score(boruta) - whole,
        "Boruta keeps": len(boruta) / len(every),
    }


def run(only=""):
    """Yield a row for each table, averaged over its splits; then each kind's mean and worst."""
    rows = []
    for kind, name, some in splits(only):
        figures = pl.DataFrame(map(compare, some)).mean().row(0, named=True)
        rows.append({"kind": kind, "table": name} | figures)
        yield rows[-1]
    for (kind,), some in pl.DataFrame(rows).group_by("kind", maintain_order=True):
        for name, figures in (("mean", some.mean()), ("least", some.min())):
            yield figures.row(0, named=True) | {"kind": kind, "table": f"**{name}**"}
