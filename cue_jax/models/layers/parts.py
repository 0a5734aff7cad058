"""What every layer is built from, and what it is told on each call."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import nnx
from jaxtyping import Array, Float, Shaped

from cue_jax.models.architecture import Architecture
from cue_jax.models.dropout import Key, dropout
from cue_jax.models.inputs import Tokens

States = Float[Array, "rows length width"]
# One for each token or, from the last layer, for each slot.
Outputs = Float[Array, "rows queries width"]
# What each text pays to the tokens of its row.
Attention = Float[Array, "rows slots heads length"]

INITIALIZER = nnx.initializers.normal(0.02)
# By default GPUs and TPUs round the inputs of a float32 product. bfloat16 is the way to ask for that.
PRECISION = jax.lax.Precision.HIGHEST
# Each dropout mask has a number of its own.
EMBEDDING_SITE, POOL_SITE, SCORE_SITE, _FIRST_LAYER_SITE = range(4)


def norm(width: int, architecture: Architecture, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(
        width, epsilon=architecture.norm_epsilon, use_bias=architecture.norm_bias, use_fast_variance=False, rngs=rngs
    )


def linear(inputs: int, outputs: int, architecture: Architecture, rngs: nnx.Rngs, *, bias: bool = True) -> nnx.Linear:
    """Only the matrix products use the compute dtype."""
    return nnx.Linear(
        inputs,
        outputs,
        use_bias=bias,
        dtype=architecture.dtype,
        precision=PRECISION,
        kernel_init=INITIALIZER,
        rngs=rngs,
    )


def replaced(module: Any, kind: type, stand_in: Callable[[Any], Any]) -> Any:
    """A copy of the module, with a stand-in for each part of this kind."""

    def is_kind(own: Any) -> bool:
        return isinstance(own, kind)

    return jax.tree.map(lambda own: stand_in(own) if is_kind(own) else own, module, is_leaf=is_kind)


class Watch(NamedTuple):
    """Asks a layer for each text's attention: the mean of that which its `readers` pay."""

    readers: Float[Array, "rows slots queries"]
    # Added to every reader's weights: the gradient by a shift of zero is the gradient by that mean.
    shift: Attention


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Context:
    tokens: Tokens
    key: Key
    # From the design's `shared`.
    shared: Any
    watch: Watch | None
    index: int = dataclasses.field(metadata={"static": True})
    first_only: bool = dataclasses.field(metadata={"static": True})

    def askers(self, values: Shaped[Array, "rows length ..."]) -> Shaped[Array, "rows queries ..."]:
        """The values at the tokens whose outputs are wanted."""
        return self.tokens.first(values) if self.first_only else values

    def dropout(self, values: Array, rate: float | None, number: int) -> Array:
        """Each of a layer's masks has its own `number`, and 0 is that of the attention weights."""
        # Three sites a layer, as stored runs resume with. Any further ones lie far beyond them.
        extra, own = divmod(number, 3)
        return dropout(values, rate, self.key, _FIRST_LAYER_SITE + 3 * self.index + own + (extra << 16))
