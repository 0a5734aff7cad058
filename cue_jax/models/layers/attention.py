"""Attention within each text of a packed row."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cue_jax.models.layers.parts import WEIGHTS_MASK, Attention, Context, Outputs
from cue_jax.models.layers.products import PRECISION, product

# Longer rows are taken a block of queries at a time: all the weights of 8,192 tokens would fill 3 GB.
_LONG_ROW = 512
_BLOCK = 256
# The score of a key that a query may not see.
_HIDDEN = -1e30

# Takes the part of an array that lies along the given axis of tokens.
_Cut = Callable[[Array, int], Array]


def is_long(length: int) -> bool:
    """Whether a row is taken in blocks. An export has one graph for every length, and takes a row whole."""
    return not jax.export.is_symbolic_dim(length) and length > _LONG_ROW


def by_head(projected: Array, heads: int) -> Array:
    return projected.reshape(*projected.shape[:-1], heads, -1)


def attend(
    queries: Float[Array, "rows queries heads depth"],
    keys: Float[Array, "rows length heads depth"],
    values: Float[Array, "rows length heads depth"],
    context: Context,
    *,
    dtype: str,
    rate: float | None,
    scale: float,
    bias: Float[Array, "#rows heads queries length"] | None = None,
    reach: int | None = None,
) -> tuple[Outputs, Attention | None]:
    """The heads' outputs side by side, and each text's attention if the context watches it.

    `rate` is that of dropout on the weights. With `reach`, a token sees only that many others on each side.
    """
    tokens, watch = context.tokens, context.watch
    queries, keys, values = (part.swapaxes(1, 2) for part in (queries, keys, values))
    query_count, length = queries.shape[2], keys.shape[2]

    def attend_part(cut_queries: _Cut, cut_keys: _Cut, context: Context) -> tuple[Array, Attention | None]:
        def query_minus_key(by_token: Array) -> Array:
            of_queries = cut_queries(context.at_queries(by_token), 1)[:, None, :, None]
            return of_queries - cut_keys(by_token, 1)[:, None, None, :]

        scores = scale * product("rhqd,rhkd->rhqk", cut_queries(queries, 2), cut_keys(keys, 2), dtype)
        visible = query_minus_key(tokens.slots) == 0
        if reach is not None:
            visible = visible & (jnp.abs(query_minus_key(tokens.positions)) <= reach)
        if bias is not None:
            scores += bias
        weights = _attention_softmax(jnp.where(visible, scores, _HIDDEN))

        watched = None
        if watch is not None:
            readers = cut_queries(watch.readers, 2)
            reader_counts = jnp.maximum(watch.readers.sum(-1, keepdims=True), 1)
            watched = jnp.einsum("rsq,rhqk->rshk", readers / reader_counts, weights, precision=PRECISION)
            perturbation = jnp.einsum("rsq,rshk->rhqk", readers, watch.perturbation, precision=PRECISION)
            weights += jnp.where(visible, perturbation, 0)

        weights = context.dropout(weights, rate, WEIGHTS_MASK)
        attended = product("rhqk,rhkd->rhqd", weights, cut_keys(values, 2), dtype)
        return attended.swapaxes(1, 2), watched

    # A bias already holds a number for every pair, so blocks would save little.
    if not is_long(query_count) or bias is not None:
        attended, watched = attend_part(_whole, _whole, context)
        return attended.reshape(*attended.shape[:2], -1), watched

    @jax.checkpoint
    def attend_block(start: Array) -> tuple[Array, Attention | None]:
        def cut_queries(array: Array, axis: int) -> Array:
            padding = [(0, 0)] * array.ndim
            padding[axis] = (0, -query_count % _BLOCK)
            return jax.lax.dynamic_slice_in_dim(jnp.pad(array, padding), start, _BLOCK, axis)

        def cut_keys(array: Array, axis: int) -> Array:
            if reach is None or watch is not None:
                return array
            # A text's tokens lie end to end, so those within reach are near in the row too.
            size = min(_BLOCK + 2 * reach, length)
            first = jnp.clip(start - reach, 0, length - size)
            return jax.lax.dynamic_slice_in_dim(array, first, size, axis)

        key = None if context.key is None else jax.random.fold_in(context.key, start)
        return attend_part(cut_queries, cut_keys, dataclasses.replace(context, key=key))

    blocks, watched = jax.lax.map(attend_block, jnp.arange(0, query_count, _BLOCK))
    attended = blocks.swapaxes(0, 1).reshape(len(queries), len(blocks) * _BLOCK, -1)
    return attended[:, :query_count], None if watched is None else watched.sum(0)


# Jitted so that it keeps its name in a trace, where the ONNX export looks for it.
@jax.jit
def _attention_softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


def _whole(array: Array, _: int) -> Array:
    return array
