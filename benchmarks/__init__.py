"""Timings and peak memory. None of this is a test."""
