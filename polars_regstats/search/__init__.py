"""Searches for good subsets of the features.

`criterion` prices a model, and `path` chooses among a model of each size. Those come from
`stepwise`, `lasso` or `exhaustive`, which all begin with a `growing` model.
"""
