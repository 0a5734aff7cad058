import numpy as np
import pytest
import scipy.spatial
from sklearn.covariance import LedoitWolf
from sklearn.preprocessing import normalize

from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.kept_rows import Calibrated, KeptRows
from cue_jax.calibration.novelty import Novelty, fit_novelty
from cue_jax.calibration.rule_setting import abstentions, with_rules
from cue_jax.calibration.state import Calibration
from tests.calibration.worlds import drawn


def test_it_is_the_rank_of_the_mahalanobis_distance_to_the_nearest_predicted_class():
    fitting, ordinary, new = (drawn(100, seed, hidden=4) for seed in range(3))

    predicted = fitting.evidence.logits.argmax(-1)

    def distances(rows, names):
        own, fitted = (normalize(sum(each.evidence.features[name][:, 0] for name in names)) for each in (rows, fitting))
        centres = np.stack([fitted[predicted == index].mean(0) for index in range(3)])
        inverse = LedoitWolf().fit(fitted - centres[predicted]).precision_
        return scipy.spatial.distance.cdist(own, centres, "mahalanobis", VI=inverse).min(-1) ** 2

    usual, expected = (
        distances(rows, ("lower", "middle", "upper")) ** 0.75 * distances(rows, ("head_input",)) ** 0.25
        for rows in (ordinary, new)
    )
    found = fit_novelty(fitting, ordinary.evidence).of_rows(new.evidence)
    np.testing.assert_allclose(found["distance"], expected, rtol=1e-3)
    np.testing.assert_allclose(found["novelty"], (usual < expected[:, None]).mean(-1), atol=0.011)


def test_rows_that_do_not_vary_give_finite_scores():
    rows = drawn(100)
    for values in rows.evidence.features.values():
        values[:] = 1
    novelty = fit_novelty(rows, rows.evidence)
    assert isinstance(novelty, Novelty)
    assert all(np.isfinite(own).all() for own in novelty)


def gated(generator, rows, error_at, share):
    """Distances are uniform, so the true share that a gate refuses is known."""
    distances, confidence = generator.random(rows), generator.uniform(0.5, 1, rows)
    wrong = generator.random(rows) < error_at(distances)
    held_out = Calibrated(
        wrong.astype(int), np.zeros(rows, int), confidence, confidence, distances.argsort().argsort() / rows
    )
    blank = Calibration(
        classes=("a", "b"),
        kept=KeptRows(held_out, np.arange(rows), held_out._replace(confidence=generator.uniform(0.5, 1, rows))),
    )
    calibration = with_rules(blank, Guarantees(max_risk=0.1, unfamiliar=share), has_model=True)
    grid = np.linspace(0, 1, 2001)
    zeros = np.zeros(len(grid), int)
    new = Calibrated(zeros, zeros, zeros + 1.0, zeros, np.searchsorted(np.sort(distances), grid) / rows)
    return calibration, grid, abstentions(calibration.rules, new)


def test_the_gate_costs_its_share_and_the_limit_holds_with_it():
    generator, refused, errors = np.random.default_rng(0), [], []

    def error_at(distance):
        """The strange rows are the right ones, so a limit that counted them would fail."""
        return np.where(distance > 0.6, 0.0, 0.102)

    for _ in range(300):
        _, grid, found = gated(generator, 399, error_at, 0.4)
        refused.append(found["unfamiliar"].mean())
        errors.append(0 if found["abstain"].all() else error_at(grid[~found["abstain"]]).mean())
    assert np.mean(refused) == pytest.approx(0.4, abs=0.005)
    assert (np.array(errors) > 0.1).mean() <= 0.1


@pytest.mark.parametrize(("rows", "is_on"), [(98, False), (99, True)])
def test_too_few_rows_leave_the_gate_off_and_say_so(rows, is_on):
    calibration, _, found = gated(np.random.default_rng(0), rows, lambda _: 0, 0.01)
    assert found["unfamiliar"].any() == calibration.has_gate == is_on
    assert ("takes 99 rows that set the rules, and there are 98" in "".join(calibration.warnings)) != is_on
