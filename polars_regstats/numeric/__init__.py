"""Arrays with a leading axis of groups, their linear algebra, and the bounds on its rounding."""
