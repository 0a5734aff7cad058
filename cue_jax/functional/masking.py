"""Which rows count: reductions that ignore masked entries, even NaN ones, and the checked rows of a metric."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def floats(values: ArrayLike) -> Array:
    """`values` in at least float32: bfloat16 is too coarse for sums and logarithms."""
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def fill(values: ArrayLike, where: ArrayLike | None, value: float = 0) -> Array:
    """Replace masked entries before any arithmetic sees them. `where` spans the leading axes."""
    array = jnp.asarray(values)
    if where is None:
        return array
    mask = jnp.asarray(where, bool)
    mask = mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))
    return jnp.where(mask, array, value)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or 0 where the denominator is 0."""
    defined = jnp.asarray(denominator) != 0
    return jnp.where(defined, numerator / jnp.where(defined, denominator, 1), 0)


def masked_mean(values: Array, where: ArrayLike | None) -> Array:
    """The mean over unmasked rows, or 0 when there is none."""
    return ratio(fill(values, where).sum(), fill(jnp.ones_like(values), where).sum())


def norm(values: Array, axis: int | None = -1) -> Array:
    """The Euclidean norm, with gradient 0 at 0 where `jnp.linalg.norm` has NaN."""
    squares = jnp.square(values).sum(axis)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def unit(vectors: Array) -> Array:
    """The vectors at length 1. One of length 0 stays as it is."""
    return vectors * ratio(1, norm(vectors))[..., None]


def log(probabilities: Array) -> Array:
    """The logarithm, floored at that of the smallest normal number."""
    return jnp.log(jnp.maximum(probabilities, jnp.finfo(probabilities.dtype).tiny))


class WeightedRows(NamedTuple):
    """Labelled predictions, in which a masked row is all zeros and has weight 0."""

    probabilities: Array
    # Class numbers, of shape (rows,), or distributions, of shape (rows, classes).
    labels: Array
    weights: Array

    @property
    def confidence(self) -> Array:
        return self.probabilities.max(-1)

    @property
    def correct(self) -> Array:
        """1 or 0 or, where labels are distributions, the share of the predicted class."""
        predicted = self.probabilities.argmax(-1)
        if self.labels.ndim == 2:
            return jnp.take_along_axis(self.labels, predicted[:, None], -1)[:, 0]
        return (predicted == self.labels).astype(self.weights.dtype)

    @property
    def targets(self) -> Array:
        """Each row's label as a distribution."""
        if self.labels.ndim == 2:
            return self.labels
        return jax.nn.one_hot(self.labels, self.probabilities.shape[-1], dtype=self.weights.dtype)

    def at_label(self, values: Array) -> Array:
        """Each row's value for its true class or, where labels are distributions, the expected one."""
        if self.labels.ndim == 2:
            # A logit of −∞ would give 0·∞.
            return (self.labels * jnp.where(self.labels > 0, values, 0)).sum(-1)
        return jnp.take_along_axis(values, self.labels[:, None], -1)[:, 0]

    def total(self, values: Array) -> Array:
        """The weighted sum over rows, in full precision on accelerators too."""
        return jnp.matmul(self.weights, values, precision="highest")

    def mean(self, values: Array) -> Array:
        return ratio(self.total(values), self.weights.sum())


def as_rows(
    probabilities: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None
) -> WeightedRows:
    probabilities, labels = floats(probabilities), jnp.asarray(labels)
    require_labels(labels, probabilities.shape)
    labels = fill(labels, where)
    weights = jnp.ones(len(labels)) if weights is None else jnp.asarray(weights)
    if labels.ndim == 2:
        # A value cannot be refused under `jit`, so a negative share shows as NaN.
        votes = jnp.where(labels < 0, jnp.nan, labels).astype(probabilities.dtype)
        totals = votes.sum(-1)
        labels = ratio(votes, totals[:, None])
        weights = jnp.where(totals == 0, 0, weights)
    return WeightedRows(
        probabilities=fill(probabilities, where),
        labels=labels,
        weights=fill(weights.astype(probabilities.dtype), where),
    )


def are_distributions(labels: ArrayLike) -> bool:
    return jnp.ndim(labels) == 2 and jnp.issubdtype(jnp.result_type(labels), jnp.floating)


def require_labels(labels: Array, shape: tuple[int, ...]) -> None:
    """Refuse labels that are neither class numbers nor distributions for scores of this shape, or could be both."""
    if len(shape) != 2 or labels.shape not in (shape[:1], shape) or labels.shape[1:] == (1,):
        raise ValueError(
            f"Expected shapes (rows, classes) and (rows,), or (rows, classes) for both, got {shape} and {labels.shape}."
        )
    if labels.ndim == 1 and jnp.issubdtype(labels.dtype, jnp.floating):
        raise ValueError(
            "Floats of shape (rows,) could be class numbers or one class's shares. Pass class numbers as integers, "
            "and distributions in the shape (rows, classes)."
        )
    if labels.ndim == 2 and not are_distributions(labels):
        raise ValueError(
            "Whole numbers of shape (rows, classes) could be votes or several labels a row. Pass votes as floats."
        )
