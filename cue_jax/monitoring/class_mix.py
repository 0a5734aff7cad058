"""Whether a new mix of classes would take a model's error past one of its limits.

The mix is estimated from the new rows' probabilities, by black-box shift estimation (Lipton et al., 2018) with a
ridge penalty. The calibration rows are then weighted to that mix. This raises an alarm, and never moves a threshold:
it assumes that each class's texts stay as they were, so it is no guarantee.

https://arxiv.org/abs/1802.03916
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules import apply_rules
from cue_jax.calibration.rules.base import Exposure, RiskLimit, Rule, ScoredRows
from cue_jax.metrics.effective_size import Design
from cue_jax.metrics.intervals import clopper_pearson
from cue_jax.monitoring.drift import Histograms, Signal, mix_statistics

# Of the tests of one rule's limits together. A rise also has to be large, so false alarms are rarer than this.
_LEVEL = 0.025
# The prior variance of a class's relative growth. It matters only for classes that the model hardly tells apart.
_GROWTH_VARIANCE = 4.0
# The estimate is itself unsure, so the alarm goes by the upper end of an interval of this level.
_INTERVAL_LEVEL = 0.8
# Coverage is met only on average, and leaves no room. So its misses have to rise by this share of their limit.
_LEAST_RISE_IN_MISSES = 0.25


class MixSignal(Signal):
    """The limit that the mix endangers most. The size is the error's estimated rise."""

    # The key of the rule whose limit it is.
    rule: str
    limit: float
    # The class whose own limit it is, if it is not one for all.
    of_class: str | None
    error_before: float
    estimated_error: float


class _Shift(NamedTuple):
    # Of shape (rows, classes): each reference row's classes, less their means.
    classes: np.ndarray
    # For each reference row: the sum of its group's statistics, less their means.
    of_group: np.ndarray
    # Turns a change in the mean statistics into each class's relative growth.
    estimator: np.ndarray
    change: np.ndarray
    # The covariance of a row's statistics: among the reference rows, the same with their groups, and among all rows.
    covariance: np.ndarray
    grouped_covariance: np.ndarray
    pooled_covariance: np.ndarray
    # Turns such a covariance into that of the change.
    scale: float


def mix_signal(
    calibration: Calibration, reference: ScoredRows, new: Histograms, crowding: float, shared_by: int = 1
) -> MixSignal | None:
    """The test of the new rows' mix, or None if the model has no limit that a mix of classes could break.

    `crowding` is how many times larger the groups of the new rows are than those of the reference. The level is
    `shared_by` this many such tests.
    """
    if calibration.multiple_choice:
        return None
    rules = [rule for rule in calibration.rules if rule.abstains or reference.probabilities is not None]
    if not rules:
        return None
    decisions = apply_rules(rules, reference.decisions)
    shift = _shift(calibration, reference, new, crowding)

    signals = []
    for rule in rules:
        exposures = [exposure for exposure in rule.exposures(decisions, reference.labels) if exposure.trials.any()]
        for exposure in exposures:
            level = _LEVEL / shared_by / len(exposures)
            signals.append(_signal(rule, exposure, shift, reference, level, calibration.classes))
    return min(signals, key=lambda signal: (not signal.shifted, signal.p_value), default=None)


def _shift(calibration: Calibration, reference: ScoredRows, new: Histograms, crowding: float) -> _Shift:
    class_count, rows = len(calibration.classes), len(reference)
    if reference.probabilities is None:
        statistics = np.eye(class_count)[reference.predicted]
        new_totals, new_products = new.classes, np.diag(new.classes)
    else:
        statistics = mix_statistics(reference.probabilities)
        new_totals, new_products = new.statistics, new.products
    classes = calibration.link.indicators(reference.labels, class_count).astype(float)
    classes -= classes.mean(0)

    centred = statistics - statistics.mean(0)
    by_group = np.zeros((reference.group_numbers.max() + 1, statistics.shape[1]))
    np.add.at(by_group, reference.group_numbers, centred)
    grouped_covariance = by_group.T @ by_group / rows
    scatter = centred.T @ centred
    new_means = new_totals / new.rows
    new_scatter = new_products - np.outer(new_totals, new_means)
    scale = 1 / rows + crowding / new.rows

    effects = statistics.T @ classes / rows
    variance_of_change = _GROWTH_VARIANCE * effects @ effects.T + scale * grouped_covariance
    return _Shift(
        classes=classes,
        of_group=by_group[reference.group_numbers],
        estimator=_GROWTH_VARIANCE * effects.T @ np.linalg.pinv(variance_of_change, rcond=1e-10, hermitian=True),
        change=new_means - statistics.mean(0),
        covariance=scatter / rows,
        grouped_covariance=grouped_covariance,
        pooled_covariance=(scatter + new_scatter) / (rows + new.rows),
        scale=scale,
    )


def _p_value_of_rise(excess_errors: np.ndarray, shift: _Shift) -> float:
    """A z-test of the rise in the error, which is linear in the change. Each reference row has its errors' excess."""
    by_row = excess_errors[:, None] * shift.classes @ shift.estimator
    direction = by_row.sum(0)
    # A row that is wrong also moves the reference's mean, which over many classes would look like a rise.
    rise = direction @ shift.change + (by_row * shift.of_group).sum() / len(by_row)

    variance, grouped_variance, pooled_variance = (
        float(direction @ covariance @ direction)
        for covariance in (shift.covariance, shift.grouped_covariance, shift.pooled_covariance)
    )
    if min(variance, grouped_variance, pooled_variance) <= 0:
        return 1.0
    deviation = np.sqrt(shift.scale * pooled_variance * grouped_variance / variance)
    return float(scipy.special.ndtr(-rise / deviation))


def _signal(
    rule: Rule, exposure: Exposure, shift: _Shift, reference: ScoredRows, level: float, classes: tuple[str, ...]
) -> MixSignal:
    errors, trials = exposure.errors, exposure.trials
    before = float(errors.sum() / trials.sum())
    p_value = _p_value_of_rise(errors - before * trials, shift)

    weights = np.maximum(1 + shift.classes @ (shift.estimator @ shift.change), 0)
    rate = Design(reference.group_numbers).rate(weights * errors, weights * trials)
    estimate = float(rate.events / rate.trials) if rate.trials else 0.0
    _, highest = clopper_pearson(*rate, _INTERVAL_LEVEL)
    # A rule leaves little room, so that upper end alone would pass the limit with hardly any rise.
    room = max(exposure.limit - before, 0)
    least_rise = max(room / 2, room - (highest - estimate))
    if not isinstance(rule, RiskLimit):
        least_rise = max(least_rise, _LEAST_RISE_IN_MISSES * exposure.limit)
    return MixSignal(
        size=max(estimate - before, 0),
        least_size=least_rise,
        p_value=p_value,
        shifted=p_value <= level and estimate - before > least_rise,
        rule=rule.key,
        limit=exposure.limit,
        of_class=None if exposure.of_class is None else classes[exposure.of_class],
        error_before=before,
        estimated_error=estimate,
    )
