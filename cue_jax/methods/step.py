"""The optimisation step that objectives and plug-ins share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cue_jax.functional.masking import ratio


class Loss(NamedTuple):
    """A batch's loss, the scalar terms to log beside it, and its logits."""

    value: Array
    terms: dict[str, Array]
    logits: Array


def make_train_step(
    loss: Callable[..., Loss], optimizer: optax.GradientTransformation, *, axis_name: str | None = None
) -> Callable[..., tuple[Any, optax.OptState, Loss]]:
    """A pure `step(weights, optimizer_state, batch, key, *frozen)` → (weights, optimizer_state, `Loss`).

    `loss` is an objective, whose weights are the classifier, or a plug-in, which takes the frozen
    head as well. Under `jax.jit` the step spans whatever devices its arguments are on. Under
    `jax.pmap`, pass the axis name: the loss is then that of the whole batch, and each device
    draws its own noise.
    """

    def step(
        weights: Any, optimizer_state: optax.OptState, batch: Any, key: Array | None, *frozen: Any
    ) -> tuple[Any, optax.OptState, Loss]:
        if axis_name is not None and key is not None:
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))

        def value(weights: Any) -> tuple[Array, Loss]:
            result = loss(weights, batch, key, *frozen, axis_name=axis_name)
            return result.value, result

        gradients, result = jax.grad(value, has_aux=True)(weights)
        if axis_name is not None:
            gradients = jax.lax.pmean(gradients, axis_name)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, weights)
        terms = {**result.terms, "gradient_norm": optax.tree.norm(gradients)}
        return optax.apply_updates(weights, updates), optimizer_state, result._replace(terms=terms)

    return step


def gathered(values: Any, axis_name: str | None) -> Any:
    """Every device's rows, end to end."""
    return values if axis_name is None else jax.lax.all_gather(values, axis_name, tiled=True)


def overall_mean(means: Any, where: Array, axis_name: str | None) -> Any:
    """Turn each device's means over its own rows into means over all rows."""
    if axis_name is None:
        return means
    count = jnp.sum(where, dtype=jnp.float32)
    share = ratio(count, jax.lax.psum(count, axis_name))
    return jax.lax.psum(jax.tree.map(lambda mean: mean * share, means), axis_name)
