"""What the expression namespace runs: aggregates, residuals and windows."""
