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
    labels: Array
    weights: Array

    @property
    def confidence(self) -> Array:
        return self.probabilities.max(-1)

    @property
    def correct(self) -> Array:
        return (self.probabilities.argmax(-1) == self.labels).astype(self.weights.dtype)

    @property
    def one_hot(self) -> Array:
        return jax.nn.one_hot(self.labels, self.probabilities.shape[-1], dtype=self.weights.dtype)

    def total(self, values: Array) -> Array:
        """The weighted sum over rows, in full precision on accelerators too."""
        return jnp.matmul(self.weights, values, precision="highest")

    def mean(self, values: Array) -> Array:
        return ratio(self.total(values), self.weights.sum())


def as_rows(
    probabilities: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None
) -> WeightedRows:
    probabilities, labels = floats(probabilities), jnp.asarray(labels)
    if probabilities.ndim != 2 or labels.shape != probabilities.shape[:1]:
        raise ValueError(f"Expected shapes (rows, classes) and (rows,), got {probabilities.shape} and {labels.shape}.")
    weights = jnp.ones(labels.shape) if weights is None else jnp.asarray(weights)
    return WeightedRows(
        probabilities=fill(probabilities, where),
        labels=fill(labels, where),
        weights=fill(weights.astype(probabilities.dtype), where),
    )
