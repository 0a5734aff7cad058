"""CUE (Li et al., 2023), with the loss of the paper's text."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cue_jax.functional.cue import cue_divergence, cue_entropy, cue_reconstruction
from cue_jax.functional.masking import fill
from cue_jax.methods.autoencoder import Autoencoder
from cue_jax.methods.plugin import FeatureBatch, Latent, Weights, affine, noise, principal_directions, product
from cue_jax.methods.settings import require_setting
from cue_jax.methods.step import Loss, overall_mean
from cue_jax.models.classifier import Features, Head
from cue_jax.models.dropout import Key


@dataclasses.dataclass(frozen=True, kw_only=True)
class CUE(Autoencoder):
    """A VAE that keeps the frozen model's labels and raises its entropy. It reads no gold labels."""

    name: ClassVar[str] = "cue"
    multi_label: ClassVar[bool] = True

    reconstruction: float = 0.1
    """γ₁, the weight of the mean of (e′ − e)²."""
    divergence: float = 1.0
    """γ₂, the weight of the KL divergence from the new probabilities to the frozen model's."""
    entropy: float | None = None
    """γ₃, the reward for entropy. None: γ₂·(T − 1), from the fitted temperature T."""
    noise: float = 0.1
    """z's standard deviation at the start of training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self.noise > 0, "plugin.noise must be above 0.")
        for field in ("reconstruction", "divergence", "entropy"):
            weight = getattr(self, field)
            require_setting(weight is None or weight >= 0, f"plugin.{field} must not be negative.")

    def tuned(self, temperature: float) -> Self:
        # γ₂·KL − γ₃·H is least at the frozen probabilities with a temperature of 1 + γ₃/γ₂.
        excess = (temperature - 1 + abs(temperature - 1)) / 2  # max(T − 1, 0), for a float and a tracer alike.
        entropy = self.divergence * excess if self.entropy is None else self.entropy
        return dataclasses.replace(self, entropy=entropy)

    def init(self, features: Features, key: Array, head: Head) -> Weights:
        decoder = principal_directions(features, self.latent)
        return {
            "mean.kernel": decoder.T,
            "mean.bias": jnp.zeros(len(decoder)),
            "log_variance.kernel": jnp.zeros_like(decoder.T),
            "log_variance.bias": jnp.full(len(decoder), 2 * jnp.log(self.noise), jnp.float32),
            "decoder": decoder,
        }

    def encode(self, weights: Weights, features: Features, head: Head) -> Latent:
        return affine(weights, "mean", features)

    def __call__(
        self, weights: Weights, batch: FeatureBatch, key: Key, head: Head, *, axis_name: str | None = None
    ) -> Loss:
        if self.entropy is None:
            raise ValueError("CUE's `entropy` weight is unset: give it, or use `.tuned(temperature)`.")
        head, features = jax.lax.stop_gradient((head, fill(batch.features, batch.where)))
        mean, log_variance = self.encode(weights, features, head), affine(weights, "log_variance", features)
        latent = mean + noise(key, mean.shape) * jnp.exp(log_variance / 2)
        rebuilt = product(latent, weights["decoder"])
        logits = head(rebuilt)
        # Independent labels each have their own divergence and entropy, and these add up.
        new, old = map(head.architecture.link.questions, (logits, head(features)))
        terms = {
            "reconstruction": cue_reconstruction(rebuilt, features, where=batch.where),
            "divergence": new.shape[1] * cue_divergence(new, old, where=batch.where),
            "entropy": new.shape[1] * cue_entropy(new, where=batch.where),
        }
        terms = overall_mean(terms, batch.where, axis_name)
        penalty, penalties = self.penalties(weights, (mean, log_variance, latent), batch.where, key, axis_name)
        value = (
            self.reconstruction * terms["reconstruction"]
            + self.divergence * terms["divergence"]
            - self.entropy * terms["entropy"]
            + penalty
        )
        return Loss(value, terms | penalties, logits)
