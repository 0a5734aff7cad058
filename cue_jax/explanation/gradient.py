"""How strongly each token's embedding moves the entropy, from one backward pass."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.data.tokenizer import Tokenized
from cue_jax.devices.inference import in_chunks
from cue_jax.functional.masking import norm
from cue_jax.models.classifier import Features
from cue_jax.models.encoder import Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.readout import Readout


def token_gradients(predictor: Predictor, tokenized: Tokenized, features: np.ndarray) -> np.ndarray:
    """The norm of the calibrated entropy's gradient by each token's word embedding."""
    slopes = in_chunks(
        functools.partial(_entropy_slopes, predictor.readout, method=predictor.calibration.method), features
    )
    return predictor.inference.by_token(_pulled_back, tokenized, slopes)


@functools.partial(jax.jit, static_argnames="method")
def _entropy_slopes(readout: Readout, features: Features, method: str) -> Features:
    # A question's choices may be packed into different batches, so the chain rule is cut at the features.
    def total_entropy(features: Features) -> Array:
        log_probabilities = jax.nn.log_softmax(readout.logits(features, method))
        return -(jnp.exp(log_probabilities) * log_probabilities).sum() / jnp.log(log_probabilities.shape[-1])

    return jax.grad(total_entropy)(features)


def _pulled_back(
    encoder: Encoder, tokens: Tokens, slopes: Float[Array, "rows slots width"], _: None
) -> Float[Array, "rows length"]:
    def features(words: Array) -> Array:
        return encoder.run(encoder.embed(tokens, words=words), tokens)

    return norm(jax.vjp(features, encoder.words(tokens.ids))[1](slopes)[0])
