"""One file for each way to turn evidence into calibrated logits."""
