"""Bootstrap intervals, in bounded time and memory."""

from collections.abc import Iterator

import numpy as np

LEVEL = 0.95
RESAMPLES = 1000
# Above this many rows a sample of them is resampled, and its spread is scaled down by √(rows / sample).
MAX_ROWS = 16_384


def sample_rows(count: int, seed: int) -> np.ndarray:
    if count <= MAX_ROWS:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, MAX_ROWS, replace=False))


def resample_counts(rows: int, seed: int, at_once: int = 50) -> Iterator[np.ndarray]:
    """How often each row is drawn, a few resamples at a time. One seed gives paired resamples."""
    generator = np.random.default_rng(seed)
    for _ in range(RESAMPLES // at_once):
        draws = generator.integers(rows, size=(at_once, rows)) + rows * np.arange(at_once)[:, None]
        yield np.bincount(draws.ravel(), minlength=at_once * rows).reshape(at_once, rows).astype(np.float32)


def interval(estimate: float, resampled: np.ndarray, rows: int) -> list[float]:
    """The percentile interval, moved by the bootstrap's bias so that it holds its own estimate."""
    spread = np.quantile(resampled - resampled.mean(), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    low, high = spread * np.sqrt(min(MAX_ROWS / rows, 1))
    return [estimate + min(float(low), 0), estimate + max(float(high), 0)]


def mean_with_interval(values: np.ndarray, seed: int) -> dict[str, float | list[float]]:
    sample = values[sample_rows(len(values), seed)]
    means = np.concatenate([counts @ sample / len(sample) for counts in resample_counts(len(sample), seed)])
    return {"mean": float(values.mean()), "interval": interval(float(values.mean()), means, len(values))}
