"""UFI (Algorithm 1 of the CUE paper) on a model with a plug-in."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.data.tokenizer import Tokenized
from cue_jax.devices.inference import in_chunks
from cue_jax.errors import require
from cue_jax.functional.ufi import ufi_dimension_scores, ufi_token_scores
from cue_jax.models.classifier import Features
from cue_jax.models.encoder import Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.readout import Readout


def require_plugin(predictor: Predictor, layer: int | None) -> None:
    name, layers = predictor.checkpoint.name, predictor.inference.architecture.layers
    require(
        predictor.calibration.plugin is not None,
        f"UFI reads a CUE plug-in, and {name} has none. `cue-jax calibrate` fits one; --method verified needs none.",
    )
    require(layer is None or 0 <= layer <= layers, f"--layer must be from 0 (the embeddings) to {layers} for {name}.")


def token_scores(
    predictor: Predictor, tokenized: Tokenized, features: np.ndarray, *, alpha: int, layer: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's score, and each latent dimension's, of shape (examples, choices, latent)."""
    latent, dimensions = in_chunks(functools.partial(_dimensions, predictor.readout), features)
    decoder = (predictor.calibration.plugin_weights or {})["decoder"]
    scores = predictor.inference.by_token(
        _tokens, tokenized, (latent, dimensions), (decoder, np.int32(alpha)), layer=layer
    )
    return scores, dimensions


@jax.jit
def _dimensions(readout: Readout, features: Features) -> tuple[Array, Array]:
    plugin, weights = readout.plugin, readout.weights
    assert plugin is not None
    assert weights is not None
    latent = plugin.encode(weights, features, readout.head)
    return latent, ufi_dimension_scores(plugin.site(features, readout.head), latent, weights["decoder"])


def _tokens(
    encoder: Encoder, tokens: Tokens, by_slot: tuple[Array, Array], shared: tuple[Array, int], *, layer: int | None
) -> Float[Array, "rows length"]:
    (latent, dimensions), (decoder, alpha) = by_slot, shared
    states = encoder.run(encoder.embed(tokens), tokens, stop=layer, all_tokens=True)
    scores = ufi_token_scores(states[:, None], latent, decoder, dimensions, alpha=alpha)
    return jnp.where(tokens.membership(), scores, 0).sum(1)
