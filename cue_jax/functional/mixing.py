"""The weighted sum of several sets of scores that has the least NLL."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cue_jax.functional.masking import fill

_MOST_STEPS, _SHORTEST_STEP = 50, 1e-6
# A step that gains less than this share of the loss is near float32's noise.
_LEAST_GAIN = 1e-6

_einsum = functools.partial(jnp.einsum, precision="highest")


def fit_mixture(scores: Array, labels: Array, where: Array, means: Array, deviations: Array) -> Array:
    """The likeliest w ≥ 0 and b for the logits Σₜ wₜ·scoresₜ + b, as one vector, under Gaussian priors.

    `scores` has shape (terms, rows, classes). The priors' `means` and `deviations` have an entry for each term,
    and then one for each class if there is to be a bias. The loss is convex and has few parameters, so Newton's
    method solves it in about ten steps. Optax's solvers have no bounds, and a weight has to reach 0.
    """
    terms, size = len(scores), len(means)
    scores = jnp.where(where[None, :, None], scores, 0)
    gold = fill(jax.nn.one_hot(labels, scores.shape[-1], dtype=bool), where, False)
    lowest = jnp.where(jnp.arange(size) < terms, 0, -jnp.inf)

    def log_probabilities(point: Array) -> Array:
        bias = point[None, terms:] if size > terms else 0
        # Term by term: on a CPU, XLA takes a hundred times as long to sum over the first axis.
        return jax.nn.log_softmax(sum(point[term] * scores[term] for term in range(terms)) + bias)

    def loss(point: Array) -> Array:
        return jnp.square((point - means) / deviations).sum() / 2 - jnp.where(gold, log_probabilities(point), 0).sum()

    def newton_direction(point: Array) -> Array:
        chances = fill(jnp.exp(log_probabilities(point)), where)
        centred = scores - (chances[None] * scores).sum(-1, keepdims=True)
        weighted, errors = chances[None] * centred, chances - gold
        slope = jnp.concatenate([(errors[None] * centred).sum((1, 2)), errors.sum(0)])[:size]
        slope += (point - means) / deviations**2
        of_terms, across = _einsum("trk,urk->tu", weighted, centred), weighted.sum(1)
        of_bias = jnp.diag(chances.sum(0)) - _einsum("rj,rk->jk", chances, chances)
        curvature = jnp.block([[of_terms, across], [across.T, of_bias]])[:size, :size]
        # A weight at 0 that is pushed downwards stays out of the step.
        free = (point > lowest) | (slope < 0)
        curvature = jnp.where(free[:, None] & free[None], curvature, 0) + jnp.diag(deviations**-2)
        return -jax.scipy.linalg.solve(curvature, jnp.where(free, slope, 0), assume_a="pos")

    def step(carry: Any) -> Any:
        count, point, value, _ = carry
        direction = newton_direction(point)

        def halve(trial: Any) -> Any:
            moved = jnp.maximum(point + trial[0] * direction, lowest)
            return trial[0] / 2, moved, loss(moved)

        first = (jnp.ones_like(value), point, jnp.full_like(value, jnp.inf))
        _, moved, new = jax.lax.while_loop(lambda own: ~(own[2] <= value) & (own[0] > _SHORTEST_STEP), halve, first)
        return count + 1, jnp.where(new <= value, moved, point), new, value - new > _LEAST_GAIN * new

    # From 0 every row is in doubt, whatever the scale of the scores, so the curvature is sound.
    start = jnp.zeros_like(means)
    at_start = jnp.square(means / deviations).sum() / 2 + where.sum() * math.log(scores.shape[-1])
    first = (jnp.int32(0), start, at_start, jnp.bool_(True))
    return jax.lax.while_loop(lambda carry: carry[3] & (carry[0] < _MOST_STEPS), step, first)[1]
