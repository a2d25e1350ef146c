"""`select_features`: from a raw table to its useful columns.

| read in this order | job |
|---|---|
| `verdicts` | the whole way, from a sample to the result |
| `sample` | keep a seeded sample of the rows |
| `features`, `coding`, `shapes` | a code for each row of a column, and shapes over the codes |
| `targets` | the target as it was given, as ranks and as labels |
| `terms`, `additive` | inner products from crosstabs, and a least-squares fit that grows by them |
| `evidence`, `design_effects` | whether a gain in R² is more than chance, in effective rows |
| `alone`, `leaks` | each feature by itself, and those that are too good |
| `forward`, `pairs` | the search among the shapes, and among pairs of columns |
| `findings`, `figures`, `reasons`, `table` | each feature's verdict, R², sentence and row |
"""
