"""How well confidence ranks errors last. `where` and `weights` act as in `metrics`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import ratio
from cue_jax.functional.rows import WeightedRows, as_rows


def area_under_risk_coverage(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How often a model errs when it may skip its least confident rows, averaged over how many it skips.

    The area under the risk–coverage curve (AURC): the mean over rows i of the error rate among the rows at least
    as confident as i.

    Args:
        probabilities: Shape (rows, classes).
        labels: Shape (rows,). Each row's true class y, as an index.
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
    right, wrong, _, last = _ranked(as_rows(probabilities, labels, where, weights))
    mass = right + wrong
    risk = ratio(jnp.cumsum(wrong), jnp.cumsum(mass))[last]
    return ratio((mass * risk).sum(), mass.sum())


def error_detection_auroc(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How well confidence tells right predictions from wrong ones.

    The area under the ROC curve (AUROC): the chance that a right row is more confident than a wrong one, a tie
    counting half.

    Args:
        probabilities: Shape (rows, classes).
        labels: Shape (rows,). Each row's true class y, as an index.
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
    right, wrong, first, last = _ranked(as_rows(probabilities, labels, where, weights))
    so_far = jnp.cumsum(right)
    ahead = ((so_far - right)[first] + so_far[last]) / 2
    pairs = right.sum() * wrong.sum()
    return jnp.where(pairs > 0, ratio((wrong * ahead).sum(), pairs), 0.5)


def _ranked(rows: WeightedRows) -> tuple[Array, Array, Array, Array]:
    """Right and wrong weights by falling confidence, and the first and last index of each row's tie."""
    order = jnp.argsort(-rows.confidence)
    doubt = -rows.confidence[order]
    right = (rows.weights * rows.correct)[order]
    first, last = jnp.searchsorted(doubt, doubt), jnp.searchsorted(doubt, doubt, side="right") - 1
    return right, rows.weights[order] - right, first, last
