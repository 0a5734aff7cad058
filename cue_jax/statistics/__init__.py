"""Figures with error bars, and decision rules with guarantees. NumPy arrays in, plain values out."""
