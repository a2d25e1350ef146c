"""Fixed effects and robust errors.

The `first_read` fits the model, `absorbing` any keys, which `effects` numbers. A second read sums
the `scores`, from which `sandwich` gives the variances.
"""
