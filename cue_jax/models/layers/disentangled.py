"""Disentangled attention: queries and keys also meet a vector for the distance between them.

He et al., 2021: https://arxiv.org/abs/2006.03654
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from cue_jax.models.architecture import ACTIVATIONS, Architecture, LayerDesign
from cue_jax.models.inputs import PADDING
from cue_jax.models.layers.attention import by_head
from cue_jax.models.layers.parts import (
    CONVOLUTION_MASK,
    DISTANCES_MASK,
    INITIALIZER,
    Attention,
    Context,
    Outputs,
    States,
    linear,
    norm,
)
from cue_jax.models.layers.post_norm import PostNormLayer
from cue_jax.models.layers.products import PRECISION, product


@dataclasses.dataclass(frozen=True, kw_only=True)
class Disentangled(LayerDesign):
    # Without the distances' vectors, the two terms below only change the scale.
    relative: bool
    content_to_position: bool
    position_to_content: bool
    # Whether the distances go through the layer's own query and key, or through projections of their own.
    shares_projections: bool
    normalised: bool
    farthest: int
    # With buckets, only the nearer half of them are exact, and the rest grow up to `farthest`.
    buckets: int | None
    # The size of a convolution beside the first layer, or 0 for none.
    kernel_size: int
    kernel_groups: int
    kernel_activation: str

    def shared(self, architecture: Architecture, rngs: nnx.Rngs) -> nnx.Module | None:
        return Distances(architecture, self, rngs) if self.relative else None

    def layer(self, architecture: Architecture, index: int, rngs: nnx.Rngs) -> nnx.Module:
        return DisentangledLayer(architecture, self, index, rngs)

    @property
    def span(self) -> int:
        return self.buckets or self.farthest

    def table_rows(self, behind: np.ndarray) -> np.ndarray:
        """The row of the table of distances for a key that is this many tokens before the query."""
        if self.buckets:
            exact = self.buckets // 2
            distance = np.abs(behind)
            growth = np.log(np.maximum(distance, exact) / exact) / np.log((self.farthest - 1) / exact)
            far_bucket = np.ceil(growth * (exact - 1)) + exact
            behind = np.where(distance <= exact, behind, np.sign(behind) * far_bucket)
        return np.clip(behind + self.span, 0, 2 * self.span - 1).astype(np.int32)


class Distances(nnx.Module):
    """A vector for each relative position, which all the layers share."""

    def __init__(self, architecture: Architecture, design: Disentangled, rngs: nnx.Rngs) -> None:
        self.table = nnx.Embed(2 * design.span, architecture.width, embedding_init=INITIALIZER, rngs=rngs)
        self.norm = norm(architecture.width, architecture, rngs) if design.normalised else None

    def __call__(self) -> Float[Array, "distances width"]:
        vectors = self.table.embedding[...]
        return vectors if self.norm is None else self.norm(vectors)


class DisentangledLayer(PostNormLayer):
    def __init__(self, architecture: Architecture, design: Disentangled, index: int, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, rngs)
        width = architecture.width
        has_projections = design.relative and not design.shares_projections
        has_key = has_projections and design.content_to_position
        has_query = has_projections and design.position_to_content
        self.design = design
        self.position_key = linear(width, width, architecture, rngs) if has_key else None
        self.position_query = linear(width, width, architecture, rngs) if has_query else None
        self.convolution = Convolution(architecture, design, rngs) if design.kernel_size and index == 0 else None

    @property
    def scale(self) -> float:
        terms = 1 + int(self.design.content_to_position) + int(self.design.position_to_content)
        return super().scale * terms**-0.5

    def position_bias(self, states: States, context: Context) -> Float[Array, "rows heads queries length"] | None:
        design = self.design
        heads = self.architecture.heads
        length = states.shape[1]
        if not (design.relative and (design.content_to_position or design.position_to_content)):
            return None
        vectors = context.dropout(context.shared(), self.architecture.hidden_dropout, DISTANCES_MASK)
        # Within a text, tokens are as far apart as their places in the row, so only these distances occur.
        longest = self.architecture.longest(length)
        offsets = np.arange(1 - longest, longest + 1)

        def term(content: nnx.Linear, position: nnx.Linear, behind: np.ndarray) -> Array:
            used, order = np.unique(design.table_rows(behind), return_inverse=True)
            wanted = lax.slice_in_dim(order, longest - length, longest + length)
            contents = by_head(content(states), heads)
            positions = by_head(position(vectors[used])[wanted], heads)
            return _by_other_token(product("rthd,ohd->rhto", contents, positions, self.architecture.dtype))

        terms = []
        if design.content_to_position:
            terms.append(term(self.query, self.position_key or self.key, -offsets))
        if design.position_to_content:
            terms.append(term(self.key, self.position_query or self.query, offsets).swapaxes(2, 3))
        bias = sum(terms[1:], start=terms[0])
        return self.scale * context.at_queries(bias.swapaxes(1, 2)).swapaxes(1, 2)

    def __call__(self, states: States, context: Context) -> tuple[Outputs, Attention | None]:
        outputs, attention = super().__call__(states, context)
        if self.convolution is not None:
            outputs = self.convolution(states, outputs, context)
        return outputs, attention


class Convolution(nnx.Module):
    """A convolution over the first layer's input, which is added to that layer's output."""

    def __init__(self, architecture: Architecture, design: Disentangled, rngs: nnx.Rngs) -> None:
        width = architecture.width
        self.architecture = architecture
        self.design = design
        self.filter = nnx.Conv(
            width,
            width,
            design.kernel_size,
            padding="VALID",
            feature_group_count=design.kernel_groups,
            dtype=architecture.dtype,
            precision=PRECISION,
            rngs=rngs,
        )
        self.norm = norm(width, architecture, rngs)

    def __call__(self, states: States, outputs: Outputs, context: Context) -> Outputs:
        slots = context.tokens.slots
        half = self.design.kernel_size // 2

        def shifted(values: Array, by: int, fill: int) -> Array:
            padding = [(0, 0)] * values.ndim
            padding[1] = (half, half)
            return lax.slice_in_dim(jnp.pad(values, padding, constant_values=fill), by, by + values.shape[1], axis=1)

        # Each token gets a window of its own, so that the next text in the row reads as zeros.
        windows = []
        for by in range(self.design.kernel_size):
            in_same_text = shifted(slots, by, PADDING) == slots
            windows.append(jnp.where(in_same_text[..., None], shifted(states, by, 0), 0))
        filtered = self.filter(context.at_queries(jnp.stack(windows, 2)))[:, :, 0]
        filtered = context.dropout(filtered, self.architecture.hidden_dropout, CONVOLUTION_MASK)
        return self.norm(outputs + ACTIVATIONS[self.design.kernel_activation](filtered))


def _by_other_token(scores: Float[Array, "*batch length offsets"]) -> Float[Array, "*batch length length"]:
    """A matrix whose entry (i, j) is the score of token i at the offset j − i.

    Reading the rows one entry shorter shifts each by its number. A gather's gradient would be a slow scatter.
    """
    *batch, length, offsets = scores.shape
    flat = lax.slice_in_dim(scores.reshape(*batch, -1), length - 1, length * offsets - 1, axis=-1)
    return lax.slice_in_dim(flat.reshape(*batch, length, offsets - 1), 0, length, axis=-1)
