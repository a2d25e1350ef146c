"""What the expression namespace runs."""
