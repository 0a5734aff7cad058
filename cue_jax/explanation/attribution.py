"""Attribution methods that score each token in one pass: the entropy's gradient, CME's attention, and UFI."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cue_jax.calibration.calibrators.base import FittedCalibrator, Weights
from cue_jax.devices.shapes import in_chunks
from cue_jax.errors import require
from cue_jax.functional.cme import cme_attribution
from cue_jax.functional.masking import norm
from cue_jax.functional.ufi import ufi_dimension_scores, ufi_token_scores
from cue_jax.methods.cme import watched_pass
from cue_jax.methods.plugin import Plugin
from cue_jax.models.classifier import Head
from cue_jax.models.encoder import HEAD_INPUT, Encoder
from cue_jax.models.evidence import Evidence, over_rows, with_features
from cue_jax.models.inputs import Tokens
from cue_jax.models.links import Link
from cue_jax.models.tokenizer import Tokenized
from cue_jax.prediction.predictor import Predictor
from cue_jax.spelling import flag


def token_gradients(
    predictor: Predictor, tokenized: Tokenized, evidence: Evidence, questions: np.ndarray
) -> np.ndarray:
    """The norm of the calibrated entropy's gradient by each token's word embedding, for one question a row."""
    calibrator, link = predictor.calibration.calibrator, predictor.calibration.link
    names = () if calibrator is None else calibrator.features
    features = with_features(evidence, (HEAD_INPUT, *names)).features
    by_features = functools.partial(_entropy_gradients, calibrator, link, evidence.head)
    gradients = in_chunks(lambda rows: by_features(*rows), (features, questions))
    return predictor.network.inference.by_token(_pulled_back, tokenized, gradients)


@jax.jit
def _entropy_gradients(
    calibrator: FittedCalibrator | None, link: Link, head: Head, features: dict[str, Array], questions: Array
) -> dict[str, Array]:
    # A question's choices may be packed into different batches, so the chain rule is cut at the features.
    def total_entropy(features: dict[str, Array]) -> Array:
        logits = _logits(calibrator, head, features)
        return jnp.take_along_axis(link.entropies(logits), questions[:, None], -1).sum()

    return jax.grad(total_entropy)(features)


def _pulled_back(
    encoder: Encoder, tokens: Tokens, gradients: dict[str, Float[Array, "rows slots width"]], shared: None
) -> Float[Array, "rows length"]:
    def features(words: Array) -> dict[str, Array]:
        return encoder.features(encoder.embed(tokens, words=words), tokens, names=list(gradients))

    _, pull_back = jax.vjp(features, encoder.words(tokens.ids))
    (word_gradients,) = pull_back(gradients)
    return norm(word_gradients)


def token_attributions(
    predictor: Predictor, tokenized: Tokenized, evidence: Evidence, classes: np.ndarray
) -> np.ndarray:
    """CME's attribution (Li et al., 2022) of one class's logit a row. Only a zero-shot model's is calibrated first."""
    calibrator = predictor.calibration.calibrator if predictor.calibration.zero_shot else None
    features = with_features(evidence, (HEAD_INPUT, *(calibrator.features if calibrator else ()))).features
    gradients = in_chunks(lambda rows: _logit_gradients(calibrator, evidence.head, *rows), (features, classes))
    return predictor.network.inference.by_token(_attributions, tokenized, gradients)


@jax.jit
def _logit_gradients(
    calibrator: FittedCalibrator | None, head: Head, features: dict[str, Array], classes: Array
) -> Array:
    def total_logit(features: dict[str, Array]) -> Array:
        return jnp.take_along_axis(_logits(calibrator, head, features), classes[:, None], -1).sum()

    return jax.grad(total_logit)(features)[HEAD_INPUT]


def _logits(calibrator: FittedCalibrator | None, head: Head, features: dict[str, Array]) -> Array:
    logits = head(features[HEAD_INPUT])
    return logits if calibrator is None else calibrator(Evidence(logits, features, head))


def _attributions(
    encoder: Encoder, tokens: Tokens, gradients: Float[Array, "rows slots width"], shared: None
) -> Float[Array, "rows length"]:
    _, pull_back, attention = watched_pass(encoder, tokens, None)
    typed = tokens.membership() & tokens.typed[:, None]
    return cme_attribution(attention, *pull_back(gradients), where=typed).sum(1)


def require_serves_ufi(predictor: Predictor, layer: int | None) -> None:
    name = predictor.name
    layers = predictor.network.checkpoint.architecture.layers
    require(
        not predictor.calibration.zero_shot,
        f"UFI explains a model's own head, and that of {name} only knows the classes' names. Use "
        f"{flag('--method', 'verified')}, or fit with {flag('--finetune', True)}.",
    )
    require(
        layer is None or 0 <= layer <= layers,
        f"{flag('--layer')} must be from 0 (the embeddings) to {layers} for {name}.",
    )


def token_scores(
    predictor: Predictor, tokenized: Tokenized, evidence: Evidence, *, alpha: int, layer: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """UFI (Li et al., 2023): each token's score, and each latent dimension's, of shape (rows, choices, latent)."""
    assert predictor.calibration.plugin is not None
    plugin, weights = predictor.calibration.plugin
    latent, dimensions = over_rows(functools.partial(scored_dimensions, plugin, weights), evidence)
    if layer is None:
        # The states that the last layer reads, as in the paper's footnote 3.
        layer = predictor.network.checkpoint.architecture.layers - 1
    scores = predictor.network.inference.by_token(
        _tokens, tokenized, (latent, dimensions), (weights["decoder"], np.int32(alpha)), layer=layer
    )
    return scores, dimensions


@functools.partial(jax.jit, static_argnums=0)
def scored_dimensions(plugin: Plugin, weights: Weights, evidence: Evidence) -> tuple[Array, Array]:
    """The latent vector, and each of its dimensions' scores."""
    features, head = evidence.features[HEAD_INPUT], evidence.head
    assert head is not None
    latent = plugin.encode(weights, features, head)
    return latent, ufi_dimension_scores(plugin.site(features, head), latent, weights["decoder"])


def _tokens(
    encoder: Encoder, tokens: Tokens, by_slot: tuple[Array, Array], shared: tuple[Array, int], *, layer: int
) -> Float[Array, "rows length"]:
    latent, dimensions = by_slot
    decoder, alpha = shared
    states = encoder.run(encoder.embed(tokens), tokens, stop=layer, all_tokens=True)
    scores = ufi_token_scores(states[:, None], latent, decoder, dimensions, alpha=alpha)
    return jnp.where(tokens.membership(), scores, 0).sum(1)
