"""Compares a stream of unlabelled rows with those that calibrated the model."""
