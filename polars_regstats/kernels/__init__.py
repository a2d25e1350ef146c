"""The passes over the rows: native Polars expressions, or matrix products on streamed batches."""
