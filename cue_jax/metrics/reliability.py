"""Reliability bins, and what they say of a calibration error: its noise floor and its interval.

A calibration error adds up |gap| over bins, so chance only ever inflates it, and a bootstrap repeats that inflation.
Write each bin's measured gap as its true gap plus noise. The measured error exceeds the true one by at most Σ|noise|,
which gives the interval's lower end. It falls short of it by at most the noise summed with the true gaps' signs,
which gives the upper end.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import scipy.special

from cue_jax.functional.calibration import bin_edges
from cue_jax.metrics.intervals import LEVEL, Interval, clopper_pearson
from cue_jax.records import Record

BINS = 10
CALIBRATION_ERRORS = ("ece", "equal_mass_ece", "classwise_ece", "mce")
_Z = float(scipy.special.ndtri((1 + LEVEL) / 2))
_HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)
_HALF_NORMAL_DEVIATION = np.sqrt(1 - 2 / np.pi)


class Reliability(Record):
    """A reliability diagram. An empty bin has 0 in all three lists."""

    count: list[int]
    # The mean probability in each bin, and how often the event came true.
    confidence: list[float]
    accuracy: list[float]

    @classmethod
    def of(cls, probabilities: np.ndarray, outcomes: np.ndarray, bins: int = BINS) -> "Reliability":
        numbers = bin_numbers(probabilities, bins)
        count = np.bincount(numbers, minlength=bins)
        confidence = np.bincount(numbers, probabilities, bins) / np.maximum(count, 1)
        accuracy = np.bincount(numbers, outcomes, bins) / np.maximum(count, 1)
        return cls(count=count.tolist(), confidence=confidence.tolist(), accuracy=accuracy.tolist())

    @property
    def ece(self) -> float:
        """The expected calibration error (Naeini et al., 2015)."""
        gaps = np.abs(np.subtract(self.confidence, self.accuracy))
        return float(np.average(gaps, weights=self.count))

    def noise_floor(self, design_effect: float = 1) -> float:
        """The ECE to expect from a perfectly calibrated model with these counts and confidences."""
        count = np.ceil(np.array(self.count) / design_effect)
        probability = np.clip(self.confidence, 1e-12, 1 - 1e-12)
        # De Moivre: a binomial's mean absolute deviation is 2·k·(1 − p)·P(X = k), with k = ⌊np⌋ + 1.
        k = np.floor(count * probability) + 1
        rest = np.maximum(count - k, 0)
        log_ways = scipy.special.gammaln(count + 1) - scipy.special.gammaln(k + 1) - scipy.special.gammaln(rest + 1)
        deviations = 2 * k * np.exp(log_ways + k * np.log(probability) + (rest + 1) * np.log1p(-probability))
        return float(deviations[count > 0].sum() / count.sum())


class _Forecasts(NamedTuple):
    probabilities: np.ndarray
    outcomes: np.ndarray
    bins: np.ndarray


def bin_numbers(probabilities: np.ndarray, bins: int = BINS) -> np.ndarray:
    """The equal-width bin of each probability, as the public `reliability_bins` has them."""
    return np.digitize(probabilities, np.array(bin_edges(bins), probabilities.dtype))


def calibration_intervals(
    probabilities: np.ndarray,
    labels: np.ndarray,
    estimates: Mapping[str, float],
    design_effect: float = 1,
    bins: int = BINS,
) -> dict[str, Interval]:
    """The interval around the estimate of each of the `CALIBRATION_ERRORS`. Groups widen it by their effect."""
    rows = len(labels)
    confidence = probabilities.max(-1)
    correct = probabilities.argmax(-1) == labels
    equal_width = _Forecasts(confidence, correct, bin_numbers(confidence, bins))
    equal_mass = equal_width._replace(bins=bins * np.searchsorted(np.sort(confidence), confidence) // rows)
    by_class = (
        _Forecasts(column, labels == label, bin_numbers(column, bins)) for label, column in enumerate(probabilities.T)
    )
    return {
        "ece": _mean_gap_interval(estimates["ece"], [equal_width], rows, design_effect),
        "equal_mass_ece": _mean_gap_interval(estimates["equal_mass_ece"], [equal_mass], rows, design_effect),
        "classwise_ece": _mean_gap_interval(estimates["classwise_ece"], by_class, rows, design_effect),
        "mce": _max_gap_interval(estimates["mce"], equal_width, design_effect),
    }


def _mean_gap_interval(estimate: float, forecasts: Iterable[_Forecasts], rows: int, design_effect: float) -> Interval:
    """For an error that is a mean over the `forecasts`: one for the top label, or one for each class."""
    inflations = []
    residuals = np.zeros(rows)
    for probabilities, outcomes, bins in forecasts:
        observed_variances = np.bincount(bins, (outcomes - probabilities) ** 2)
        # A bin with few rows can look quiet by luck, so its variance is at least what its probabilities imply.
        variances = np.maximum(observed_variances, np.bincount(bins, probabilities * (1 - probabilities)))
        inflations.append(_HALF_NORMAL_MEAN * np.sqrt(variances * design_effect).sum() / rows)
        residuals += np.abs(outcomes - probabilities)
    spread = np.sqrt(np.square(residuals / len(inflations)).sum() * design_effect) / rows
    # One row can move the error by this much, and a kind of row as rare as z² in all of them may not have come up.
    one_row = min(2 / len(inflations), 1) * design_effect / rows
    low = estimate - np.mean(inflations) - _Z * _HALF_NORMAL_DEVIATION * spread
    high = estimate + _Z * spread + _Z**2 * one_row
    return [max(float(low), 0), min(float(high), 1)]


def _max_gap_interval(estimate: float, forecasts: _Forecasts, design_effect: float) -> Interval:
    """From exact intervals of the bins' accuracies, which all hold together by Bonferroni's rule."""
    filled = np.unique(forecasts.bins)
    level = 1 - (1 - LEVEL) / len(filled)
    low, high = 0.0, estimate
    for number in filled:
        in_bin = forecasts.bins == number
        accuracies = clopper_pearson(
            forecasts.outcomes[in_bin].sum() / design_effect, in_bin.sum() / design_effect, level
        )
        least_gap, most_gap = np.array(accuracies) - forecasts.probabilities[in_bin].mean()
        low = max(low, least_gap, -most_gap)
        high = max(high, -least_gap, most_gap)
    return [float(min(low, estimate)), float(high)]
