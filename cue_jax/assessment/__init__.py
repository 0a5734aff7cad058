"""Measures a model on labelled rows, and picks the rows that a report shows."""
