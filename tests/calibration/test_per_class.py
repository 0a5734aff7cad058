"""Limits and label sets for each class, in seeded simulations with rare classes."""

import numpy as np
import pytest
import scipy.special

from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.kept_rows import Calibrated, KeptRows
from cue_jax.calibration.rule_setting import abstentions, with_rules
from cue_jax.calibration.state import Calibration
from cue_jax.errors import InputError

CLASSES = tuple("abcdef")
SHARES = np.array([0.45, 0.25, 0.15, 0.1, 0.045, 0.005])


def ruled(fitting, rule_rows, **guarantees):
    kept = KeptRows(rule_rows, np.arange(len(rule_rows.labels)), fitting)
    return with_rules(Calibration(classes=CLASSES, kept=kept), Guarantees(**guarantees), has_model=False)


def draw(generator, rows, error_at):
    predicted, confidence = generator.choice(6, rows, p=SHARES), generator.uniform(0.5, 1, rows)
    labels = (predicted + (generator.random(rows) < error_at(predicted, confidence))) % 6
    return Calibrated(labels, predicted, confidence, confidence)


def true_errors(calibration, error_at):
    """By class, or NaN for one that is not answered."""
    return np.array(
        [
            np.nan if least is None else np.mean(error_at(index, np.linspace(max(least, 0.5), 1, 200)))
            for index, least in enumerate(calibration.rules[0].weights["class_thresholds"])
        ]
    )


WORLDS = {
    "every class just over the limit": (lambda _, sure: np.full_like(sure, 0.101), 0),
    "rare classes are worse": (lambda own, sure: (1 - sure) * (0.2 + 0.12 * own), 2),
}


@pytest.mark.parametrize("world", WORLDS)
def test_the_limit_holds_in_all_classes_at_once(world):
    generator, (error_at, answered) = np.random.default_rng(0), WORLDS[world]
    trials = (
        ruled(*(draw(generator, 2000, error_at) for _ in range(2)), max_risk=0.1, per_class=True) for _ in range(400)
    )
    errors = np.array([true_errors(own, error_at) for own in trials])
    assert (errors > 0.1).any(-1).mean() <= 0.1 + 0.015  # One standard error of the simulation.
    assert np.isfinite(errors).sum(-1).mean() >= answered


def test_a_class_that_gets_the_rows_it_lacks_is_answered():
    def all_right(counts):
        predicted = np.repeat(np.arange(6), counts)
        return Calibrated(predicted, predicted, *[np.full(len(predicted), 0.9)] * 2)

    counts = np.array([300, 300, 300, 300, 300, 20])
    calibration = ruled(all_right(counts), all_right(counts), per_class=True)
    assert abstentions(calibration.rules, all_right([1] * 6))["abstain"].tolist() == [False] * 5 + [True]
    # 0.95⁷⁹ is the first power below 1 − 0.9^(1/6).
    assert "59 more as 'f'" in calibration.warnings[0]
    counts[-1] += 59
    assert not ruled(all_right(counts), all_right(counts), per_class=True).warnings


def test_a_named_class_gets_its_stricter_limit_and_the_others_share_a_threshold():
    generator, error_at = np.random.default_rng(0), lambda _, sure: 1.5 * (1 - sure) ** 2
    calibration = ruled(*(draw(generator, 20_000, error_at) for _ in range(2)), max_risk=0.1, class_risk={"B": 0.02})
    errors = true_errors(calibration, error_at)
    assert 0.01 < errors[1] <= 0.02
    (shared,) = set(np.delete(errors, 1))
    assert 0.08 < shared <= 0.1


def test_label_sets_cover_each_true_class_where_one_cut_off_does_not():
    generator, covered = np.random.default_rng(0), {True: [], False: []}
    for _ in range(200):
        logits = 1.5 * generator.normal(size=(2000, 6)) + np.log(SHARES)
        labels = (logits + generator.gumbel(size=logits.shape)).argmax(-1)
        rows = Calibrated.of(scipy.special.softmax(logits, -1), labels)
        rule_rows, new = rows.select(slice(500)), rows.select(slice(500, None))
        for per_class, own in covered.items():
            weights = ruled(rule_rows, rule_rows, max_risk=None, coverage=0.9, per_class=per_class).rules[0].weights
            cut_offs = np.broadcast_to(weights.get("class_thresholds", weights["min_probability"]), 6)
            own.append(np.bincount(new.labels, new.of_truth >= cut_offs[new.labels]) / np.bincount(new.labels))
    assert np.mean(covered[True], 0).min() > 0.89
    assert np.mean(covered[False], 0).min() < 0.7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_risk": "a"}, "should look like"),
        ({"class_risk": "a=0.2"}, "within"),
        ({"class_risk": "g=0.01"}, "'g', which is not a class"),
        ({"class_risk": "a=0.01,A=0.02"}, "twice"),
        ({"per_class": True, "max_risk": None}, "needs"),
        ({"unfamiliar": 5}, "fraction"),
        ({"unfamiliar": 0.02}, "reads the model's layers"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    rows = draw(np.random.default_rng(0), 10, lambda *_: 0)
    with pytest.raises(InputError, match=message):
        ruled(rows, rows, **settings)
