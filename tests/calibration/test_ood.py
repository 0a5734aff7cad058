"""Out-of-distribution scores, against SciPy and scikit-learn, and rejection in seeded simulations."""

import dataclasses

import numpy as np
import pytest
import scipy.spatial
from sklearn.covariance import LedoitWolf
from sklearn.preprocessing import normalize

from cue_jax.calibration.rules.base import ScoredRows
from cue_jax.calibration.rules.ood import OODDetector, fit_detector
from tests.calibration.worlds import drawn, ruled


def test_it_is_the_rank_of_the_mahalanobis_distance_to_the_nearest_predicted_class():
    fit_set, ordinary, new = (drawn(100, seed, hidden=4) for seed in range(3))

    predicted = fit_set.evidence.logits.argmax(-1)

    def view(rows, names):
        return normalize(sum(rows.evidence.features[name][:, 0] for name in names))

    def distances(rows, names):
        fitted = view(fit_set, names)
        centres = np.stack([fitted[predicted == index].mean(0) for index in range(3)])
        inverse = LedoitWolf().fit(fitted - centres[predicted]).precision_
        return scipy.spatial.distance.cdist(view(rows, names), centres, "mahalanobis", VI=inverse).min(-1) ** 2

    usual, expected = (
        distances(rows, ("lower", "middle", "upper")) ** 0.75 * distances(rows, ("head_input",)) ** 0.25
        for rows in (ordinary, new)
    )
    detector = fit_detector(fit_set).scaled_on(ordinary.evidence)
    measured = detector.distances(new.evidence)
    np.testing.assert_allclose(measured, expected, rtol=1e-3)
    np.testing.assert_allclose(detector.score(measured), (usual < expected[:, None]).mean(-1), atol=0.011)


def test_rows_that_do_not_vary_give_finite_scores():
    rows = drawn(100)
    for values in rows.evidence.features.values():
        values[:] = 1
    detector = fit_detector(rows).scaled_on(rows.evidence)
    assert isinstance(detector, OODDetector)
    assert all(np.isfinite(array).all() for array in detector)


def with_rejection(generator, rows, error_at, share):
    """Distances are uniform, so the true share that is rejected is known."""
    distances, confidence = generator.random(rows), generator.uniform(0.5, 1, rows)
    wrong = generator.random(rows) < error_at(distances)
    held_out = ScoredRows(
        wrong.astype(int), np.zeros(rows, int), confidence, confidence, distances.argsort().argsort() / rows
    )
    fit_set = dataclasses.replace(held_out, confidence=generator.uniform(0.5, 1, rows))
    calibration = ruled(fit_set, held_out, max_risk=0.1, unfamiliar=share)
    grid = np.linspace(0, 1, 2001)
    zeros = np.zeros(len(grid), int)
    new = ScoredRows(zeros, zeros, zeros + 1.0, zeros, np.searchsorted(np.sort(distances), grid) / rows)
    return calibration, grid, calibration.abstentions(new)


def test_rejection_costs_its_share_and_the_limit_holds_with_it():
    generator, refused, errors = np.random.default_rng(0), [], []

    def error_at(distance):
        """The strange rows are the right ones, so a limit that counted them would fail."""
        return np.where(distance > 0.6, 0.0, 0.102)

    for _ in range(300):
        _, grid, decisions = with_rejection(generator, 399, error_at, 0.4)
        refused.append(decisions["unfamiliar"].mean())
        errors.append(0 if decisions["abstain"].all() else error_at(grid[~decisions["abstain"]]).mean())
    assert np.mean(refused) == pytest.approx(0.4, abs=0.005)
    assert (np.array(errors) > 0.1).mean() <= 0.1


@pytest.mark.parametrize(("rows", "is_on"), [(98, False), (99, True)])
def test_too_few_rows_leave_rejection_off_and_say_so(rows, is_on):
    calibration, _, decisions = with_rejection(np.random.default_rng(0), rows, lambda _: 0, 0.01)
    assert decisions["unfamiliar"].any() == calibration.rejects_ood == is_on
    warned = {warning.kind: warning.figures for warning in calibration.warnings}
    assert warned.get("no_ood_rejection") == (None if is_on else {"rows": 98, "rows_needed": 99})


@pytest.mark.parametrize("rows", [6, 300])
def test_the_covariance_of_blocks_is_that_of_scikit_learn(rows):
    from sklearn.covariance import ledoit_wolf

    from cue_jax.calibration.rules.ood import shrunk_covariance

    points = np.random.default_rng(0).standard_normal((rows, 20)) * np.linspace(0.1, 3, 20)
    expected, _ = ledoit_wolf(points, assume_centered=True)
    np.testing.assert_allclose(shrunk_covariance(np.array_split(points, 4)), expected, atol=1e-10)
