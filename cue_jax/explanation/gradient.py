"""How strongly each token's embedding moves the entropy, from one backward pass."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.calibration.decide import Policy
from cue_jax.calibration.evidence import Evidence, with_features
from cue_jax.data.chunks import in_chunks
from cue_jax.data.tokenizer import Tokenized
from cue_jax.functional.masking import norm
from cue_jax.models.classifier import Head
from cue_jax.models.encoder import HEAD_INPUT, Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.prediction.predictor import Predictor


def token_gradients(
    predictor: Predictor, tokenized: Tokenized, evidence: Evidence, questions: np.ndarray
) -> np.ndarray:
    """The norm of the calibrated entropy's gradient by each token's word embedding, for one question a row."""
    policy = Policy(predictor.calibration.policy.calibrator, link=predictor.calibration.link)
    features = with_features(evidence, (HEAD_INPUT, *policy.features)).features
    slopes = in_chunks(lambda rows: _entropy_slopes(policy, evidence.head, *rows), (features, questions))
    return predictor.network.inference.by_token(_pulled_back, tokenized, slopes)


@jax.jit
def _entropy_slopes(policy: Policy, head: Head, features: dict[str, Array], questions: Array) -> dict[str, Array]:
    # A question's choices may be packed into different batches, so the chain rule is cut at the features.
    def total_entropy(features: dict[str, Array]) -> Array:
        logits = policy.logits(Evidence(head(features[HEAD_INPUT]), features, head))
        return jnp.take_along_axis(policy.link.entropies(logits), questions[:, None], -1).sum()

    return jax.grad(total_entropy)(features)


def _pulled_back(
    encoder: Encoder, tokens: Tokens, slopes: dict[str, Float[Array, "rows slots width"]], _: None
) -> Float[Array, "rows length"]:
    def features(words: Array) -> dict[str, Array]:
        return encoder.features(encoder.embed(tokens, words=words), tokens, names=list(slopes))

    return norm(jax.vjp(features, encoder.words(tokens.ids))[1](slopes)[0])
