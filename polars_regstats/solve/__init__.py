"""From a state to numbers: least squares, aliasing, searches and exact tests."""
