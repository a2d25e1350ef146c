"""The two mergeable summaries of a set of rows: `Factor` for fits, `PairSums` for pairs."""
