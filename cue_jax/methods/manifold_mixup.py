"""Manifold mixup (Verma et al., 2019)."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from cue_jax.methods.objective import Objective
from cue_jax.methods.settings import require_setting
from cue_jax.methods.step import Loss
from cue_jax.models.classifier import Classifier
from cue_jax.models.dropout import Key
from cue_jax.models.inputs import PADDING, Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifoldMixup(Objective):
    """Mix each row's hidden states at a random layer, and its target, with those of another row."""

    multi_label: ClassVar[bool] = True

    alpha: float = 0.4
    """The mixing share is drawn from Beta(alpha, alpha)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self.alpha > 0, "objective.alpha must be above 0.")

    def __call__(self, classifier: Classifier, batch: Batch, key: Key, *, axis_name: str | None = None) -> Loss:
        if key is None or axis_name is not None:
            raise ValueError("Mixup needs a key, and spans devices under jax.jit only, not jax.pmap.")
        key, share_key, layer_key, partner_key = jax.random.split(key, 4)
        encoder, tokens, layers = classifier.encoder, batch.tokens, classifier.architecture.layers
        share = jax.random.beta(share_key, self.alpha, self.alpha)
        # A row keeps its own length, so it is the larger part of its mixture.
        share = jnp.maximum(share, 1 - share)
        mixed_layer = jax.random.randint(layer_key, (), 0, layers)
        partners = _shuffled(batch.where, partner_key)
        sources = partner_tokens(batch, partners)

        states = encoder.embed(tokens, key)
        for layer in range(layers):
            others = states.reshape(-1, states.shape[-1])[sources]
            states += jnp.where(layer == mixed_layer, 1 - share, 0) * (others - states)
            states = encoder.run(states, tokens, key, start=layer, stop=layer + 1)
        logits = classifier.head(batch.by_example(states), key)
        targets = self.targets(batch.labels, logits.shape[-1])
        value = classifier.architecture.link.loss(
            logits, share * targets + (1 - share) * targets[partners], batch.where
        )
        return Loss(value, {"cross_entropy": value}, logits)


def _shuffled(where: Bool[Array, " examples"], key: Array) -> Int[Array, " examples"]:
    """A random permutation that sends real examples to real examples."""
    shuffled = jnp.argsort(jnp.where(where, jax.random.uniform(key, where.shape), 2))
    return jnp.zeros_like(shuffled).at[jnp.argsort(~where)].set(shuffled)


def partner_tokens(batch: Batch, partners: Int[Array, " examples"]) -> Int[Array, "rows length"]:
    """For each token, the flat index of its partner's token at that position, or its own past the end."""
    tokens = batch.tokens
    (rows, length), slots = tokens.ids.shape, tokens.starts.shape[1]
    places = jnp.where(batch.where[:, None], batch.places, rows * slots)
    partner_place = jnp.arange(rows * slots).at[places].set(batch.places[partners], mode="drop")
    place = partner_place[jnp.arange(rows)[:, None] * slots + jnp.maximum(tokens.slots, 0)]
    reaches = (tokens.slots != PADDING) & (tokens.positions < tokens.membership().sum(-1).ravel()[place])
    theirs = place // slots * length + tokens.starts.ravel()[place] + tokens.positions
    return jnp.where(reaches, theirs, jnp.arange(rows * length).reshape(rows, length))
