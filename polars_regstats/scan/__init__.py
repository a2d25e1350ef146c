"""Passes over the rows: Polars' batches become arrays, and those become small states.

| read in this order | job |
|---|---|
| `passes` | regroup the rows, and fold each batch into a `table` of states, on the `workers` |
| `blocks`, `prepared` | cut a batch into blocks, and make each safe to multiply |
| `fits`, `pairs` | a block's state, for a fit and for correlations |
| `node` | a pass as steps of a lazy plan |
| `index`, `levels`, `indicators` | number the groups and the levels, and fit on levels |
| `collinear`, `row_loss` | a faster way for dependent columns; the warning for lost rows |
| `ranks`, `rank_tests` | Spearman's and Kendall's correlations |
"""
