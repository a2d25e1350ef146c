"""A file for each question. Each turns a state into a table, for frames and `Moments` alike."""
