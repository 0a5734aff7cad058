"""Exact intervals of rates."""

import numpy as np
import scipy.special


def rate_interval(events: float, trials: float, level: float = 0.95) -> list[float]:
    """The exact (Clopper-Pearson) interval of a rate."""
    tail = (1 - level) / 2
    low = scipy.special.betaincinv(events, trials - events + 1, tail) if events else 0
    high = scipy.special.betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1
    return [float(low), float(high)]


def share_interval(parts: np.ndarray, wholes: np.ndarray) -> list[float]:
    """Of Σ parts / Σ wholes, from each row's counts. It is as wide as if a row's events always came together."""
    worth = wholes.sum() / max(np.square(wholes).sum(), 1)
    return rate_interval(parts.sum() * worth, wholes.sum() * worth)
