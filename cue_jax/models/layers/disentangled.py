"""Disentangled attention: queries and keys also meet a vector for the distance between them."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from cue_jax.models.architecture import ACTIVATIONS, Architecture, LayerDesign
from cue_jax.models.layers.attention import by_head, float32_scores
from cue_jax.models.layers.parts import INITIALIZER, PRECISION, Attention, Context, Outputs, States, linear, norm
from cue_jax.models.layers.post_norm import PostNormLayer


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
    # Of a convolution beside the first layer, or 0.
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
        """For a key that is this many tokens before the query."""
        if self.buckets:
            exact, distance = self.buckets // 2, np.abs(behind)
            growth = np.log(np.maximum(distance, exact) / exact) / np.log((self.farthest - 1) / exact)
            behind = np.where(distance <= exact, behind, np.sign(behind) * (np.ceil(growth * (exact - 1)) + exact))
        return np.clip(behind + self.span, 0, 2 * self.span - 1).astype(np.int32)


class Distances(nnx.Module):
    def __init__(self, architecture: Architecture, design: Disentangled, rngs: nnx.Rngs) -> None:
        self.table = nnx.Embed(2 * design.span, architecture.width, embedding_init=INITIALIZER, rngs=rngs)
        self.norm = norm(architecture.width, architecture, rngs) if design.normalised else None

    def __call__(self) -> Float[Array, "distances width"]:
        vectors = self.table.embedding[...]
        return vectors if self.norm is None else self.norm(vectors)


class DisentangledLayer(PostNormLayer):
    def __init__(self, architecture: Architecture, design: Disentangled, index: int, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, rngs)
        width, apart = architecture.width, design.relative and not design.shares_projections
        self.design = design
        self.position_key = linear(width, width, architecture, rngs) if apart and design.content_to_position else None
        self.position_query = linear(width, width, architecture, rngs) if apart and design.position_to_content else None
        self.convolution = Convolution(architecture, design, rngs) if design.kernel_size and index == 0 else None

    @property
    def scale(self) -> float:
        return super().scale * (1 + self.design.content_to_position + self.design.position_to_content) ** -0.5

    def position_bias(self, states: States, context: Context) -> Float[Array, "rows heads queries length"] | None:
        design, heads, length = self.design, self.architecture.heads, states.shape[1]
        if not (design.relative and (design.content_to_position or design.position_to_content)):
            return None
        vectors = context.dropout(context.shared(), self.architecture.hidden_dropout, 3)
        # Within a text, tokens are as far apart as their places in the row, so only these distances occur.
        longest = self.architecture.longest(length)
        offsets = np.arange(1 - longest, longest + 1)

        def term(content: nnx.Linear, position: nnx.Linear, behind: np.ndarray) -> Array:
            used, order = np.unique(design.table_rows(behind), return_inverse=True)
            wanted = lax.slice_in_dim(order, longest - length, longest + length)
            contents, positions = by_head(content(states), heads), by_head(position(vectors[used])[wanted], heads)
            return _by_other_token(float32_scores("rthd,ohd->rhto", contents, positions))

        terms = []
        if design.content_to_position:
            terms.append(term(self.query, self.position_key or self.key, -offsets))
        if design.position_to_content:
            terms.append(term(self.key, self.position_query or self.query, offsets).swapaxes(2, 3))
        return self.scale * context.askers(sum(terms[1:], terms[0]).swapaxes(1, 2)).swapaxes(1, 2)

    def __call__(self, states: States, context: Context) -> tuple[Outputs, Attention | None]:
        outputs, attention = super().__call__(states, context)
        return outputs if self.convolution is None else self.convolution(states, outputs, context), attention


def _by_other_token(scores: Float[Array, "*batch length offsets"]) -> Float[Array, "*batch length length"]:
    """Entry (i, j) is the score of token i at the offset j − i.

    Reading the rows one entry shorter shifts each by its number. A gather's gradient would be a slow scatter.
    """
    *batch, length, offsets = scores.shape
    flat = lax.slice_in_dim(scores.reshape(*batch, -1), length - 1, length * offsets - 1, axis=-1)
    return lax.slice_in_dim(flat.reshape(*batch, length, offsets - 1), 0, length, axis=-1)


class Convolution(nnx.Module):
    def __init__(self, architecture: Architecture, design: Disentangled, rngs: nnx.Rngs) -> None:
        width = architecture.width
        self.architecture, self.design = architecture, design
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
        slots, half = context.tokens.slots, self.design.kernel_size // 2

        def shifted(values: Array, by: int, fill: int) -> Array:
            padding = [(0, 0), (half, half), *[(0, 0)] * (values.ndim - 2)]
            return lax.slice_in_dim(jnp.pad(values, padding, constant_values=fill), by, by + values.shape[1], axis=1)

        # Each token gets a window of its own, so that the next text in the row reads as zeros.
        windows = [
            jnp.where((shifted(slots, by, -1) == slots)[..., None], shifted(states, by, 0), 0)
            for by in range(self.design.kernel_size)
        ]
        filtered = self.filter(context.askers(jnp.stack(windows, 2)))[:, :, 0]
        filtered = context.dropout(filtered, self.architecture.hidden_dropout, 4)
        return self.norm(outputs + ACTIVATIONS[self.design.kernel_activation](filtered))
