"""The layer probe: ridge regressions on a frozen model's inner vectors, added to its logits.

The regressions are combined by stacking (Wolpert, 1992), on their leave-one-out scores.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.experts import Expert, apply_expert, fit_expert
from cue_jax.functional.masking import fill, floats

# The standard deviations of the priors on an expert's weight, and on the logits' weight and each class's bias.
_EXPERT_PRIOR = 10.0
_PRIOR = 1.0

_MOST_NEWTON_STEPS = 50
_SHORTEST_STEP = 1e-6
# A step that gains less than this share of the loss is near float32's noise.
_LEAST_GAIN = 1e-6

_einsum = functools.partial(jnp.einsum, precision="highest")


def fit_probe(
    logits: ArrayLike, features: Mapping[str, ArrayLike], labels: ArrayLike, *, where: ArrayLike | None = None
) -> dict[str, Array]:
    """Fit the layer probe, which corrects a frozen classifier's logits from its inner vectors and labelled rows.

    Each feature gets an *expert*: a ridge regression from the standardised vector to the one-hot label. The new
    logits are w₀·logits + Σ wₑ·expertₑ + b, with w ≥ 0, by least NLL on the experts' exact leave-one-out scores.
    Where the features add nothing, that comes to temperature scaling.

    Args:
        logits: Shape (rows, classes), from rows that the classifier was not trained on.
        features: Any vectors from the same forward pass, by name, each of shape (rows, width). In multiple choice
            they are (rows, choices, width), and all choices share one regression.
        labels: Shape (rows,): class numbers.
        where: Shape (rows,). Rows where it is false are ignored. Mask the repeats of a row, as its twin would give
            its label away in the leave-one-out scores.

    Returns:
        The weights for `apply_probe`: a flat dictionary that holds no row. They have no gradient.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> labels = jnp.arange(40) % 2
        >>> logits, features = jnp.zeros((40, 2)), {"hidden": jnp.eye(2)[labels]}  # Only the features know.
        >>> weights = cue_jax.fit_probe(logits, features, labels)
        >>> cue_jax.apply_probe(weights, logits, features).argmax(-1)[:4].tolist()
        [0, 1, 0, 1]
    """
    logits, labels = floats(logits), jnp.asarray(labels)
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(f"Expected shapes (rows, classes) and (rows,), got {logits.shape} and {labels.shape}.")
    where = jnp.ones(len(labels), bool) if where is None else jnp.asarray(where, bool)
    targets = jax.nn.one_hot(labels, logits.shape[1], dtype=bool)
    # One call for each feature, so that outside `jit` only one is on the device at a time.
    experts = {name: fit_expert(logits, values, targets, where) for name, values in features.items()}
    is_multiple_choice = any(jnp.shape(values)[1:-1] not in ((), (1,)) for values in features.values())
    return stack_experts(logits, experts, labels, where, has_bias=not is_multiple_choice)


def apply_probe(weights: Mapping[str, ArrayLike], logits: ArrayLike, features: Mapping[str, ArrayLike]) -> Array:
    """Correct a classifier's logits with a fitted layer probe. It can change which class is likeliest.

    Args:
        weights: What `fit_probe` returned.
        logits: Shape (rows, classes).
        features: The vectors that the probe was fitted on, by the same names, for these rows.

    Returns:
        Calibrated logits of shape (rows, classes). Each row is treated on its own.

    Example:
        >>> import cue_jax, jax.numpy as jnp
        >>> weights = {"logit_weight": 0.5, "bias": jnp.array([0.0, 1.0])}  # A probe with no expert.
        >>> cue_jax.apply_probe(weights, jnp.array([[4.0, 0.0]]), {}).tolist()
        [[2.0, 1.0]]
    """
    logits = floats(logits)
    result = weights["logit_weight"] * logits + jnp.asarray(weights["bias"])[None]
    names = [key.removesuffix(".kernel") for key in weights if key.endswith(".kernel")]
    for name in names:
        parts = [key for key in weights if key.rpartition(".")[0] == name]
        expert = {key.rpartition(".")[2]: jnp.asarray(weights[key]) for key in parts}
        result += apply_expert(expert, logits, features[name])
    return result


@functools.partial(jax.jit, static_argnames="has_bias")
def stack_experts(
    logits: Array, experts: Mapping[str, Expert], labels: Array, where: Array, *, has_bias: bool
) -> dict[str, Array]:
    """The probe's weights, with each expert's weight folded into it. No bias is one 0, which suits any choices."""
    left_out_scores = [scores for _, scores in experts.values()]
    scores = jnp.stack([jax.lax.stop_gradient(logits), *left_out_scores])
    biases = logits.shape[1] if has_bias else 0
    prior_means = jnp.array([1.0] + [0.0] * (len(experts) + biases), scores.dtype)
    prior_deviations = jnp.array([_PRIOR] + [_EXPERT_PRIOR] * len(experts) + [_PRIOR] * biases, scores.dtype)
    mixture = _fit_mixture(scores, labels, where, prior_means, prior_deviations)

    weights = {"logit_weight": mixture[0]}
    weights["bias"] = mixture[len(scores) :] if has_bias else jnp.zeros(1, scores.dtype)
    for term, (name, (expert, _)) in enumerate(experts.items(), 1):
        weights |= {f"{name}.{part}": values for part, values in expert.items()}
        weights[f"{name}.kernel"] = mixture[term] * expert["kernel"]
        weights[f"{name}.intercept"] = mixture[term] * expert["intercept"]
    return weights


class _NewtonState(NamedTuple):
    steps: Array
    point: Array
    loss: Array
    is_improving: Array


class _LineSearchState(NamedTuple):
    next_length: Array
    point: Array
    loss: Array


def _fit_mixture(scores: Array, labels: Array, where: Array, means: Array, deviations: Array) -> Array:
    """The likeliest w ≥ 0 and b for the logits Σₜ wₜ·scoresₜ + b, as one vector, under Gaussian priors.

    `scores` has shape (terms, rows, classes). The priors' `means` and `deviations` have an entry for each term,
    and then one for each class if there is to be a bias. The loss is convex and has few parameters, so projected
    Newton steps (Bertsekas, 1982) solve it in about ten. Optax's solvers have no bounds, and a weight has to reach 0.
    """
    terms = len(scores)
    size = len(means)
    scores = jnp.where(where[None, :, None], scores, 0)
    gold = fill(jax.nn.one_hot(labels, scores.shape[-1], dtype=bool), where, False)
    lower_bounds = jnp.where(jnp.arange(size) < terms, 0, -jnp.inf)

    def log_probabilities(point: Array) -> Array:
        bias = point[None, terms:] if size > terms else 0
        # Term by term: on a CPU, XLA takes a hundred times as long to sum over the first axis.
        return jax.nn.log_softmax(sum(point[term] * scores[term] for term in range(terms)) + bias)

    def loss(point: Array) -> Array:
        penalty = jnp.square((point - means) / deviations).sum() / 2
        return penalty - jnp.where(gold, log_probabilities(point), 0).sum()

    def newton_direction(point: Array) -> Array:
        probabilities = fill(jnp.exp(log_probabilities(point)), where)
        centred = scores - (probabilities[None] * scores).sum(-1, keepdims=True)
        weighted = probabilities[None] * centred
        errors = probabilities - gold
        gradient = jnp.concatenate([(errors[None] * centred).sum((1, 2)), errors.sum(0)])[:size]
        gradient += (point - means) / deviations**2

        term_block = _einsum("trk,urk->tu", weighted, centred)
        cross_block = weighted.sum(1)
        bias_block = jnp.diag(probabilities.sum(0)) - _einsum("rj,rk->jk", probabilities, probabilities)
        hessian = jnp.block([[term_block, cross_block], [cross_block.T, bias_block]])[:size, :size]

        # A weight at 0 that is pushed downwards stays out of the step.
        free = (point > lower_bounds) | (gradient < 0)
        hessian = jnp.where(free[:, None] & free[None], hessian, 0) + jnp.diag(deviations**-2)
        return -jax.scipy.linalg.solve(hessian, jnp.where(free, gradient, 0), assume_a="pos")

    def newton_step(state: _NewtonState) -> _NewtonState:
        direction = newton_direction(state.point)

        def needs_shorter_step(trial: _LineSearchState) -> Array:
            # Not `>`, which would accept a loss of NaN.
            return ~(trial.loss <= state.loss) & (trial.next_length > _SHORTEST_STEP)

        def try_step(trial: _LineSearchState) -> _LineSearchState:
            point = jnp.maximum(state.point + trial.next_length * direction, lower_bounds)
            return _LineSearchState(trial.next_length / 2, point, loss(point))

        untried = _LineSearchState(jnp.ones_like(state.loss), state.point, jnp.full_like(state.loss, jnp.inf))
        trial = jax.lax.while_loop(needs_shorter_step, try_step, untried)
        return _NewtonState(
            steps=state.steps + 1,
            point=jnp.where(trial.loss <= state.loss, trial.point, state.point),
            loss=trial.loss,
            is_improving=state.loss - trial.loss > _LEAST_GAIN * trial.loss,
        )

    def goes_on(state: _NewtonState) -> Array:
        return state.is_improving & (state.steps < _MOST_NEWTON_STEPS)

    # From 0 every row is in doubt, whatever the scale of the scores, so the Hessian is sound.
    origin = jnp.zeros_like(means)
    loss_at_origin = jnp.square(means / deviations).sum() / 2 + where.sum() * math.log(scores.shape[-1])
    start = _NewtonState(jnp.int32(0), origin, loss_at_origin, jnp.bool_(True))
    return jax.lax.while_loop(goes_on, newton_step, start).point
