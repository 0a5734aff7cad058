"""Attention within each text of a packed row."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cue_jax.models.layers.parts import PRECISION, Attention, Context, Outputs

# Longer rows are taken a block of queries at a time: all the weights of 8,192 tokens would fill 3 GB.
_LONG_ROW = 512
_BLOCK = 256

# Takes the part of an array that lies along the given axis of tokens.
_Cut = Callable[[Array, int], Array]


def is_long(length: int) -> bool:
    """An export has one graph for every length, and takes a row whole."""
    return not jax.export.is_symbolic_dim(length) and length > _LONG_ROW


def by_head(projected: Array, heads: int) -> Array:
    return projected.reshape(*projected.shape[:-1], heads, -1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def float32_scores(pattern: str, left: Array, right: Array) -> Array:
    """An einsum that is not rounded to its inputs' dtype, as the softmax would magnify that rounding."""
    return jnp.einsum(pattern, left, right, precision=PRECISION, preferred_element_type=jnp.float32)


@float32_scores.defjvp
def _scores_jvp(pattern: str, inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """JAX's own rule would multiply by a float32 cotangent, which an accelerator does several times slower."""
    _, change = jax.jvp(functools.partial(jnp.einsum, pattern, precision=PRECISION), inputs, tangents)
    return float32_scores(pattern, *inputs), change.astype(jnp.float32)


def attend(
    queries: Float[Array, "rows queries heads depth"],
    keys: Float[Array, "rows length heads depth"],
    values: Float[Array, "rows length heads depth"],
    context: Context,
    *,
    rate: float | None,
    scale: float,
    bias: Float[Array, "#rows heads queries length"] | None = None,
    reach: int | None = None,
) -> tuple[Outputs, Attention | None]:
    """The heads' outputs side by side, and each text's attention if the context watches it.

    `rate` is that of dropout on the weights. With `reach`, a token sees only that many others on each side.
    """
    tokens, watch = context.tokens, context.watch
    queries, keys, values = (each.swapaxes(1, 2) for each in (queries, keys, values))
    count, length = queries.shape[2], keys.shape[2]

    def among(asking: _Cut, seen: _Cut, context: Context) -> tuple[Array, Attention | None]:
        def gaps(numbers: Array) -> Array:
            return asking(context.askers(numbers), 1)[:, None, :, None] - seen(numbers, 1)[:, None, None, :]

        scores = scale * float32_scores("rhqd,rhkd->rhqk", asking(queries, 2), seen(keys, 2))
        visible = gaps(tokens.slots) == 0
        visible = visible if reach is None else visible & (jnp.abs(gaps(tokens.positions)) <= reach)
        weights, paid = _attention_softmax(jnp.where(visible, scores if bias is None else scores + bias, -1e30)), None
        if watch is not None:
            readers, sizes = asking(watch.readers, 2), jnp.maximum(watch.readers.sum(-1, keepdims=True), 1)
            paid = jnp.einsum("rsq,rhqk->rshk", readers / sizes, weights, precision=PRECISION)
            weights += jnp.where(visible, jnp.einsum("rsq,rshk->rhqk", readers, watch.shift, precision=PRECISION), 0)
        weights = context.dropout(weights, rate, 0).astype(values.dtype)
        return jnp.matmul(weights, seen(values, 2), precision=PRECISION).swapaxes(1, 2), paid

    # A bias already holds a number for every pair, so blocks would save little.
    if not is_long(count) or bias is not None:
        attended, paid = among(_whole, _whole, context)
        return attended.reshape(*attended.shape[:2], -1), paid

    @jax.checkpoint
    def block(start: Array) -> tuple[Array, Attention | None]:
        def asking(array: Array, axis: int) -> Array:
            padding = [(0, -count % _BLOCK * (own == axis)) for own in range(array.ndim)]
            return jax.lax.dynamic_slice_in_dim(jnp.pad(array, padding), start, _BLOCK, axis)

        def seen(array: Array, axis: int) -> Array:
            if reach is None or watch is not None:
                return array
            # A text's tokens lie end to end, so those within reach are near in the row too.
            size = min(_BLOCK + 2 * reach, length)
            return jax.lax.dynamic_slice_in_dim(array, jnp.clip(start - reach, 0, length - size), size, axis)

        key = None if context.key is None else jax.random.fold_in(context.key, start)
        return among(asking, seen, dataclasses.replace(context, key=key))

    attended, paid = jax.lax.map(block, jnp.arange(0, count, _BLOCK))
    attended = attended.swapaxes(0, 1).reshape(len(queries), len(attended) * _BLOCK, -1)
    return attended[:, :count], None if paid is None else paid.sum(0)


@jax.jit
def _attention_softmax(scores: Array) -> Array:
    """Jitted so that it keeps its name in a trace, where the ONNX export looks for it."""
    return jax.nn.softmax(scores)


def _whole(array: Array, _: int) -> Array:
    return array
