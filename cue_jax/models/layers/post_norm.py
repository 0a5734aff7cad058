"""The original transformer layer: attention, then feed-forward, each added to its input and normalised.

It is that of Vaswani et al., 2017 (https://arxiv.org/abs/1706.03762). In a second form, each head also learns a bias
for how far apart two tokens are, as in Raffel et al., 2020 (https://arxiv.org/abs/1910.10683).
"""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from cue_jax.models.architecture import ACTIVATIONS, Architecture, LayerDesign
from cue_jax.models.layers.attention import attend, by_head
from cue_jax.models.layers.parts import (
    ATTENTION_OUTPUT_MASK,
    FEED_FORWARD_MASK,
    INITIALIZER,
    Attention,
    Context,
    Outputs,
    States,
    linear,
    norm,
)


@dataclasses.dataclass(frozen=True)
class PostNorm(LayerDesign):
    def layer(self, architecture: Architecture, index: int, rngs: nnx.Rngs) -> nnx.Module:
        return PostNormLayer(architecture, rngs)


class PostNormLayer(nnx.Module):
    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        width, inner = architecture.width, architecture.inner_width
        self.architecture = architecture
        self.query = linear(width, width, architecture, rngs)
        self.key = linear(width, width, architecture, rngs)
        self.value = linear(width, width, architecture, rngs)
        self.merge = linear(width, width, architecture, rngs)
        self.attention_norm = norm(width, architecture, rngs)
        self.expand = linear(width, inner, architecture, rngs)
        self.contract = linear(inner, width, architecture, rngs)
        self.output_norm = norm(width, architecture, rngs)

    @property
    def scale(self) -> float:
        """The factor on the attention's scores."""
        return (self.architecture.width // self.architecture.heads) ** -0.5

    def position_bias(self, states: States, context: Context) -> Float[Array, "#rows heads queries length"] | None:
        """What relative positions add to the scores."""
        return None

    def __call__(self, states: States, context: Context) -> tuple[Outputs, Attention | None]:
        settings = self.architecture
        query_states = context.at_queries(states)
        attended, attention = attend(
            by_head(self.query(query_states), settings.heads),
            by_head(self.key(states), settings.heads),
            by_head(self.value(states), settings.heads),
            context,
            dtype=settings.dtype,
            rate=settings.attention_dropout,
            scale=self.scale,
            bias=self.position_bias(states, context),
        )
        attended = context.dropout(self.merge(attended), settings.attention_output_dropout, ATTENTION_OUTPUT_MASK)
        states = self.attention_norm(query_states + attended)

        inner = ACTIVATIONS[settings.activation](self.expand(states))
        update = context.dropout(self.contract(inner), settings.inner_dropout, FEED_FORWARD_MASK)
        return self.output_norm(states + update), attention


# The least distance in each bucket: exact up to 8, then growing by √2. Keys after the query have buckets of their own.
_EDGES = (*range(8), 8, 12, 16, 23, 32, 46, 64, 91)


@dataclasses.dataclass(frozen=True)
class DistanceBias(LayerDesign):
    buckets: int

    def shared(self, architecture: Architecture, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.Embed(self.buckets, architecture.heads, embedding_init=INITIALIZER, rngs=rngs)

    def layer(self, architecture: Architecture, index: int, rngs: nnx.Rngs) -> nnx.Module:
        return DistanceBiasLayer(architecture, rngs)


class DistanceBiasLayer(PostNormLayer):
    def position_bias(self, states: States, context: Context) -> Float[Array, "#rows heads queries length"]:
        # Within a text, tokens are as far apart as their places in the row, so all rows share one matrix.
        places = jnp.arange(states.shape[1])[None]
        query_places = context.tokens.starts if context.first_only else places
        ahead = places[:, None] - query_places[..., None]
        return jnp.moveaxis(context.shared(bucket(ahead)), -1, 1)


def bucket(ahead: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The bucket of a key that is this many tokens after the query."""
    first_bucket = len(_EDGES) * (ahead > 0)
    return sum((jnp.abs(ahead) >= edge for edge in _EDGES[1:]), start=first_bucket)
