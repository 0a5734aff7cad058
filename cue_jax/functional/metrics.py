"""Accuracy and proper scores.

In every metric, rows where `where` is false are ignored, `weights` says how many times each row
counts, and no rows at all give 0.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import fill, floats, log, ratio
from cue_jax.functional.rows import as_rows


def accuracy(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The mean of [argmax p = y]. Shapes: (rows, classes), (rows,) → ().

    >>> float(accuracy(jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])))
    0.5
    """
    rows = as_rows(probabilities, labels, where, weights)
    return rows.mean(rows.correct)


def macro_f1(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The mean over classes of 2·TP / (2·TP + FP + FN). Shapes: (rows, classes), (rows,) → ().

    A class that is neither a label nor a prediction has no F1 and is left out, as in scikit-learn.
    """
    rows = as_rows(probabilities, labels, where, weights)
    predicted = jax.nn.one_hot(rows.probabilities.argmax(-1), rows.probabilities.shape[-1])
    mentions = rows.total(predicted + rows.one_hot)
    return ratio(ratio(2 * rows.total(predicted * rows.one_hot), mentions).sum(), (mentions > 0).sum())


def negative_log_likelihood(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The mean of −log softmax(logits)[y], in nats. Shapes: (rows, classes), (rows,) → ().

    It takes logits because a probability that rounds to 0 has lost its logarithm;
    log-probabilities are logits too.
    """
    rows = as_rows(logits, labels, where, weights)
    gold = jnp.take_along_axis(jax.nn.log_softmax(rows.probabilities), rows.labels[:, None], -1)
    return rows.mean(-gold[:, 0])


def brier_score(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The mean of Σₖ (pₖ − [y = k])², from 0 to 2. Shapes: (rows, classes), (rows,) → ()."""
    rows = as_rows(probabilities, labels, where, weights)
    return rows.mean(jnp.square(rows.probabilities - rows.one_hot).sum(-1))


def entropy(probabilities: ArrayLike, *, normalize: bool = False, where: ArrayLike | None = None) -> Array:
    """Each row's −Σₖ pₖ log pₖ, and 0 for a masked row. Shapes: (..., classes) → (...).

    In nats, or with `normalize` in base K, so that a uniform row scores 1.

    >>> float(entropy(jnp.array([0.5, 0.5]), normalize=True))
    1.0
    """
    probabilities = fill(floats(probabilities), where)
    nats = (probabilities * -log(probabilities)).sum(-1)
    return nats / jnp.where(normalize, math.log(max(probabilities.shape[-1], 2)), 1)
