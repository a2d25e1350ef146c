"""Searches for good subsets of the features."""
