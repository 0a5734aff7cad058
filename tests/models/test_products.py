import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cue_jax
from cue_jax.models.layers.products import product
from tests.support import FIXTURES, SINGLES


def rounded(values):
    return np.asarray(values).astype(jnp.bfloat16).astype(np.float64)


@pytest.mark.parametrize(
    ("pattern", "shapes"), [("ti,io->to", [(5, 7), (7, 3)]), ("rthd,ohd->rhto", [(2, 3, 4, 5), (6, 4, 5)])]
)
def test_a_bfloat16_product_and_its_gradients_round_only_their_inputs(pattern, shapes):
    generator = np.random.default_rng(0)
    left, right = (generator.standard_normal(shape, np.float32) for shape in shapes)
    output, pull_back = jax.vjp(lambda *inputs: product(pattern, *inputs, "bfloat16"), left, right)
    np.testing.assert_allclose(output, np.einsum(pattern, rounded(left), rounded(right)), atol=1e-5)

    cotangent = generator.standard_normal(output.shape, np.float32)
    _, exact = jax.vjp(lambda *inputs: jnp.einsum(pattern, *inputs), rounded(left), rounded(right))
    for actual, expected in zip(pull_back(cotangent), exact(rounded(cotangent).astype(np.float32)), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_prediction_rounds_the_weights_once_and_gives_the_classifiers_own_logits():
    model = cue_jax.load(FIXTURES / "bert", dtype="bfloat16")
    weights = model._predictor.network.inference._weights
    assert sum(weight.dtype == jnp.bfloat16 for weight in weights) == 6 * model.classifier.architecture.layers

    logits = [prediction.logits for prediction in model.predict(SINGLES)]
    own = jax.jit(lambda classifier, batch: classifier(batch))(model.classifier, model.batch(SINGLES, [0] * 4))
    np.testing.assert_allclose(logits, own, atol=0.02)
