"""How well confidence ranks errors last. `where` and `weights` act as in `metrics`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import ratio
from cue_jax.functional.rows import WeightedRows, as_rows


def area_under_risk_coverage(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """AURC: the mean over rows i of the error rate among the rows at least as confident as i.

    Shapes: (rows, classes), (rows,) → ().
    """
    right, wrong, _, last = _ranked(as_rows(probabilities, labels, where, weights))
    mass = right + wrong
    risk = ratio(jnp.cumsum(wrong), jnp.cumsum(mass))[last]
    return ratio((mass * risk).sum(), mass.sum())


def error_detection_auroc(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The chance that a right row is more confident than a wrong one, a tie counting half.

    It is 0.5 without a row of each kind. Shapes: (rows, classes), (rows,) → ().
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
