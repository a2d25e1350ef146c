"""A fit as text and as HTML, in the manner of R's `summary(lm)`."""

from __future__ import annotations

from html import escape
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

_MOST_ROWS = 20


class Display(NamedTuple):
    """A title, a table whose first row is its header, and some lines below it."""

    title: str
    table: list[list[str]]
    notes: list[str]

    @classmethod
    def of(cls, target: str, keys: int, summary: pl.DataFrame, terms: pl.DataFrame) -> Display:
        """One model shows its coefficients; models by group show a row each."""
        if keys:
            figures = summary.select("n", "r2", "adj_r2", "sigma", "p_value", "status")
            table = pl.DataFrame([*summary[:, :keys], *figures]).cast({cs.date(): pl.String})
            return cls._shortened(f"Fits of {target}, in {summary.height:,} groups", table, [])
        fit = {name: _text(value) for name, value in summary.row(0, named=True).items()}
        notes = [
            "n = {n} ({n_dropped} dropped), R² = {r2}, adjusted R² = {adj_r2}".format_map(fit),
            "sigma = {sigma}, F({df_model}, {df_resid}) = {f}, p = {p_value}".format_map(fit),
            *([] if fit["status"] == "ok" else [f"status: {fit['status']}"]),
        ]
        return cls._shortened(f"Fit of {target}", terms.drop("ci_low", "ci_high"), notes)

    @classmethod
    def _shortened(cls, title: str, table: pl.DataFrame, notes: list[str]) -> Display:
        rows = [list(map(_text, row)) for row in table.head(_MOST_ROWS).rows()]
        more = [f"… and {table.height - len(rows):,} more"] if table.height > len(rows) else []
        return cls(title, [table.columns, *rows], more + notes)

    def text(self) -> str:
        """Names to the left, figures to the right."""
        first, *widths = (max(map(len, column)) for column in zip(*self.table, strict=True))
        rows = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
            for name, *cells in self.table
        ]
        return "\n".join([self.title, *rows, *self.notes])

    def html(self) -> str:
        """With every name escaped."""
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for row, tag in zip(self.table, ["th"] + ["td"] * len(self.table), strict=False)
        )
        notes = "<br>".join(map(escape, self.notes))
        return f"<div><b>{escape(self.title)}</b><table>{rows}</table><p>{notes}</p></div>"


def _text(value: object) -> str:
    return "null" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
