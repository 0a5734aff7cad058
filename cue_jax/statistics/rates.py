"""Exact intervals of rates."""

import scipy.special


def rate_interval(events: int, trials: int, level: float = 0.95) -> list[float]:
    """The exact (Clopper-Pearson) interval of a rate."""
    tail = (1 - level) / 2
    low = scipy.special.betaincinv(events, trials - events + 1, tail) if events else 0
    high = scipy.special.betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1
    return [float(low), float(high)]
