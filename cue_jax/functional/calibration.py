"""Calibration errors: how far confidence is from accuracy. `where` and `weights` act as in `metrics`.

Naeini et al., 2015, and Guo et al., 2017: https://arxiv.org/abs/1706.04599
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import WeightedRows, as_rows, ratio


class ReliabilityBins(NamedTuple):
    """The table behind a reliability diagram, with one entry a bin in each field. An empty bin has 0 in all three."""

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
    """Accuracy at each level of confidence: the table behind a reliability diagram.

    Bin b holds the rows whose confidence, max p, lies in [b/B, (b+1)/B). A confidence of 1 is in the last bin.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        bins: B, the number of equal-width bins.
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A named tuple of each bin's `count`, mean `confidence` and `accuracy`, each of shape (bins,).
        An empty bin has 0 in all three.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])
        >>> table = cue_jax.reliability_bins(probabilities, labels, bins=4)
        >>> table.count.tolist(), table.accuracy.tolist()
        ([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.0, 1.0])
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
    """How far confidence is from accuracy on average: the expected calibration error (ECE).

    Σ_b (n_b / n)·|accuracy_b − confidence_b| over `reliability_bins`, where bin b holds n_b of the n rows.
    Where labels are distributions, a bin's accuracy is the mean share of its rows' predicted classes.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        bins: B, the number of equal-width bins.
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[1.0, 0.0], [0.92, 0.08]]), jnp.array([1, 0])
        >>> round(float(cue_jax.expected_calibration_error(probabilities, labels)), 4)  # One bin: |0.5 − 0.96|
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
    """How far confidence is from accuracy in the worst bin.

    max_b |accuracy_b − confidence_b| over `reliability_bins`.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        bins: B, the number of equal-width bins.
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])
        >>> round(float(cue_jax.maximum_calibration_error(probabilities, labels)), 4)  # max(|1 − 0.9|, |0 − 0.6|)
        0.6
    """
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
    """How far every class's probability, not only the highest, is from how often that class is true.

    The mean over classes k of the expected calibration error (ECE) of pₖ against [y = k].

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        bins: B, the number of equal-width bins.
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.6, 0.3, 0.1]]), jnp.array([0])
        >>> round(float(cue_jax.classwise_calibration_error(probabilities, labels)), 4)  # (0.4 + 0.3 + 0.1) / 3
        0.2667
    """
    rows = as_rows(probabilities, labels, where, weights)

    def error_of_class(columns: tuple[Array, Array]) -> Array:
        probability, is_label = columns
        return _mean_gap(_equal_width_bins(rows, probability, is_label, bins))

    return jax.lax.map(error_of_class, (rows.probabilities.T, rows.targets.T)).mean()


def equal_mass_calibration_error(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    bins: int = 10,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """How far confidence is from accuracy, for a model whose confidences crowd into a few equal-width bins.

    The expected calibration error (ECE) over bins that hold equally many rows: a row with r of n rows below it
    is in bin ⌊B·r/n⌋. Rows of equal confidence share a bin.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        bins: B, the number of bins.
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities = jnp.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]])
        >>> error = cue_jax.equal_mass_calibration_error(probabilities, jnp.array([0, 0, 0, 1]), bins=2)
        >>> round(float(error), 4)  # (|1 − 0.85| + |0.5 − 0.65|) / 2
        0.15
    """
    rows = as_rows(probabilities, labels, where, weights)
    order = jnp.argsort(rows.confidence)
    confidence = rows.confidence[order]
    mass = rows.weights[order]
    mass_below = (jnp.cumsum(mass) - mass)[jnp.searchsorted(confidence, confidence)]
    bin_index = (bins * mass_below[:, None] >= jnp.arange(1, bins)[None] * mass.sum()).sum(-1)
    gaps = (mass * (rows.correct[order] - confidence))[:, None] * jax.nn.one_hot(bin_index, bins)
    return ratio(jnp.abs(gaps.sum(0)).sum(), mass.sum())


def bin_edges(bins: int) -> list[float]:
    """The edges between equal-width bins, each of which opens the bin above it.

    They are rounded once from float64, so that a confidence written 0.7 opens the bin at 0.7.
    """
    return [index / bins for index in range(1, bins)]


def _equal_width_bins(rows: WeightedRows, confidence: Array, correct: Array, bins: int) -> ReliabilityBins:
    edges = jnp.array(bin_edges(bins), confidence.dtype)
    bin_index = (confidence[:, None] >= edges[None]).sum(-1)
    in_bin = jax.nn.one_hot(bin_index, bins, dtype=confidence.dtype)
    count = rows.total(in_bin)
    return ReliabilityBins(
        count=count,
        confidence=ratio(rows.total(in_bin * confidence[:, None]), count),
        accuracy=ratio(rows.total(in_bin * correct[:, None]), count),
    )


def _mean_gap(table: ReliabilityBins) -> Array:
    return ratio((table.count * jnp.abs(table.accuracy - table.confidence)).sum(), table.count.sum())
