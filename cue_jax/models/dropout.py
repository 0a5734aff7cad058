"""Dropout with an explicit key. Stored `nnx.Rngs` would repeat one mask under `jax.jit`.

A mask is a hash of the key and of each value's index. `jax.random` would give each of a model's
dozens of masks a loop and a buffer of its own on a CPU, which doubles the time to compile a step;
the hash fuses into the operation that uses it. It is the same on every backend, and a row's mask
does not depend on how many rows follow it, so padding a batch for more devices changes nothing.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

Key = PRNGKeyArray | None


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips each output bit about half the time."""
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def dropout(values: Array, rate: float | None, key: Key, site: int) -> Array:
    """Zero a share `rate` of the values and rescale the rest. Without a key, do nothing.

    Masks that share a key are independent if each has its own `site`.
    """
    if key is None or not rate:
        return values
    words = jax.random.key_data(key)
    # `jax.random.key(seed)` is the seed as it stands, and nearby seeds would only reorder each other's masks.
    scramble = jnp.where(words[0] == 0, _mix(words[-1]), words[-1])
    offset = words[0] + jnp.uint32(site * 0x9E3779B9 % 2**32)
    index = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    draws = _mix(_mix(index ^ scramble) + offset)
    return jnp.where(draws >= jnp.uint32(rate * (2**32 - 1)), values / (1 - rate), 0)
