"""How far confidence is from accuracy. `where` and `weights` act as in `metrics`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import ratio
from cue_jax.functional.rows import WeightedRows, as_rows


class ReliabilityBins(NamedTuple):
    """Each field has one entry a bin. An empty bin has confidence and accuracy 0."""

    count: Array  # type: ignore[assignment]
    confidence: Array
    accuracy: Array


def reliability_bins(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> ReliabilityBins:
    """Count, mean confidence and accuracy of the rows whose max p lies in [b/B, (b+1)/B).

    A confidence of 1 is in the last bin. Shapes: (rows, classes), (rows,) → three of (bins,).
    """
    rows = as_rows(probabilities, labels, where, weights)
    return _equal_width_bins(rows, rows.confidence, rows.correct, bins)


def expected_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Σ_b (n_b / n)·|accuracy_b − confidence_b| over `reliability_bins`.

    Shapes: (rows, classes), (rows,) → ().

    >>> probabilities = jnp.array([[1.0, 0.0], [0.92, 0.08]])
    >>> round(float(expected_calibration_error(probabilities, jnp.array([1, 0]))), 4)
    0.46
    """
    return _mean_gap(reliability_bins(probabilities, labels, bins=bins, where=where, weights=weights))


def maximum_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """max_b |accuracy_b − confidence_b| over `reliability_bins`. Shapes: (rows, classes), (rows,) → ()."""
    table = reliability_bins(probabilities, labels, bins=bins, where=where, weights=weights)
    return jnp.abs(table.accuracy - table.confidence).max()


def classwise_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean over classes k of the ECE of pₖ against [y = k]. Shapes: (rows, classes), (rows,) → ()."""
    rows = as_rows(probabilities, labels, where, weights)
    return jax.lax.map(
        lambda column: _mean_gap(_equal_width_bins(rows, column[0], column[1], bins)),
        (rows.probabilities.T, rows.one_hot.T),
    ).mean()


def equal_mass_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """ECE over bins that hold equally many rows: a row with r of n rows below it is in bin ⌊B·r/n⌋.

    Rows of equal confidence share a bin. Shapes: (rows, classes), (rows,) → ().
    """
    rows = as_rows(probabilities, labels, where, weights)
    order = jnp.argsort(rows.confidence)
    confidence, mass = rows.confidence[order], rows.weights[order]
    below = (jnp.cumsum(mass) - mass)[jnp.searchsorted(confidence, confidence)]
    index = (bins * below[:, None] >= jnp.arange(1, bins)[None] * mass.sum()).sum(-1)
    gaps = (mass * (rows.correct[order] - confidence))[:, None] * jax.nn.one_hot(index, bins)
    return ratio(jnp.abs(gaps.sum(0)).sum(), mass.sum())


def _equal_width_bins(rows: WeightedRows, confidence: Array, correct: Array, bins: int) -> ReliabilityBins:
    # Edges rounded once from float64, so that a confidence written 0.7 opens the bin at 0.7.
    edges = jnp.array([index / bins for index in range(1, bins)], confidence.dtype)
    member = jax.nn.one_hot((confidence[:, None] >= edges[None]).sum(-1), bins, dtype=confidence.dtype)
    count = rows.total(member)
    return ReliabilityBins(
        count,
        ratio(rows.total(member * confidence[:, None]), count),
        ratio(rows.total(member * correct[:, None]), count),
    )


def _mean_gap(table: ReliabilityBins) -> Array:
    return ratio((table.count * jnp.abs(table.accuracy - table.confidence)).sum(), table.count.sum())
