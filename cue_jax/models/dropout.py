"""Dropout with an explicit key. Stored `nnx.Rngs` would repeat one mask under `jax.jit`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

Key = PRNGKeyArray | None


def subkey(key: Key, index: int) -> Key:
    return None if key is None else jax.random.fold_in(key, index)


def dropout(values: Array, rate: float, key: Key) -> Array:
    """Zero a share `rate` of the values and rescale the rest. Without a key, do nothing."""
    if key is None or rate == 0:
        return values
    # Random bits are the cost here, so each 32-bit word serves two values. A row's mask does not
    # depend on how many rows follow it, so padding a batch for more devices changes nothing.
    *leading, width = values.shape
    words = jax.random.bits(key, (*leading, (width + 1) // 2), jnp.uint32)
    draws = jnp.concatenate([words >> 16, words & 0xFFFF], -1)[..., :width]
    return jnp.where(draws >= round(rate * 2**16), values / (1 - rate), 0)
