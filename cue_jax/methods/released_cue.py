"""CUE as its authors' code trains it."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool

from cue_jax.functional.masking import fill, masked_mean, norm, ratio
from cue_jax.functional.metrics import negative_log_likelihood
from cue_jax.methods.autoencoder import Autoencoder
from cue_jax.methods.plugin import FeatureBatch, Latent, Weights, affine, noise, product
from cue_jax.methods.step import Loss, gathered, overall_mean
from cue_jax.models.classifier import Features, Head, Logits
from cue_jax.models.dropout import Key, dropout

_DROPOUT = 0.2
_NORM_EPSILON = 1e-3
_OUTPUTS = ("mean", "log_variance")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReleasedCUE(Autoencoder):
    """Distance + orthogonality + cross-entropy against the frozen model's labels; no entropy term."""

    name: ClassVar[str] = "cue_released"

    batch_size: int = 16
    """Examples in one step, over all devices."""
    learning_rate: float = 2e-5
    """Adam's constant rate."""

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def init(self, features: Features, key: Array, head: Head) -> Weights:
        width = features.shape[-1]
        latent = min(self.latent, width)
        shapes = {"hidden.kernel": (width, latent), "decoder": (latent, width)}
        shapes |= {f"{name}.kernel": (latent, latent) for name in _OUTPUTS}
        xavier = jax.nn.initializers.xavier_uniform()
        keys = jax.random.split(key, len(shapes))
        weights = {name: xavier(own, shape) for own, (name, shape) in zip(keys, shapes.items(), strict=True)}
        return weights | {f"{name}.bias": jnp.zeros(latent) for name in _OUTPUTS}

    def site(self, features: Features, head: Head) -> Features:
        return head.pool(features) if head.architecture.pooler else features

    def decode(self, weights: Weights, latent: Latent, head: Head) -> Logits:
        rebuilt = product(latent, weights["decoder"])
        return head.score(rebuilt) if head.architecture.pooler else head(rebuilt)

    def __call__(
        self, weights: Weights, batch: FeatureBatch, key: Key, head: Head, *, axis_name: str | None = None
    ) -> Loss:
        head, features = jax.lax.stop_gradient((head, fill(batch.features, batch.where)))
        site = self.site(features, head)
        hidden = dropout(_hidden(weights, site), _DROPOUT, key, 0)
        normalised = _normalised(weights, *gathered((hidden, batch.where), axis_name))
        mean, log_variance = (affine(normalised, name, hidden) for name in _OUTPUTS)
        noise_key = None if key is None else jax.random.fold_in(key, 0)
        latent = mean + noise(noise_key, mean.shape) * jnp.exp(log_variance / 2)
        dropped = dropout(latent, _DROPOUT, key, 1)
        logits = self.decode(weights, dropped, head)
        terms = {
            "distance": masked_mean(norm(product(dropped, weights["decoder"]) - site).mean(-1), batch.where),
            "cross_entropy": negative_log_likelihood(logits, head(features).argmax(-1), where=batch.where),
        }
        terms = overall_mean(terms, batch.where, axis_name)
        penalty, penalties = self.penalties(weights, (mean, log_variance, latent), batch.where, key, axis_name)
        return Loss(terms["distance"] + terms["cross_entropy"] + penalty, terms | penalties, logits)

    def finish(self, weights: Weights, features: Features, head: Head) -> Weights:
        hidden = _hidden(weights, self.site(features, head))
        return _normalised(weights, hidden, jnp.ones(len(features), bool))

    def encode(self, weights: Weights, features: Features, head: Head) -> Latent:
        """A sample, as in the released code, seeded by the signs of the row's features so that it repeats."""
        hidden = _hidden(weights, self.site(features, head))
        mean, log_variance = (affine(weights, name, hidden) for name in _OUTPUTS)

        def draw(row: Array) -> Array:
            seed = jnp.where(row > 0, jax.random.bits(jax.random.key(0), row.shape), 0).sum()
            return jax.random.normal(jax.random.key(seed), mean.shape[1:])

        return mean + jax.vmap(draw)(features) * jnp.exp(log_variance / 2)


def _hidden(weights: Weights, site: Features) -> Latent:
    return jax.nn.softplus(product(site, weights["hidden.kernel"]))


def _normalised(weights: Weights, hidden: Latent, where: Bool[Array, " examples"]) -> Weights:
    """The weights with batch normalisation over these rows folded into the two output layers."""

    def average(values: Array) -> Array:
        return ratio(fill(values, where).mean(1).sum(0), where.sum())

    folded = dict(weights)
    for name in _OUTPUTS:
        outputs = product(hidden, weights[f"{name}.kernel"])
        centre = average(outputs)
        scale = jax.lax.rsqrt(average(jnp.square(outputs - centre[None, None])) + _NORM_EPSILON)
        folded[f"{name}.kernel"] = weights[f"{name}.kernel"] * scale[None]
        folded[f"{name}.bias"] = weights[f"{name}.bias"] - centre * scale
    return folded
