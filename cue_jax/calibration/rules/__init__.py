"""One file for each decision that comes with a guarantee."""
