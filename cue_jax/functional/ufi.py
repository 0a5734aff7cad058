"""Uncertain Feature Identification: Algorithm 1 of the CUE paper."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from cue_jax.functional.masking import fill, floats


def ufi_dimension_scores(
    features: ArrayLike, latent: ArrayLike, decoder: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """Each latent dimension's ⟨e′ − e, r_d⟩, where r_d = z_d·W_d and e′ = zW; 0 for a masked row.

    Shapes: e (..., width), z (..., latent), W (latent, width), `where` (...) → (..., latent).
    """
    latent, decoder = fill(floats(latent), where), floats(decoder)
    change = latent @ decoder - fill(floats(features), where)
    return latent * (change @ decoder.T)


def ufi_token_scores(
    states: ArrayLike,
    latent: ArrayLike,
    decoder: ArrayLike,
    dimension_scores: ArrayLike,
    *,
    alpha: int = 10,
    where: ArrayLike | None = None,
) -> Array:
    """Each token's ⟨Σ r_d, state⟩, summed over the `alpha` highest-scoring dimensions; 0 for a masked token.

    Shapes: states (..., tokens, width), z and scores (..., latent), W (latent, width),
    `where` (..., tokens) → (..., tokens).
    """
    rank = jnp.argsort(jnp.argsort(-floats(dimension_scores)))
    direction = jnp.where(rank < alpha, floats(latent), 0) @ floats(decoder)
    return fill(jnp.einsum("...tw,...w->...t", fill(floats(states), where), direction), where)
