"""Labels that are distributions, such as annotators' shares of votes."""

import jax
import numpy as np
import pytest
import scipy.special

import cue_jax
from cue_jax.errors import InputError
from tests.support import FIXTURES, SINGLES

GENERATOR = np.random.default_rng(0)
LOGITS = (3 * GENERATOR.standard_normal((30, 3))).astype(np.float32)
PROBABILITIES = scipy.special.softmax(LOGITS, -1)
VOTES = GENERATOR.multinomial(5, scipy.special.softmax(LOGITS.astype(float) / 2, -1))
# Each vote as a row of its own.
ROWS, CLASSES = (np.repeat(indices.ravel(), VOTES.ravel()) for indices in np.indices(VOTES.shape))

OF_LOGITS = (cue_jax.negative_log_likelihood, cue_jax.search_temperature)
OF_PROBABILITIES = (
    cue_jax.accuracy,
    cue_jax.macro_f1,
    cue_jax.brier_score,
    cue_jax.expected_calibration_error,
    cue_jax.maximum_calibration_error,
    cue_jax.classwise_calibration_error,
    cue_jax.equal_mass_calibration_error,
    cue_jax.area_under_risk_coverage,
    cue_jax.error_detection_auroc,
)


@pytest.mark.parametrize("metric", [*OF_LOGITS, *OF_PROBABILITIES])
def test_a_metric_is_that_of_every_vote_as_a_row(metric):
    scores = LOGITS if metric in OF_LOGITS else PROBABILITIES
    expected = float(jax.jit(metric)(scores[ROWS], CLASSES))
    for labels in (VOTES / 5, VOTES.astype(float)):
        assert jax.jit(metric)(scores, labels) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("metric", [*OF_LOGITS, *OF_PROBABILITIES])
def test_a_row_with_no_votes_is_ignored_and_a_share_that_cannot_be_gives_nan(metric):
    scores = LOGITS if metric in OF_LOGITS else PROBABILITIES

    def with_first_row(shares):
        return float(jax.jit(metric)(scores, np.vstack([shares, VOTES[1:] / 5])))

    assert with_first_row([0, 0, 0]) == pytest.approx(float(jax.jit(metric)(scores[1:], VOTES[1:] / 5)), abs=1e-5)
    assert np.isnan([with_first_row([1.5, -0.5, 0]), with_first_row([1, np.nan, 0])]).all()


def test_accuracy_and_ece_by_hand():
    probabilities, shares = np.array([[0.9, 0.1], [0.35, 0.65]]), np.array([[0.6, 0.4], [0.2, 0.8]])
    assert cue_jax.accuracy(probabilities, shares) == pytest.approx((0.6 + 0.8) / 2)
    assert cue_jax.expected_calibration_error(probabilities, shares) == pytest.approx((0.3 + 0.15) / 2)


def test_a_masked_row_and_a_class_that_is_ruled_out_change_nothing():
    logits = np.array([[0, 0, -np.inf], [np.nan] * 3])
    shares = np.array([[0.5, 0.5, 0], [np.nan] * 3])
    assert cue_jax.negative_log_likelihood(logits, shares, where=[True, False]) == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([0.0, 1.0]), "could be class numbers or one class's shares"),
        (np.array([[0, 1], [1, 1]]), "could be votes or several labels"),
        (np.array([[0.0], [1.0]]), "Expected shapes"),
    ],
)
def test_labels_that_could_be_read_either_way_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        cue_jax.accuracy(np.eye(2), labels)


@pytest.fixture(scope="module")
def model(two_layers):
    return cue_jax.load(two_layers)


def loss_of(objective, model, labels):
    return jax.jit(objective)(model.classifier, model.batch(SINGLES, labels), jax.random.key(0))


@pytest.mark.parametrize(
    "objective", [cue_jax.CME(weight=1, scale="batch", label_smoothing=0.1), cue_jax.ManifoldMixup()], ids=type
)
def test_an_objective_reads_a_certain_distribution_as_its_class(objective, model):
    classes = np.array([0, 1, 1, 0])
    as_numbers = loss_of(objective, model, classes)
    as_shares = loss_of(objective, model, np.eye(len(model.labels))[classes])
    for name, term in as_numbers.terms.items():
        assert as_shares.terms[name] == pytest.approx(float(term), rel=1e-5)


def test_cross_entropy_takes_the_shares_and_the_hinge_their_majority(model):
    shares = np.random.default_rng(1).dirichlet(np.ones(len(model.labels)), 4)
    objective = cue_jax.ConfidenceHinge(weight=1)
    loss = loss_of(objective, model, shares)
    expected = -(shares * scipy.special.log_softmax(np.asarray(loss.logits), -1)).sum(-1).mean()
    assert loss.terms["cross_entropy"] == pytest.approx(expected, rel=1e-5)
    assert loss.terms["hinge"] == pytest.approx(loss_of(objective, model, shares.argmax(-1)).terms["hinge"])


def test_a_batch_refuses_what_is_no_distribution():
    model = cue_jax.load(FIXTURES / "bert")
    several = np.ones((4, len(model.labels)), int)
    with pytest.raises(InputError, match="add up to 1"):
        model.batch(SINGLES, several)
    batch = model.batch(SINGLES, [0] * 4)._replace(labels=several)
    for objective in (cue_jax.CrossEntropy(), cue_jax.CME()):
        with pytest.raises(InputError, match="floats"):
            jax.eval_shape(objective, model.classifier, batch, None)
