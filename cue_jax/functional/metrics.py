"""Accuracy and proper scores.

In every metric, rows where `where` is false are ignored, `weights` says how many times each row
counts, and no rows at all give 0.

A label may be a distribution over the classes, in floats, such as annotators' shares of votes. Each is divided by its
sum. A metric then has the value that it would have if the row stood once for each class, with that share as its weight.
A row with no votes is ignored, and a share that is negative or NaN makes the metric NaN.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import as_rows, fill, floats, log, ratio


def accuracy(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """The share of rows whose most probable class is the true one.

    The mean of [argmax p = y]. Where a label is a distribution, a row is right by the share of its predicted class.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])
        >>> float(cue_jax.accuracy(probabilities, labels))
        0.5
    """
    rows = as_rows(probabilities, labels, where, weights)
    return rows.mean(rows.correct)


def macro_f1(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How well the classes are predicted, with a rare class counting as much as a common one.

    The mean over classes of F1 = 2·TP / (2·TP + FP + FN), from the true positives, false positives and false
    negatives. A class that is neither a label nor a prediction has no F1 and is left out, as in scikit-learn.

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 1; higher is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> probabilities, labels = jnp.array([[0.9, 0.1], [0.6, 0.4]]), jnp.array([0, 1])
        >>> round(float(cue_jax.macro_f1(probabilities, labels)), 4)  # (2/3 + 0) / 2
        0.3333
    """
    rows = as_rows(probabilities, labels, where, weights)
    predicted = jax.nn.one_hot(rows.probabilities.argmax(-1), rows.probabilities.shape[-1])
    mentions = rows.total(predicted + rows.targets)
    true_positives = rows.total(predicted * rows.targets)
    f1_by_class = ratio(2 * true_positives, mentions)
    return ratio(f1_by_class.sum(), (mentions != 0).sum())


def negative_log_likelihood(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How surprised the model is by the true classes: the negative log-likelihood (NLL), or cross-entropy.

    The mean of −log softmax(logits)[y]. It takes logits because a probability that rounds to 0 has lost its
    logarithm.

    Args:
        logits: Shape (rows, classes). Log-probabilities are logits too.
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar in nats, at least 0; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> round(float(cue_jax.negative_log_likelihood(jnp.zeros((1, 2)), jnp.array([0]))), 4)  # −log 0.5
        0.6931
    """
    rows = as_rows(logits, labels, where, weights)
    return rows.mean(-rows.at_label(jax.nn.log_softmax(rows.probabilities)))


def brier_score(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Array:
    """How far the probabilities are from the true classes, as a squared error.

    The mean of Σₖ (pₖ − [y = k])².

    Args:
        probabilities: Shape (rows, classes).
        labels: Each row's true class y as an index, of shape (rows,), or its distribution, of shape (rows, classes).
        where: Shape (rows,). Rows where it is false are ignored.
        weights: Shape (rows,). How many times each row counts.

    Returns:
        A scalar from 0 to 2; lower is better.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> float(cue_jax.brier_score(jnp.array([[0.75, 0.25]]), jnp.array([0])))  # 0.25² + 0.25²
        0.125
    """
    rows = as_rows(probabilities, labels, where, weights)
    # The second term is the variance among a distribution's votes, and is 0 for a class number.
    return rows.mean((jnp.square(rows.probabilities - rows.targets) + rows.targets * (1 - rows.targets)).sum(-1))


def entropy(probabilities: ArrayLike, *, normalize: bool = False, where: ArrayLike | None = None) -> Array:
    """How uncertain each prediction is: 0 when it is certain, and highest when it is uniform.

    Each row's −Σₖ pₖ log pₖ.

    Args:
        probabilities: Shape (..., classes).
        normalize: Use the number of classes as the logarithm's base, so that a uniform row scores 1.
        where: Shape (...). Rows where it is false get 0.

    Returns:
        Shape (...). In nats, or from 0 to 1 with `normalize`.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> float(cue_jax.entropy(jnp.array([0.5, 0.5]), normalize=True))
        1.0
    """
    probabilities = fill(floats(probabilities), where)
    nats = (probabilities * -log(probabilities)).sum(-1)
    return nats / jnp.where(normalize, math.log(max(probabilities.shape[-1], 2)), 1)
