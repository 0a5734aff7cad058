"""Drift detection: two-sample permutation tests between a model's reference rows and new ones.

Both sides are kept as histograms, so a test's cost does not grow with the rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cue_jax.records import Record

# Evenly spaced in the logarithm of the doubt, as most rows are very sure.
CONFIDENCE_EDGES = 1 - np.logspace(0, -8, 321)[1:]
_NOVELTY_BINS = 100
# The significance level of each of the four signals. The test of the mix of classes has the rest of the 5%.
_LEVEL = 0.005
_PERMUTATIONS = 1999

# A function of the reference's shares of the bins and of the new rows' shares, along the last axis.
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Histograms(NamedTuple):
    """Counts of rows. Those of novelty are all 0 where there is none."""

    novelty: np.ndarray
    confidence: np.ndarray
    classes: np.ndarray
    # Where they are kept: the sums of the rows' `mix_statistics`, and of their outer products.
    statistics: np.ndarray = np.zeros(())
    products: np.ndarray = np.zeros(())

    @classmethod
    def of(
        cls, predicted: np.ndarray, confidence: np.ndarray, novelty: np.ndarray | None, classes: int
    ) -> "Histograms":
        if novelty is None:
            novelty = np.zeros(0)
        # The margin keeps a score that lies on an edge from being rounded into the bin below.
        novelty_bins = np.minimum(novelty * _NOVELTY_BINS + 1e-3, _NOVELTY_BINS - 1).astype(int)
        return cls(
            np.bincount(novelty_bins, minlength=_NOVELTY_BINS),
            np.bincount(np.searchsorted(CONFIDENCE_EDGES, confidence), minlength=len(CONFIDENCE_EDGES) + 1),
            np.bincount(predicted, minlength=classes),
        )

    @property
    def rows(self) -> int:
        return int(self.classes.sum())

    def with_moments(self, probabilities: np.ndarray) -> "Histograms":
        statistics = mix_statistics(probabilities)
        return self._replace(statistics=statistics.sum(0), products=statistics.T @ statistics)

    def plus(self, other: "Histograms") -> "Histograms":
        return Histograms._make(map(np.add, self, other))


class Signal(Record):
    """One test of drift. The rows have shifted if the change is significant, and at least `least_size`."""

    size: float
    least_size: float
    p_value: float
    shifted: bool


class PermutationTest(NamedTuple):
    statistic: float
    # The statistic's median under the null hypothesis, that both sides have one source.
    null_median: float
    p_value: float


def mix_statistics(probabilities: np.ndarray) -> np.ndarray:
    """What shows a row's class: each probability p, and p(1 − p), which is large for a class that is often confused."""
    return np.concatenate([probabilities, probabilities * (1 - probabilities)], -1)


def kolmogorov_smirnov(reference: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The Kolmogorov-Smirnov distance: the largest gap between the cumulative shares of ordered bins."""
    return np.abs(np.cumsum(new - reference, -1)).max(-1)


def total_variation(reference: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The total variation distance: the share of rows that would have to change bins."""
    return np.abs(new - reference).sum(-1) / 2


def rise_in_last_bin(reference: np.ndarray, new: np.ndarray) -> np.ndarray:
    return new[..., -1] - reference[..., -1]


def detect_drift(
    reference: Histograms, new: Histograms, bursts: tuple[float, float], seed: int, shared_by: int = 1
) -> dict[str, Signal]:
    """Test each signal that both sides have. `bursts` says, for each side, how many related rows count as one.

    The level is `shared_by` this many such comparisons.
    """
    reference_burst, new_burst = bursts
    tests: dict[str, tuple[np.ndarray, np.ndarray, Statistic, float]] = {
        "novelty": (reference.novelty, new.novelty, kolmogorov_smirnov, 0.1),
        # A few out-of-distribution rows among ordinary ones hardly move the whole distribution.
        "strangest": (reference.novelty, new.novelty, rise_in_last_bin, 0.02),
        "confidence": (reference.confidence, new.confidence, kolmogorov_smirnov, 0.1),
        "classes": (reference.classes, new.classes, total_variation, 0.1),
    }
    signals = {}
    for name, (reference_counts, new_counts, statistic, least_size) in tests.items():
        if not (reference_counts.any() and new_counts.any()):
            continue
        counts = _scaled_down(reference_counts, 1 / reference_burst), _scaled_down(new_counts, 1 / new_burst)
        test = permutation_test(*counts, statistic, seed)
        # A lower level takes more permutations, and only a test that has passed the usual one can reach it.
        if shared_by > 1 and test.p_value <= _LEVEL and test.statistic >= least_size:
            test = permutation_test(*counts, statistic, seed, rounds=math.ceil(shared_by / 5))
        size = test.statistic
        if statistic is total_variation:
            size -= test.null_median  # Over many classes, chance alone moves a large share of rows.
        shifted = size >= least_size and test.p_value <= _LEVEL / shared_by
        signals[name] = Signal(size=max(size, 0), least_size=least_size, p_value=test.p_value, shifted=shifted)
    return signals


def permutation_test(
    reference: np.ndarray, new: np.ndarray, statistic: Statistic, seed: int, rounds: int = 1
) -> PermutationTest:
    """A one-sided test on two histograms. A permutation of the rows is a hypergeometric draw from their sum."""
    # Empty bins only cost time, but a statistic may single out the last.
    is_kept = np.append((reference + new)[:-1] > 0, True)
    reference, new = reference[is_kept], new[is_kept]
    observed = float(statistic(reference / reference.sum(), new / new.sum()))

    pooled = reference + new
    generator = np.random.default_rng(seed)

    def permuted_statistics() -> np.ndarray:
        permuted = generator.multivariate_hypergeometric(pooled, reference.sum(), _PERMUTATIONS)
        return statistic(permuted / reference.sum(), (pooled - permuted) / new.sum())

    null = np.concatenate([permuted_statistics() for _ in range(rounds)])
    as_large = int((null >= observed - 1e-12).sum())
    return PermutationTest(observed, float(np.median(null)), (1 + as_large) / (1 + len(null)))


def _scaled_down(counts: np.ndarray, factor: float) -> np.ndarray:
    """Whole counts, rounded up from the last bin to the first, so that the strangest rows stay."""
    cumulative = np.ceil(np.cumsum(counts[::-1]) * factor).astype(int)
    return np.diff(cumulative, prepend=0)[::-1]
