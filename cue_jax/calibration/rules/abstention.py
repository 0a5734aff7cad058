"""A confidence threshold whose error rate is bounded, by Learn then Test (Angelopoulos et al., 2021).

Each candidate threshold is a hypothesis, "its error rate is above the limit", with an exact
binomial test. The candidates are tested from the strictest down, by the fallback procedure
for multiple tests: the allowed chance of failure is shared among a few starting points, a candidate
that passes hands its share to the next, and one that fails loses it. The chance that any
candidate passes wrongly is then at most that allowance, however many there are.
"""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from cue_jax.calibration.calibrator import Weights
from cue_jax.calibration.evidence import Evidence
from cue_jax.calibration.rule import Calibrated, Decisions, Rule, loosened
from cue_jax.statistics.rates import rate_interval

_CANDIDATES = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abstention(Rule):
    """Answer a row if its confidence is at least the weight `threshold`. With None, answer no row."""

    name: ClassVar[str] = "abstention"

    max_risk: float
    assurance: float

    def fit(self, fitting_rows: Calibrated, rule_rows: Calibrated) -> Weights:
        """The lowest threshold that passes or, if none does, the least limit that one would pass."""
        shares = np.arange(1, _CANDIDATES + 1) / _CANDIDATES
        candidates = np.append(np.quantile(fitting_rows.probabilities.max(-1), 1 - shares[:-1]), 0.0)
        rows, (answered, errors) = len(rule_rows.labels), _counts(rule_rows, candidates)

        def last_to_pass(risk: float) -> int | None:
            chances = np.where(answered > 0, scipy.special.bdtr(errors, np.maximum(answered, 1), risk), 1)
            passed, allowance = None, 0.0
            for index, share in enumerate(_allowances(shares * rows, risk, 1 - self.assurance)):
                allowance += share
                passed, allowance = (index, allowance) if allowance and chances[index] <= allowance else (passed, 0.0)
            return passed

        # On disk, "coverage" in this rule's keys is the share of rows answered.
        weights = {"rows": rows, "threshold": None, "reachable_risk": None, "reachable_coverage": None}
        if (index := last_to_pass(self.max_risk)) is not None:
            return weights | {"threshold": float(candidates[index])}
        for risk in np.arange(math.floor(self.max_risk * 200) + 1, 200) / 200:
            if (index := last_to_pass(risk)) is not None:
                return weights | {"reachable_risk": float(risk), "reachable_coverage": float(answered[index] / rows)}
        return weights

    def apply(self, weights: Weights, probabilities: Array, evidence: Evidence) -> dict[str, Array]:
        threshold = jnp.inf if weights["threshold"] is None else weights["threshold"]
        return {"abstain": ~(probabilities.max(-1) >= loosened(threshold, probabilities.dtype))}

    def measure(self, decisions: Decisions, labels: np.ndarray) -> dict[str, Any]:
        wrong = (decisions["label"] != labels)[~decisions["abstain"]]
        return {
            "coverage": len(wrong) / len(labels),
            "error": float(wrong.mean()) if len(wrong) else None,
            "error_interval": rate_interval(int(wrong.sum()), len(wrong)),
        }

    def shortfall(self, weights: Weights) -> str | None:
        if weights["threshold"] is not None:
            return None
        rows, needed = weights["rows"], _rows_needed(self.max_risk, 1 - self.assurance)
        goal = f"No threshold can be shown to keep errors within {self.max_risk * 100:g}%, so every row abstains."
        if rows < needed:
            goal += f" That takes at least {needed:,} rows to choose it by, and there are {rows:,}."
        else:
            goal += f" Even the surest of the {rows:,} rows that choose it are too few, or wrong too often."
        if weights["reachable_risk"] is None:
            return goal
        reach = f"--max-risk {weights['reachable_risk']:g}, answering about {weights['reachable_coverage']:.0%} of rows"
        return f"{goal} Within reach: {reach}."


def _counts(rows: Calibrated, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many rows each threshold answers, and how many of those wrongly."""
    confidence, wrong = rows.probabilities.max(-1), rows.probabilities.argmax(-1) != rows.labels
    order = np.argsort(-confidence)
    answered = np.searchsorted(-confidence[order], -loosened(thresholds, confidence.dtype), side="right")
    return answered, np.concatenate([[0], np.cumsum(wrong[order])])[answered]


def _rows_needed(risk: float, failure: float) -> int:
    """How many answered rows it takes to show the limit, if none of them is wrong."""
    return math.ceil(math.log(failure) / math.log1p(-risk))


def _allowances(expected_rows: np.ndarray, risk: float, failure: float) -> np.ndarray:
    """Equal shares of `failure` at up to four candidates, which depend on no row's label.

    The first is where a run with an error or two could already pass; each next answers twice as many rows.
    On few rows that would be all of them, errors included, so the first moves up to the surest three fifths.
    """
    rows, needed = expected_rows[-1], _rows_needed(risk, failure)
    first = max(np.clip(0.6 * rows, 1.2 * needed, 2.5 * needed), rows / 16)
    sizes = [size for size in first * 2.0 ** np.arange(4) if size <= 0.8 * rows]
    starts = np.minimum(np.searchsorted(expected_rows, sizes or [first]), len(expected_rows) - 1)
    return np.bincount(starts, minlength=len(expected_rows)) * failure / len(starts)
