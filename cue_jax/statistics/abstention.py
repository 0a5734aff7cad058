"""A confidence threshold whose error rate is bounded, by Learn then Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "its error rate is above the limit", with an exact
binomial test. The candidates are tested from the strictest down, by the fallback procedure
for multiple tests: the allowed chance of failure is shared among a few starting points, a candidate
that passes hands its share to the next, and one that fails loses it. The chance that any
candidate passes wrongly is then at most that allowance, however many there are.
"""

import dataclasses
import math

import numpy as np
import scipy.special

_CANDIDATES = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abstention:
    """Answer a row if its confidence is at least `threshold`. With None, answer no row."""

    max_risk: float
    assurance: float
    rows: int
    threshold: float | None
    # Where there is no threshold: the least limit that these rows support, and the share it answers.
    reachable_risk: float | None = None
    reachable_coverage: float | None = None

    @property
    def rows_needed(self) -> int:
        """How many answered rows it takes to show the limit, if none of them is wrong."""
        return _rows_needed(self.max_risk, 1 - self.assurance)

    def why_none(self) -> str:
        """Why there is no threshold, and what is within reach."""
        goal = f"No threshold can be shown to keep errors within {self.max_risk * 100:g}%, so every row abstains."
        if self.rows < self.rows_needed:
            goal += f" That takes at least {self.rows_needed:,} rows to choose it by, and there are {self.rows:,}."
        else:
            goal += f" Even the surest of the {self.rows:,} rows that choose it are too few, or wrong too often."
        if self.reachable_risk is None or self.reachable_coverage is None:
            return goal
        reach = f"--max-risk {self.reachable_risk:g}, answering about {self.reachable_coverage:.0%} of rows"
        return f"{goal} Within reach: {reach}."

    def answers(self, confidence: np.ndarray) -> np.ndarray:
        return confidence >= (np.inf if self.threshold is None else self.threshold)


def choose_threshold(
    confidence: np.ndarray, correct: np.ndarray, reference: np.ndarray, *, max_risk: float, assurance: float
) -> Abstention:
    """The lowest threshold that passes. `reference` holds confidences of other rows, to place the candidates."""
    shares = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
    candidates = np.append(np.quantile(reference, 1 - shares[:-1]), 0.0)
    order = np.argsort(-confidence)
    answered = np.searchsorted(-confidence[order], -candidates, side="right")
    errors = np.concatenate([[0], np.cumsum(~correct[order])])[answered]

    def last_to_pass(risk: float) -> int | None:
        chances = np.where(answered > 0, scipy.special.bdtr(errors, np.maximum(answered, 1), risk), 1)
        passed, allowance = None, 0.0
        for index, share in enumerate(_allowances(shares * len(confidence), risk, 1 - assurance)):
            allowance += share
            passed, allowance = (index, allowance) if allowance and chances[index] <= allowance else (passed, 0.0)
        return passed

    rule = Abstention(max_risk=max_risk, assurance=assurance, rows=len(confidence), threshold=None)
    if (index := last_to_pass(max_risk)) is not None:
        return dataclasses.replace(rule, threshold=float(candidates[index]))
    for risk in np.arange(math.floor(max_risk * 200) + 1, 200) / 200:
        if (index := last_to_pass(risk)) is not None:
            coverage = float(answered[index] / len(confidence))
            return dataclasses.replace(rule, reachable_risk=float(risk), reachable_coverage=coverage)
    return rule


def _rows_needed(risk: float, failure: float) -> int:
    return math.ceil(math.log(failure) / math.log1p(-risk))


def _allowances(expected_rows: np.ndarray, risk: float, failure: float) -> np.ndarray:
    """Equal shares of `failure` at up to four candidates, which depend on no row's label.

    The first is where a run with an error or two could already pass; each next answers twice as many rows.
    """
    first = max(2.5 * _rows_needed(risk, failure), expected_rows[-1] / 16)
    sizes = [size for size in first * 2.0 ** np.arange(4) if size <= 0.8 * expected_rows[-1]]
    starts = np.minimum(np.searchsorted(expected_rows, sizes or [first]), len(expected_rows) - 1)
    return np.bincount(starts, minlength=len(expected_rows)) * failure / len(starts)


def rate_interval(events: int, trials: int, level: float = 0.95) -> list[float]:
    """The exact (Clopper-Pearson) interval of a rate."""
    tail = (1 - level) / 2
    low = scipy.special.betaincinv(events, trials - events + 1, tail) if events else 0
    high = scipy.special.betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1
    return [float(low), float(high)]
