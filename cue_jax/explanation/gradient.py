"""How strongly each token's embedding moves the entropy, from one backward pass."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.calibration.decide import Policy
from cue_jax.calibration.evidence import Evidence, over_rows, with_features
from cue_jax.data.tokenizer import Tokenized
from cue_jax.functional.masking import norm
from cue_jax.models.encoder import HEAD_INPUT, Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.prediction.predictor import Predictor


def token_gradients(predictor: Predictor, tokenized: Tokenized, evidence: Evidence) -> np.ndarray:
    """The norm of the calibrated entropy's gradient by each token's word embedding."""
    policy = Policy(predictor.calibration.policy.calibrator)
    slopes = over_rows(
        functools.partial(_entropy_slopes, policy), with_features(evidence, (HEAD_INPUT, *policy.features))
    )
    return predictor.network.inference.by_token(_pulled_back, tokenized, slopes)


@jax.jit
def _entropy_slopes(policy: Policy, evidence: Evidence) -> dict[str, Array]:
    # A question's choices may be packed into different batches, so the chain rule is cut at the features.
    def total_entropy(features: dict[str, Array]) -> Array:
        assert evidence.head is not None
        own = Evidence(evidence.head(features[HEAD_INPUT]), features, evidence.head)
        log_probabilities = jax.nn.log_softmax(policy.logits(own))
        return -(jnp.exp(log_probabilities) * log_probabilities).sum() / jnp.log(log_probabilities.shape[-1])

    return jax.grad(total_entropy)(evidence.features)


def _pulled_back(
    encoder: Encoder, tokens: Tokens, slopes: dict[str, Float[Array, "rows slots width"]], _: None
) -> Float[Array, "rows length"]:
    def features(words: Array) -> dict[str, Array]:
        return encoder.features(encoder.embed(tokens, words=words), tokens, names=list(slopes))

    return norm(jax.vjp(features, encoder.words(tokens.ids))[1](slopes)[0])
