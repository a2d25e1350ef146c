"""The expression kernel: the same reductions and their solution as Polars expressions."""
