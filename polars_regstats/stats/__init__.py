"""A file for each question. Each gives a `Statistic`, for frames and `Moments` alike."""
