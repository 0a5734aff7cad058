import jax
import numpy as np
import pytest

from cue_jax.devices.mesh import Devices
from cue_jax.models.inference import for_inference
from cue_jax.models.loading import weights
from cue_jax.models.tokenizer import Tokenizer
from tests.support import FIXTURES, SINGLES, open_checkpoint, packed


# ModernBERT's layers have no biases, and DeBERTa's also project distances.
@pytest.mark.parametrize("family", ["deberta-v2", "modernbert"])
@pytest.mark.parametrize("length", [32, 96])
def test_the_layers_for_a_cpu_give_the_features_and_gradients_of_the_usual_ones(family, length):
    checkpoint = open_checkpoint(FIXTURES / family)
    encoder = weights.load_classifier(checkpoint).encoder
    tokens = packed(Tokenizer.load(checkpoint), SINGLES[:1], [0], length=length).tokens

    @jax.jit
    def outcome(encoder):
        features, pull_back = jax.vjp(lambda states: encoder.run(states, tokens)[0, 0], encoder.embed(tokens))
        return features, *pull_back(features**2)

    for_cpu = for_inference(encoder, Devices(jax.local_devices(backend="cpu")[:1]))
    assert jax.tree.structure(for_cpu) != jax.tree.structure(encoder)
    for actual, expected in zip(outcome(for_cpu), outcome(encoder), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
