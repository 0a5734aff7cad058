"""The four terms of CUE's loss (Li et al., 2023): γ₁·reconstruction + γ₂·KL − γ₃·entropy + γ₄·orthogonality."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import fill, floats, masked_mean, norm


def cue_reconstruction(reconstructed: ArrayLike, features: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """The mean of (e′ − e)² over rows and dimensions. Shapes: (rows, ..., width) twice → ().

    Summed over dimensions, as the paper writes it, this term drowns the others.
    """
    squares = jnp.square(fill(floats(reconstructed), where) - fill(floats(features), where))
    return masked_mean(squares.reshape(len(squares), -1).mean(-1), where)


def cue_divergence(new_logits: ArrayLike, logits: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """The mean of KL(p′ ‖ p) = Σₖ p′ₖ log(p′ₖ / pₖ), in nats. Shapes: (rows, classes) twice → ()."""
    new, old = (jax.nn.log_softmax(fill(floats(each), where)) for each in (new_logits, logits))
    return masked_mean((jnp.exp(new) * (new - old)).sum(-1), where)


def cue_entropy(new_logits: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """The mean of −Σₖ p′ₖ log p′ₖ, in nats. Shapes: (rows, classes) → ()."""
    new = jax.nn.log_softmax(fill(floats(new_logits), where))
    return masked_mean(-(jnp.exp(new) * new).sum(-1), where)


def cue_orthogonality(decoder: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """‖I − WWᵀ‖, the Frobenius norm, over the unmasked rows of W. Shapes: (latent, width) → ().

    >>> float(cue_orthogonality(jnp.eye(2, 3)))
    0.0
    """
    decoder = fill(floats(decoder), where)
    gram = jnp.matmul(decoder, decoder.T, precision="highest")
    return norm(fill(jnp.eye(len(decoder)), where) - gram, axis=None)
