"""CME's attribution: attention × the gradient of one logit by it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.calibration.evidence import Evidence
from cue_jax.data.chunks import in_chunks
from cue_jax.data.tokenizer import Tokenized
from cue_jax.functional.cme import cme_attribution
from cue_jax.methods.cme import watched_pass
from cue_jax.models.classifier import Head
from cue_jax.models.encoder import HEAD_INPUT, Encoder
from cue_jax.models.inputs import Tokens
from cue_jax.prediction.network import Network


def token_attributions(network: Network, tokenized: Tokenized, evidence: Evidence, classes: np.ndarray) -> np.ndarray:
    """Of the model's own logit for one class a row, before any calibrator."""
    slopes = in_chunks(lambda rows: _logit_slopes(evidence.head, *rows), (evidence.features[HEAD_INPUT], classes))
    return network.inference.by_token(_attributions, tokenized, slopes)


@jax.jit
def _logit_slopes(head: Head, features: Array, classes: Array) -> Array:
    return jax.grad(lambda features: jnp.take_along_axis(head(features), classes[:, None], -1).sum())(features)


def _attributions(
    encoder: Encoder, tokens: Tokens, slopes: Float[Array, "rows slots width"], _: None
) -> Float[Array, "rows length"]:
    pull_back, attention = watched_pass(encoder, tokens, None)[1:]
    return cme_attribution(attention, *pull_back(slopes), where=tokens.membership() & tokens.typed[:, None]).sum(1)
