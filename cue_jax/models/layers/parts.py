"""The parts that every layer is built from (dense layers, norms and dropout), and what it is told on each call."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from cue_jax.models.architecture import Architecture
from cue_jax.models.inputs import Tokens
from cue_jax.models.layers.products import PRECISION, bfloat16_dense

# None turns dropout off.
Key = PRNGKeyArray | None
States = Float[Array, "rows length width"]
# One for each token or, from the last layer, for each slot.
Outputs = Float[Array, "rows queries width"]
# Each text's attention weights over the tokens of its row.
Attention = Float[Array, "rows slots heads length"]

INITIALIZER = nnx.initializers.normal(0.02)
# Each dropout mask has a number of its own.
EMBEDDING_SITE, POOL_SITE, SCORE_SITE, _FIRST_LAYER_SITE = range(4)
# The numbers of the masks within a layer.
WEIGHTS_MASK, ATTENTION_OUTPUT_MASK, FEED_FORWARD_MASK, DISTANCES_MASK, CONVOLUTION_MASK = range(5)


def norm(width: int, architecture: Architecture, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        width, epsilon=architecture.norm_epsilon, use_bias=architecture.norm_bias, use_fast_variance=False, rngs=rngs
    )


def linear(inputs: int, outputs: int, architecture: Architecture, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.Linear:
    """A dense layer. Its product is in the compute dtype, and its weights and outputs are float32."""
    return nnx.Linear(
        inputs,
        outputs,
        use_bias=bias,
        dot_general=jax.lax.dot_general if architecture.dtype == "float32" else bfloat16_dense,
        precision=PRECISION,
        kernel_init=INITIALIZER,
        rngs=rngs,
    )


def replaced(module: Any, kind: type, stand_in: Callable[[Any], Any]) -> Any:
    """A copy of the module, with a stand-in for each part of this kind."""

    def is_kind(part: object) -> bool:
        return isinstance(part, kind)

    return jax.tree.map(lambda part: stand_in(part) if is_kind(part) else part, module, is_leaf=is_kind)


class Watch(NamedTuple):
    """A request to a layer for each text's attention: the mean of the weights of the queries in `readers`."""

    readers: Float[Array, "rows slots queries"]
    # Added to every reader's weights: the gradient by a perturbation of zero is the gradient by that mean.
    perturbation: Attention


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Context:
    """What a layer is told on each call, beside its input."""

    tokens: Tokens
    key: Key
    # From the design's `shared`.
    shared: Any
    watch: Watch | None
    index: int = dataclasses.field(metadata={"static": True})
    # Whether only each text's first token is a query.
    first_only: bool = dataclasses.field(metadata={"static": True})

    def at_queries(self, values: Shaped[Array, "rows length ..."]) -> Shaped[Array, "rows queries ..."]:
        """The values at the tokens whose outputs are wanted."""
        return self.tokens.first(values) if self.first_only else values

    def dropout(self, values: Array, rate: float | None, mask: int) -> Array:
        """Dropout with one of this layer's masks, such as `WEIGHTS_MASK`."""
        # Three sites a layer, as stored runs resume with. Any further ones lie far beyond them.
        page, offset = divmod(mask, 3)
        site = _FIRST_LAYER_SITE + 3 * self.index + offset + (page << 16)
        return dropout(values, rate, self.key, site)


def dropout(values: Array, rate: float | None, key: Key, site: int) -> Array:
    """Zero a share `rate` of the values and rescale the rest. Without a key, do nothing.

    Masks that share a key are independent if each has its own `site`.

    A mask is a hash of the key and of each value's index. `jax.random` would give each of a model's dozens of masks a
    loop and a buffer on a CPU, which doubles the time to compile a step; the hash fuses into the operation that uses
    it. It is the same on every backend, and a row's mask does not depend on how many rows follow it, so padding a
    batch for more devices changes nothing.
    """
    if key is None or not rate:
        return values
    words = jax.random.key_data(key)
    # `jax.random.key(seed)` is the seed as it stands, and nearby seeds would only reorder each other's masks.
    scramble = jnp.where(words[0] == 0, _mix(words[-1]), words[-1])
    offset = words[0] + jnp.uint32(site * 0x9E3779B9 % 2**32)
    index = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    draws = _mix(_mix(index ^ scramble) + offset)
    kept = draws >= jnp.uint32(rate * (2**32 - 1))
    return jnp.where(kept, values / (1 - rate), 0)


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips each output bit about half the time."""
    bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
