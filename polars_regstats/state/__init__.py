"""The small states that a pass over the rows leaves, and how to merge and solve them."""
