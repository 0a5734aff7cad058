"""Metrics of selective classification: how well confidence ranks errors last.

`where` and `weights` act as in `metrics`. The AURC is from Geifman et al., 2019: https://arxiv.org/abs/1805.08206
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import WeightedRows, as_rows, ratio


def area_under_risk_coverage(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How often a model errs when it may skip its least confident rows, averaged over how many it skips.

    The area under the risk–coverage curve (AURC): the mean over rows i of the selective risk, or error rate, among
    the rows at least as confident as i.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])
        >>> float(cue_jax.area_under_risk_coverage(probabilities, labels))  # (0/1 + 1/2) / 2
        0.25
    """
    ranking = _rank(as_rows(probabilities, labels, where, weights))
    mass = ranking.right + ranking.wrong
    risk = ratio(jnp.cumsum(ranking.wrong), jnp.cumsum(mass))[ranking.last_tied]
    return ratio((mass * risk).sum(), mass.sum())


def error_detection_auroc(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How well confidence tells right predictions from wrong ones.

    The area under the ROC curve (AUROC): the chance that a right row is more confident than a wrong one, a tie
    counting half.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; higher is better. It is 0.5 without a row of each kind.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities = jnp.array([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]])
        >>> float(cue_jax.error_detection_auroc(probabilities, jnp.array([0, 1, 0, 1])))  # 3 of 4 pairs
        0.75
    """
    right, wrong, first_tied, last_tied = _rank(as_rows(probabilities, labels, where, weights))
    right_so_far = jnp.cumsum(right)
    right_ahead = ((right_so_far - right)[first_tied] + right_so_far[last_tied]) / 2
    pairs = right.sum() * wrong.sum()
    return jnp.where(pairs != 0, ratio((wrong * right_ahead).sum(), pairs), 0.5)


class _Ranking(NamedTuple):
    """The rows in order of falling confidence."""

    # A row's weight is in one of these two, and the other has 0.
    right: Array
    wrong: Array
    # The first and the last index of the rows that are as confident as this one.
    first_tied: Array
    last_tied: Array


def _rank(rows: WeightedRows) -> _Ranking:
    order = jnp.argsort(-rows.confidence)
    ascending = -rows.confidence[order]
    right = (rows.weights * rows.correct)[order]
    first_tied = jnp.searchsorted(ascending, ascending)
    last_tied = jnp.searchsorted(ascending, ascending, side="right") - 1
    wrong = rows.weights[order] - right
    return _Ranking(right, wrong, first_tied, last_tied)
