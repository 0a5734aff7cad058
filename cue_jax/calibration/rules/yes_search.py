"""Finds a threshold above which few of all the labels' yeses are wrong, by Learn then Test.

A row's yeses are often right or wrong together, so a binomial test on them would pass too easily. Rows are what is
independent. Each row's excess, wrong yeses − limit · yeses, has a mean above 0 exactly if the limit is broken. The
test bets a fixed stake against each excess. If the limit is broken, the winnings
have a mean of at most 1, so one over them is a p-value.
"""

import math

import numpy as np

from cue_jax.calibration.kept_rows import Calibrated
from cue_jax.calibration.rule import loosened
from cue_jax.calibration.rules.threshold_search import SHARES, last_passed

# No row may cost more than this share of the winnings, which is why a row's yeses are capped.
_MOST_LOST = 0.9


def among_top(probabilities: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """Whether each label is one of its row's `count` likeliest. It takes JAX's arrays too."""
    return (-probabilities).argsort(-1).argsort(-1) < count


def lowest_threshold(
    fitting: Calibrated, rule_rows: Calibrated, most: int, risk: float, failure: float
) -> float | None:
    expected, offered = (
        np.where(own.predicted & among_top(own.by_label, most), own.by_label, 0) for own in (fitting, rule_rows)
    )
    if not expected.any():
        return None
    candidates = np.append(np.quantile(expected[expected > 0], 1 - SHARES[:-1]), 0.5)
    # The stakes and the starting points may depend on the fitting rows, but not on the rule rows' labels.
    yeses = SHARES * np.count_nonzero(expected) * len(offered) / len(expected)
    best = np.sqrt(-2 * math.log(failure) / (risk * (1 - risk) * np.maximum(yeses, 1)))
    stakes = np.minimum(best, _MOST_LOST / ((1 - risk) * most))
    rows, columns = np.nonzero(offered)
    chances, excess = offered[rows, columns], ~rule_rows.labels[rows, columns].astype(bool) - risk

    def p_value(candidate: float, stake: float) -> float:
        by_row = np.bincount(rows, excess * (chances >= loosened(candidate, chances.dtype)))
        return math.exp(-max(np.log1p(-stake * by_row).sum(), 0))

    # A right yes wins this much less than in a binomial test, so it counts as that share of one.
    passed = last_passed(list(map(p_value, candidates, stakes)), yeses * min(stakes[0], 1), risk, failure)
    return None if passed is None else float(candidates[passed])
