"""Time and peak memory, beside PyTorch where it can do the same job. Run `python -m benchmarks --help`."""
