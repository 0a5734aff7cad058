"""Seeded simulations with a known truth."""

import numpy as np
import pytest

from cue_jax.statistics.abstention import choose_threshold
from cue_jax.statistics.conformal import fit_label_sets

GRID = np.linspace(0.5, 1, 2001)
# The chance of an error at each confidence, which is uniform from 0.5 to 1.
WORLDS = {
    "calibrated": lambda confidence: 1 - confidence,
    "just over the limit everywhere": lambda confidence: np.full_like(confidence, 0.101),
    "surest rows worst": lambda confidence: np.where(confidence > 0.95, 0.25, 0.5 * (1 - confidence)),
}


def simulate(world, rows, trials=400):
    """The true error and coverage of each trial's threshold, at a limit of 0.1."""
    generator, outcomes = np.random.default_rng(0), []
    for _ in range(trials):
        reference, confidence = generator.uniform(0.5, 1, (2, rows))
        correct = generator.random(rows) > WORLDS[world](confidence)
        answered = GRID[choose_threshold(confidence, correct, reference, max_risk=0.1, assurance=0.9).answers(GRID)]
        outcomes.append((WORLDS[world](answered).mean() if len(answered) else 0, len(answered) / len(GRID)))
    return np.transpose(outcomes)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("rows", [200, 3000])
def test_the_limit_on_risk_fails_no_more_often_than_stated(world, rows):
    assert (simulate(world, rows)[0] > 0.1).mean() <= 0.1 + 0.015  # One standard error of the simulation.


def test_the_threshold_answers_nearly_as_many_rows_as_the_best_one():
    assert simulate("calibrated", 3000, 50)[1].mean() > 0.8 * 0.4


def test_a_target_out_of_reach_names_one_within_reach():
    generator = np.random.default_rng(0)
    reference, confidence = generator.uniform(0.5, 1, (2, 500))
    correct = generator.random(500) > 0.2
    rule = choose_threshold(confidence, correct, reference, max_risk=0.05, assurance=0.9)
    assert not rule.answers(np.ones(1)).any()
    assert f"--max-risk {rule.reachable_risk:g}" in rule.why_none()
    assert (
        choose_threshold(confidence, correct, reference, max_risk=rule.reachable_risk, assurance=0.9).threshold
        is not None
    )


@pytest.mark.parametrize(("rows", "passes"), [(44, False), (45, True)])
def test_the_rows_needed_are_exact(rows, passes):
    confidence = np.linspace(0.6, 1, rows)
    rule = choose_threshold(confidence, np.ones(rows, bool), confidence, max_risk=0.05, assurance=0.9)
    assert (rule.threshold is not None) == passes  # 0.95⁴⁴ is above 0.1, and 0.95⁴⁵ below.
    assert passes or "at least 45 rows" in rule.why_none()


@pytest.mark.parametrize("rows", [9, 50, 500])
def test_label_sets_cover_at_the_asked_rate_for_a_miscalibrated_model(rows):
    generator, covered = np.random.default_rng(0), []
    for _ in range(400):
        logits = generator.normal(size=(rows + 200, 5))
        labels = (logits + generator.gumbel(size=logits.shape)).argmax(-1)
        probabilities = np.exp(3 * logits) / np.exp(3 * logits).sum(-1, keepdims=True)
        members = fit_label_sets(probabilities[:rows], labels[:rows], 0.9).members(probabilities[rows:])
        covered.append(members[np.arange(200), labels[rows:]].mean())
    margin = 3 * np.std(covered) / 20
    assert 0.9 - margin <= np.mean(covered) <= 0.9 + 1 / (rows + 1) + margin


def test_too_few_rows_give_sets_of_every_class():
    probabilities = np.array([[1.0, 0.0, 0.0]] * 4)
    sets = fit_label_sets(probabilities, np.zeros(4, int), 0.9)
    assert sets.members(probabilities).all()
    assert sets.rows_needed == 9
