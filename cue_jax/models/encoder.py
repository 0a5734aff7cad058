"""The post-norm transformer encoder that all four families share."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from cue_jax.models.architecture import ACTIVATIONS, Architecture
from cue_jax.models.dropout import Key, dropout
from cue_jax.models.inputs import Tokens

States = Float[Array, "rows length width"]
# One for each token or, from the last layer, for each slot.
Outputs = Float[Array, "rows queries width"]
Attention = Float[Array, "rows heads queries length"]

INITIALIZER = nnx.initializers.normal(0.02)
# By default GPUs and TPUs round the inputs of a float32 product. bfloat16 is the way to ask for that.
PRECISION = jax.lax.Precision.HIGHEST
# Each dropout mask has a number of its own.
EMBEDDING_SITE, POOL_SITE, SCORE_SITE, FIRST_LAYER_SITE = range(4)
# The vectors that a forward pass can give for each text.
HEAD_INPUT, LAYER_MEANS = "head_input", ("lower", "middle", "upper")


def _norm(width: int, architecture: Architecture, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=architecture.norm_epsilon, use_fast_variance=False, rngs=rngs)


def _linear(inputs: int, outputs: int, architecture: Architecture, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(
        inputs, outputs, dtype=architecture.dtype, precision=PRECISION, kernel_init=INITIALIZER, rngs=rngs
    )


class Layer(nnx.Module):
    """Attention and feed-forward. Only the matrix products use the compute dtype."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        width, inner = architecture.width, architecture.inner_width
        self.architecture = architecture
        self.query = _linear(width, width, architecture, rngs)
        self.key = _linear(width, width, architecture, rngs)
        self.value = _linear(width, width, architecture, rngs)
        self.merge = _linear(width, width, architecture, rngs)
        self.attention_norm = _norm(width, architecture, rngs)
        self.expand = _linear(width, inner, architecture, rngs)
        self.contract = _linear(inner, width, architecture, rngs)
        self.output_norm = _norm(width, architecture, rngs)

    def __call__(
        self, states: States, tokens: Tokens, key: Key, probe: Attention | None, *, index: int, first_only: bool
    ) -> tuple[Outputs, Attention]:
        settings, site = self.architecture, FIRST_LAYER_SITE + 3 * index
        askers, slots = (tokens.first(states), tokens.first(tokens.slots)) if first_only else (states, tokens.slots)

        def by_head(projected: Array) -> Array:
            return projected.reshape(*projected.shape[:2], settings.heads, -1)

        queries, keys, values = (by_head(self.query(askers)), by_head(self.key(states)), by_head(self.value(states)))
        scores = jnp.einsum("rqhd,rkhd->rhqk", queries, keys, precision=PRECISION, preferred_element_type=jnp.float32)
        same_text = slots[:, None, :, None] == tokens.slots[:, None, None, :]
        attention = jax.nn.softmax(jnp.where(same_text, scores * queries.shape[-1] ** -0.5, -1e30))
        weights = attention if probe is None else attention + jnp.where(same_text, probe, 0)
        weights = dropout(weights, settings.attention_dropout, key, site).astype(values.dtype)
        attended = jnp.einsum("rhqk,rkhd->rqhd", weights, values, precision=PRECISION)
        attended = self.merge(attended.reshape(askers.shape))
        states = self.attention_norm(askers + dropout(attended, settings.attention_output_dropout, key, site + 1))
        inner = self.contract(ACTIVATIONS[settings.activation](self.expand(states)))
        return self.output_norm(states + dropout(inner, settings.inner_dropout, key, site + 2)), attention


class Encoder(nnx.Module):
    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        narrow, shared = architecture.embedding_width, architecture.shared_layer
        table = functools.partial(nnx.Embed, features=narrow, embedding_init=INITIALIZER, rngs=rngs)
        self.architecture = architecture
        self.words = table(architecture.vocabulary)
        self.positions = table(architecture.positions)
        self.segments = table(architecture.segments) if architecture.segments else None
        self.norm = _norm(narrow, architecture, rngs)
        self.projection = _linear(narrow, architecture.width, architecture, rngs) if shared else None
        self.layers = nnx.List([Layer(architecture, rngs) for _ in range(1 if shared else architecture.layers)])

    def embed(self, tokens: Tokens, key: Key = None, words: Array | None = None) -> States:
        """The first layer's input. `words` replaces the looked-up vectors, to differentiate by them."""
        settings = self.architecture
        states = self.words(tokens.ids) if words is None else words
        states += self.positions(tokens.positions + settings.first_position)
        if self.segments is not None:
            states += self.segments(jnp.minimum(tokens.segments, settings.segments - 1))
        states = dropout(self.norm(states), settings.hidden_dropout, key, EMBEDDING_SITE)
        return states if self.projection is None else self.projection(states).astype(jnp.float32)

    def layer(
        self,
        index: int,
        states: States,
        tokens: Tokens,
        key: Key = None,
        *,
        probe: Attention | None = None,
        all_tokens: bool = False,
    ) -> tuple[Outputs, Attention]:
        """One layer's output and attention weights.

        The head reads only first tokens, so unless `all_tokens` is set the last layer has one query a slot.
        `probe` is added to the attention weights: the gradient by a zero probe is the gradient by them.
        """
        settings = self.architecture
        call = functools.partial(
            Layer.__call__, index=index, first_only=index == settings.layers - 1 and not all_tokens
        )
        apply = jax.checkpoint(call) if settings.rematerialize else call
        return apply(self.layers[index % len(self.layers)], states, tokens, key, probe)

    def run(
        self,
        states: Float[Array, "rows _length width"],
        tokens: Tokens,
        key: Key = None,
        *,
        start: int = 0,
        stop: int | None = None,
        all_tokens: bool = False,
    ) -> Outputs:
        """Apply layers `start:stop`. A layer's dropout does not depend on where the range is cut."""
        for index in range(self.architecture.layers)[start:stop]:
            states, _ = self.layer(index, states, tokens, key, all_tokens=all_tokens)
        return states

    def features(
        self, states: States, tokens: Tokens, key: Key = None, *, names: Sequence[str] = ()
    ) -> dict[str, Float[Array, "rows slots width"]]:
        """From the embedded tokens: what the head reads and, of `LAYER_MEANS`, those in `names`.

        Each of those averages a third of the layers' inputs, over a text's tokens. The last layer's
        output is not among them, as it is computed only for first tokens.
        """
        count, inputs = self.architecture.layers, []
        for index in range(count):
            inputs.append(states)
            states, _ = self.layer(index, states, tokens, key)
        features, members = {HEAD_INPUT: states}, tokens.membership()
        shares = members / jnp.maximum(members.sum(-1, keepdims=True), 1)
        for third, name in enumerate(LAYER_MEANS):
            if name in names:
                start = third * count // 3
                own = inputs[start : max((third + 1) * count // 3, start + 1)]
                features[name] = jnp.matmul(shares, sum(own[1:], own[0]), precision=PRECISION) / len(own)
        return features

    def __call__(self, tokens: Tokens, key: Key = None) -> Float[Array, "rows slots width"]:
        """Each text's features: its first token's last state."""
        return self.run(self.embed(tokens, key), tokens, key)
