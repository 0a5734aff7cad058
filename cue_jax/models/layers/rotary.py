"""A pre-norm layer with rotary positions, a gated feed-forward and, in some layers, a local window.

Rotary positions are from Su et al., 2021: https://arxiv.org/abs/2104.09864
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from cue_jax.models.architecture import ACTIVATIONS, Architecture, LayerDesign
from cue_jax.models.layers.attention import attend, by_head
from cue_jax.models.layers.parts import (
    ATTENTION_OUTPUT_MASK,
    FEED_FORWARD_MASK,
    Attention,
    Context,
    Outputs,
    States,
    linear,
    norm,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rotary(LayerDesign):
    # For each layer: how many tokens it sees on each side, or None for all, and the base of its wavelengths.
    reaches: tuple[int | None, ...]
    bases: tuple[float, ...]
    attention_bias: bool
    inner_bias: bool

    def layer(self, architecture: Architecture, index: int, rngs: nnx.Rngs) -> nnx.Module:
        return RotaryLayer(architecture, self, index, rngs)


class RotaryLayer(nnx.Module):
    def __init__(self, architecture: Architecture, design: Rotary, index: int, rngs: nnx.Rngs) -> None:
        width, inner = architecture.width, architecture.inner_width
        self.architecture = architecture
        self.reach = design.reaches[index]
        self.base = design.bases[index]
        # The embeddings have a norm of their own.
        self.attention_norm = norm(width, architecture, rngs) if index else None
        self.project = linear(width, 3 * width, architecture, rngs, bias=design.attention_bias)
        self.merge = linear(width, width, architecture, rngs, bias=design.attention_bias)
        self.inner_norm = norm(width, architecture, rngs)
        self.expand = linear(width, 2 * inner, architecture, rngs, bias=design.inner_bias)
        self.contract = linear(inner, width, architecture, rngs, bias=design.inner_bias)
        self.final_norm = norm(width, architecture, rngs) if index == architecture.layers - 1 else None

    def __call__(self, states: States, context: Context) -> tuple[Outputs, Attention | None]:
        settings = self.architecture
        positions = context.tokens.positions
        normalised = states if self.attention_norm is None else self.attention_norm(states)
        queries, keys, values = (by_head(part, settings.heads) for part in jnp.split(self.project(normalised), 3, -1))
        length = settings.longest(states.shape[1])
        attended, attention = attend(
            context.at_queries(_rotated(queries, positions, self.base, length)),
            _rotated(keys, positions, self.base, length),
            values,
            context,
            dtype=settings.dtype,
            rate=settings.attention_dropout,
            scale=queries.shape[-1] ** -0.5,
            reach=self.reach,
        )
        attended = context.dropout(self.merge(attended), settings.attention_output_dropout, ATTENTION_OUTPUT_MASK)
        states = context.at_queries(states) + attended

        inner, gate = jnp.split(self.expand(self.inner_norm(states)), 2, -1)
        inner = ACTIVATIONS[settings.activation](inner) * gate
        states += self.contract(context.dropout(inner, settings.inner_dropout, FEED_FORWARD_MASK))
        if self.final_norm is not None:
            states = self.final_norm(states)
        return states, attention


def _rotated(
    vectors: Float[Array, "rows length heads depth"], positions: Int[Array, "rows length"], base: float, length: int
) -> Float[Array, "rows length heads depth"]:
    """The vectors with each pair of dimensions (i, i + depth/2) turned by an angle that grows with the position."""
    depth = vectors.shape[-1]
    # Rounded where transformers rounds: thousands of positions later, a last bit shows.
    frequencies = 1 / (base ** (np.arange(0, depth, 2) / depth)).astype(np.float32)
    angles = np.arange(length, dtype=np.float32)[:, None] * frequencies
    # From a table, as XLA would compute them anew for every head and layer.
    cosine = jnp.asarray(np.cos(angles))[positions][:, :, None]
    sine = jnp.asarray(np.sin(angles))[positions][:, :, None]
    first, second = jnp.split(vectors, 2, -1)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], -1)
