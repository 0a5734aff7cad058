"""Whether two histograms differ by enough to matter, and by more than chance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# For each signal. With four, the chance of any false alarm is at most 4%.
LEVEL = 0.01
_DEALS = 1999

# Of the usual shares and the new ones, along the last axis.
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Comparison(NamedTuple):
    size: float
    # The median size between two draws of one source.
    size_by_chance: float
    p_value: float


def largest_gap(usual: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The Kolmogorov-Smirnov distance, for bins in order."""
    return np.abs(np.cumsum(new - usual, -1)).max(-1)


def share_moved(usual: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The total variation distance: the share of rows that would have to change bins."""
    return np.abs(new - usual).sum(-1) / 2


def rise_in_last_bin(usual: np.ndarray, new: np.ndarray) -> np.ndarray:
    return new[..., -1] - usual[..., -1]


def compare(usual: np.ndarray, new: np.ndarray, distance: Distance, seed: int) -> Comparison:
    """A permutation test. The rows are dealt out again from their counts, so its cost does not grow with them."""
    matters = np.append((usual + new)[:-1] > 0, True)
    usual, new = usual[matters], new[matters]
    both = usual + new
    dealt = np.random.default_rng(seed).multivariate_hypergeometric(both, usual.sum(), _DEALS)
    size = float(distance(usual / usual.sum(), new / new.sum()))
    by_chance = distance(dealt / usual.sum(), (both - dealt) / new.sum())
    p_value = (1 + int((by_chance >= size - 1e-12).sum())) / (1 + _DEALS)
    return Comparison(size, float(np.median(by_chance)), p_value)
