"""The penalties that both recipes of CUE share, and that its ablations swap."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Bool

from cue_jax.functional.cue import cue_orthogonality
from cue_jax.functional.priors import diffusion_discrepancy, gaussian_divergence
from cue_jax.methods.plugin import Latent, Plugin, Weights
from cue_jax.methods.settings import may_count, require_setting
from cue_jax.methods.step import gathered
from cue_jax.models.dropout import Key

_DIRICHLET_CONCENTRATION = 0.1
_QUANTILES = 16_384


@dataclasses.dataclass(frozen=True, kw_only=True)
class Autoencoder(Plugin):
    orthogonality: float = 1.0
    """γ₄, the weight of ‖I − WWᵀ‖."""
    gaussian_prior: float = 0.0
    """Ablation: the weight of the KL divergence from z to N(0, I)."""
    wasserstein: float = 0.0
    """Ablation: the weight of the MMD between softmax(z) and Dirichlet(0.1) samples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for field in ("orthogonality", "gaussian_prior", "wasserstein"):
            require_setting(getattr(self, field) >= 0, f"plugin.{field} must not be negative.")

    def penalties(
        self,
        weights: Weights,
        posterior: tuple[Latent, Latent, Latent],
        where: Bool[Array, " examples"],
        key: Key,
        axis_name: str | None,
    ) -> tuple[Array, dict[str, Array]]:
        """The weighted sum of the penalties, and each one, from z's (mean, log-variance, sample)."""
        terms = {"orthogonality": cue_orthogonality(weights["decoder"])}
        if may_count(self.gaussian_prior) or may_count(self.wasserstein):
            posterior, where = gathered((posterior, where), axis_name)
            where = jnp.repeat(where, posterior[0].shape[1])
            mean, log_variance, latent = (part.reshape(len(where), -1) for part in posterior)
        if may_count(self.gaussian_prior):
            terms["gaussian_prior"] = gaussian_divergence(mean, log_variance, where=where)
        if may_count(self.wasserstein):
            prior_key = jax.random.key(0) if key is None else jax.random.fold_in(key, 1)
            terms["wasserstein"] = diffusion_discrepancy(latent, dirichlet(prior_key, latent.shape), where=where)
        return jnp.stack([getattr(self, name) * term for name, term in terms.items()]).sum(), terms


def dirichlet(key: Array, shape: tuple[int, ...]) -> Array:
    """Normalised gamma draws, from a table of quantiles: `jax.random.dirichlet` loops over each value on a CPU."""
    gammas = scipy.special.gammaincinv(_DIRICHLET_CONCENTRATION, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    return jax.nn.softmax(jnp.asarray(np.log(gammas), jnp.float32)[jax.random.bits(key, shape) % _QUANTILES])
