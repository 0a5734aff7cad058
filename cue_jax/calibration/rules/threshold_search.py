"""Finds a confidence threshold whose error rate is bounded, by Learn then Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "its error rate is above the limit", with an exact
binomial test. The candidates are tested from the strictest down, by the fallback procedure
for multiple tests: the allowed chance of failure is shared among a few starting points, a candidate
that passes hands its share to the next, and one that fails loses it. The chance that any
candidate passes wrongly is then at most that allowance, however many there are.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import loosened

_CANDIDATES = 200
# Of the fitting rows, that each candidate answers.
SHARES = np.arange(1, _CANDIDATES + 1) / _CANDIDATES


class Passed(NamedTuple):
    threshold: float
    share_answered: float


class ThresholdSearch:
    def __init__(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> None:
        expected = fitting_rows.confidence if len(fitting_rows.labels) else np.zeros(1)
        self._candidates = np.append(np.quantile(expected, 1 - SHARES[:-1]), 0.0)
        self._rows, confidence = len(rule_rows.labels), rule_rows.confidence
        order, least = np.argsort(-confidence), loosened(self._candidates, confidence.dtype)
        self._answered = np.searchsorted(-confidence[order], -least, side="right")
        self._errors = np.append(0, np.cumsum((rule_rows.predicted != rule_rows.labels)[order]))[self._answered]

    def lowest(self, risk: float, failure: float) -> Passed | None:
        chances = np.where(self._answered, scipy.special.bdtr(self._errors, np.maximum(self._answered, 1), risk), 1)
        passed = last_passed(chances.tolist(), SHARES * self._rows, risk, failure)
        if passed is None:
            return None
        return Passed(float(self._candidates[passed]), float(self._answered[passed] / self._rows))


def last_passed(p_values: Sequence[float], expected_rows: np.ndarray, risk: float, failure: float) -> int | None:
    """Of candidates from the strictest down, which are expected to answer these many rows."""
    passed, allowance = None, 0.0
    for index, share in enumerate(_allowances(expected_rows, risk, failure)):
        allowance += share
        passed, allowance = (index, allowance) if allowance and p_values[index] <= allowance else (passed, 0.0)
    return passed


def rows_needed(risk: float, failure: float) -> int:
    """How many answered rows it takes to show the limit, if none of them is wrong."""
    return math.ceil(math.log(failure) / math.log1p(-risk))


def _allowances(expected_rows: np.ndarray, risk: float, failure: float) -> np.ndarray:
    """Equal shares of `failure` at up to four candidates, which depend on no row's label.

    The first is where a run with an error or two could already pass; each next answers twice as many rows.
    On few rows that would be all of them, errors included, so the first moves up to the surest three fifths.
    """
    rows, needed = expected_rows[-1], rows_needed(risk, failure)
    first = max(np.clip(0.6 * rows, 1.2 * needed, 2.5 * needed), rows / 16)
    sizes = [size for size in first * 2.0 ** np.arange(4) if size <= 0.8 * rows]
    starts = np.minimum(np.searchsorted(expected_rows, sizes or [first]), len(expected_rows) - 1)
    return np.bincount(starts, minlength=len(expected_rows)) * failure / len(starts)
