"""Devices, training loops, prediction, and what a run keeps on disk."""
