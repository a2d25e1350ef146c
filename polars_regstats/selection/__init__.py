"""`select_features`: from a raw table to its useful columns.

| read in this order | job |
|---|---|
| `sample` | keep a seeded sample of the rows |
| `shapes` | the ways in which a column may relate to the target, each a few Polars expressions |
| `terms` | evaluate those, and factor their inner products |
| `evidence` | whether a gain in R² is more than chance |
| `forward` | the search among the shapes, and among `pairs` of columns |
| `verdicts` | the result |
"""
