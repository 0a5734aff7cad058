"""Works through many rows a block at a time, so that no intermediate array is as large as the input."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_BLOCK = 4096


def sum_over_blocks(function: Callable[..., Any], *arrays: Array) -> Any:
    """The total of `function(*blocks)`, which gives a tree of sums over a block's rows."""
    starts, last = _cut(arrays)

    def add(total: Any, start: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*_block(arrays, start))), None

    return jax.lax.scan(add, function(*last), starts)[0] if len(starts) else function(*last)


def map_over_blocks(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*blocks)`, which gives an entry for each row, joined."""
    starts, last = _cut(arrays)
    if not len(starts):
        return function(*last)
    others = jax.lax.map(lambda start: function(*_block(arrays, start)), starts)
    return jnp.concatenate([others.reshape(-1, *others.shape[2:]), function(*last)])


def _cut(arrays: tuple[Array, ...]) -> tuple[Array, list[Array]]:
    """Where each block but the last starts, and the last, which may be shorter."""
    end = max(len(arrays[0]) - 1, 0) // _BLOCK * _BLOCK
    return jnp.arange(0, end, _BLOCK), [values[end:] for values in arrays]


def _block(arrays: tuple[Array, ...], start: Array) -> list[Array]:
    return [jax.lax.dynamic_slice_in_dim(values, start, _BLOCK) for values in arrays]
