"""A learning curve: how a calibrator does on fewer of its rows, and so what more labels would probably buy.

Errors tend to fall by one factor with each doubling of the rows (Cortes et al., 1993), so that factor is estimated.
"""

import numpy as np

from cue_jax.calibration.calibrators.base import Calibrator
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.model_selection import cross_validate
from cue_jax.calibration.splitting import Split
from cue_jax.data import groups
from cue_jax.data.partitions import cut
from cue_jax.models.links import are_right
from cue_jax.records import Record

_MIN_GROUPS = 100
# A steep start does not last: no doubling is expected to take more than a third off the errors.
_LEAST_FACTOR = 2 / 3


class CurvePoint(Record):
    # How many rows fitted, and the accuracy on rows that did not.
    rows: int
    accuracy: float


class LearningCurve(Record):
    points: list[CurvePoint]
    # What a doubling of the rows multiplies the errors by.
    error_factor: float


def learning_curve(
    calibrator: Calibrator, rows: LabelledEvidence, split: Split, out_of_fold: np.ndarray, seed: int
) -> LearningCurve | None:
    """The curve from a quarter of the fit set to the split's own folds, which gave the logits."""
    fit = split.fit
    if groups.count(rows.groups[fit]) < _MIN_GROUPS:
        return None
    # Each half is scored by a fit on one quarter from the other half.
    quarters = [fit[part] for part in cut(rows.groups[fit], [0.25] * 4, seed, rows.labels[fit])]
    halves = np.union1d(*quarters[:2]), np.union1d(*quarters[2:])
    on_quarters = Split(np.union1d(quarters[0], quarters[2]), None, halves)
    from_quarter = cross_validate([calibrator], rows, on_quarters, seed)[calibrator.name]

    def point(share: float, logits: np.ndarray) -> CurvePoint:
        accuracy = float(are_right(logits[fit], rows.labels[fit]).mean())
        return CurvePoint(rows=round(share * len(fit)), accuracy=accuracy)

    first, last = point(0.25, from_quarter), point(1 - 1 / len(split.folds), out_of_fold)
    # Half an error is added, so that a perfect score has a ratio too.
    first_error, last_error = (1 - each.accuracy + 0.5 / len(fit) for each in (first, last))
    factor = (last_error / first_error) ** (1 / np.log2(last.rows / first.rows))
    return LearningCurve(points=[first, last], error_factor=float(np.clip(factor, _LEAST_FACTOR, 1)))
