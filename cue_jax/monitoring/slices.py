"""The tests of drift for each slice of the new rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.fitted import Calibration
from cue_jax.data.slices import MISSING, Slices
from cue_jax.monitoring.drift import Signal
from cue_jax.monitoring.reference import Reference
from cue_jax.monitoring.tally import Counts
from cue_jax.prediction.outcomes import ANSWERED
from cue_jax.records import Record

# A slice is compared with its own calibration rows if there are this many, and otherwise with all of them.
_LEAST_OWN_ROWS = 30
# All the slices together get this part of the level, as the test of the whole file has had its own.
_SLICES_TO_WHOLE = 2


class SliceDrift(Record):
    rows: int
    answered: float
    shifted: bool
    # Whether it was compared with the calibration rows of the same value, and not with all of them.
    like_for_like: bool
    reference_rows: int
    signals: dict[str, Signal]


class DriftByColumn(NamedTuple):
    column: str
    period: str | None
    # Those that have shifted come first, and then those that answer least.
    slices: dict[str, SliceDrift]


def drift_by_slice(
    calibration: Calibration,
    reference_among: Callable[[np.ndarray | None], Reference],
    kept_categories: Mapping[str, Sequence[str]],
    counted: Sequence[tuple[Slices, Mapping[str, Counts]]],
    seed: int,
    burst: float,
) -> list[DriftByColumn]:
    """`kept_categories` has the calibration rows' cells, as one channel may always have differed from the rest."""
    shared_by = _SLICES_TO_WHOLE * sum(len(slices) for _, slices in counted)
    whole = reference_among(None)

    def tested(name: str, counts: Counts, cells: Sequence[str]) -> SliceDrift:
        is_own = np.array([(cell or MISSING) == name for cell in cells], bool)
        like_for_like = bool(is_own.sum() >= _LEAST_OWN_ROWS)
        reference = reference_among(is_own) if like_for_like else whole
        signals = reference.signals(calibration, counts.histograms, seed, burst, shared_by)
        return SliceDrift(
            rows=counts.histograms.rows,
            answered=counts.outcomes[ANSWERED] / counts.histograms.rows,
            shifted=any(signal.shifted for signal in signals.values()),
            like_for_like=like_for_like,
            reference_rows=reference.histograms.rows,
            signals=signals,
        )

    found = []
    for column, by_name in counted:
        cells = () if column.period else kept_categories.get(column.column, ())
        slices = {name: tested(name, counts, cells) for name, counts in by_name.items() if counts.histograms.rows}
        worst_first = sorted(slices.items(), key=lambda item: (not item[1].shifted, item[1].answered, item[0]))
        found.append(DriftByColumn(column.column, column.period, dict(worst_first)))
    return found
