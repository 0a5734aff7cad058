"""Figures with error bars. NumPy arrays in, plain values out."""
