"""The matrix-product kernel: batches of rows become arrays, and those become states."""
