"""From a factor to a fit.

| read in this order | job |
|---|---|
| `model` | which of a factor's columns are terms, and their scales |
| `design` | least squares by QR |
| `aliasing` | the rule for collinear terms |
| `dependence` | what each feature adds to the others, and its variance inflation |
| `cells`, `folds` | groups that are split by levels, classes or folds; predictions for a fold |
| `elimination` | least squares from covariances, for native plans and windows |
"""
