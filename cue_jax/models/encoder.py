"""The embeddings, a stack of the family's layers, and the pooling that gives one vector for each text."""

import functools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from cue_jax.models.architecture import Architecture
from cue_jax.models.inputs import PADDING, Tokens
from cue_jax.models.layers.attention import is_long
from cue_jax.models.layers.parts import (
    EMBEDDING_SITE,
    INITIALIZER,
    Attention,
    Context,
    Key,
    Outputs,
    States,
    Watch,
    dropout,
    linear,
    norm,
)

# The vectors that a forward pass can give for each text.
HEAD_INPUT = "head_input"
LAYER_MEANS = ("lower", "middle", "upper")


class Encoder(nnx.Module):
    """A transformer encoder over packed rows. Where a method takes a `key`, that turns dropout on."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        design = architecture.layer
        width = architecture.embedding_width
        table = functools.partial(nnx.Embed, features=width, embedding_init=INITIALIZER, rngs=rngs)
        self.architecture = architecture
        self.words = table(architecture.vocabulary)
        # A row of `words`, so it changes when that table is narrowed.
        self.uncounted_id = architecture.uncounted_id
        self.positions = table(architecture.positions) if architecture.embeds_positions else None
        self.segments = table(architecture.segments) if architecture.segments else None
        self.norm = norm(width, architecture, rngs)
        self.projection = linear(width, architecture.width, architecture, rngs) if architecture.projects else None
        self.shared = design.shared(architecture, rngs)
        count = 1 if architecture.repeats_layer else architecture.layers
        self.layers = nnx.List([design.layer(architecture, index, rngs) for index in range(count)])

    def embed(self, tokens: Tokens, key: Key = None, words: Array | None = None) -> States:
        """The first layer's input. `words` replaces the looked-up vectors, to differentiate by them."""
        settings = self.architecture
        states = self.words(tokens.ids) if words is None else words
        if self.positions is not None:
            states += self.positions(self._positions(tokens) + settings.first_position)
        if self.segments is not None:
            states += self.segments(jnp.minimum(tokens.segments, settings.segments - 1))
        states = dropout(self.norm(states), settings.hidden_dropout, key, EMBEDDING_SITE)
        return states if self.projection is None else self.projection(states)

    def layer(
        self,
        index: int,
        states: States,
        tokens: Tokens,
        key: Key = None,
        *,
        perturbation: Attention | None = None,
        all_tokens: bool = False,
    ) -> tuple[Outputs, Attention | None]:
        """One layer's output. Unless `all_tokens` is set, the last layer's is pooled to one vector a slot.

        With a `perturbation`, it also returns each text's attention: the mean over the tokens that the head reads.
        That is added to those tokens' weights, so the gradient by a perturbation of zero is the gradient by the mean.
        """
        settings = self.architecture
        pooled = index == settings.layers - 1 and not all_tokens
        first_only = pooled and settings.pooling == "first"
        watch = None if perturbation is None else Watch(self._readers(tokens, first_only), perturbation)
        layer = self.layers[index % len(self.layers)]
        # The backward pass of a long row would not fit in memory otherwise.
        recomputes = settings.rematerialize or is_long(states.shape[1])
        apply = jax.checkpoint(type(layer).__call__) if recomputes else type(layer).__call__
        context = Context(tokens, key, self.shared, watch, index, first_only)
        outputs, attention = apply(layer, states, context)
        if pooled and not first_only:
            outputs = tokens.mean(outputs)
        return outputs, attention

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
        """The head's input and, of `LAYER_MEANS`, those in `names`, from the embedded tokens.

        Each of those averages a third of the layers' inputs, over a text's tokens. The last layer's
        output is not among them, as it is often computed only for first tokens.
        """
        count = self.architecture.layers
        inputs = []
        for index in range(count):
            inputs.append(states)
            states, _ = self.layer(index, states, tokens, key)
        features = {HEAD_INPUT: states}
        for third, name in enumerate(LAYER_MEANS):
            if name in names:
                start = third * count // 3
                stop = max((third + 1) * count // 3, start + 1)
                total = functools.reduce(operator.add, inputs[start:stop])
                features[name] = tokens.mean(total) / (stop - start)
        return features

    def hidden_states(self, tokens: Tokens, key: Key = None) -> Float[Array, "states rows length width"]:
        states = [self.embed(tokens, key)]
        for index in range(self.architecture.layers):
            outputs, _ = self.layer(index, states[-1], tokens, key, all_tokens=True)
            states.append(outputs)
        is_text = tokens.slots != PADDING
        return jnp.where(is_text[None, ..., None], jnp.stack(states), 0)

    def __call__(self, tokens: Tokens, key: Key = None) -> Float[Array, "rows slots width"]:
        """Each text's features: the last state of its first token, or the mean of all its tokens'."""
        return self.run(self.embed(tokens, key), tokens, key)

    def _positions(self, tokens: Tokens) -> Int[Array, "rows length"]:
        if self.uncounted_id is None:
            return jnp.asarray(tokens.positions)
        uncounted = (tokens.ids == self.uncounted_id) & (tokens.slots != PADDING)
        return jnp.where(uncounted, -1, tokens.positions - tokens.count_before(uncounted))

    def _readers(self, tokens: Tokens, first_only: bool) -> Float[Array, "rows slots queries"]:
        """Which of the layer's queries the head reads for each text."""
        if self.architecture.pooling == "mean":
            return tokens.membership().astype(jnp.float32)
        rows, slots = tokens.starts.shape
        if first_only:
            return jnp.broadcast_to(jnp.eye(slots), (rows, slots, slots))
        return jax.nn.one_hot(tokens.starts, tokens.ids.shape[1])
