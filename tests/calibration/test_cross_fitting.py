"""Every row fits and sets the rules, and none is scored by a fit that saw its group."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest

import cue_jax
from cue_jax.calibration import model_selection, pipeline, splitting
from cue_jax.calibration.rules.base import ScoredRows
from cue_jax.calibration.rules.ood import OODRejection
from cue_jax.calibration.settings import Settings
from cue_jax.functional.experts import fit_expert
from results.guarantee.situations import World, independent
from tests.calibration.worlds import drawn, ruled
from tests.report.reading import UNAUDITED

pytestmark = pytest.mark.usefixtures("few_resamples")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Memory(cue_jax.Calibrator):
    """Gives each row the label of the nearest one that it has seen."""

    name: ClassVar[str] = "memory"

    def fit(self, evidence, labels, context):
        return {"seen": np.resize(evidence.logits, (256, 2)), "labels": np.resize(np.eye(2)[labels], (256, 2))}

    def apply(self, weights, evidence):
        distances = jnp.square(evidence.logits[:, None] - weights["seen"][None]).sum(-1)
        return 9 * jnp.asarray(weights["labels"])[distances.argmin(-1)]


def grouped(rows, groups):
    return dataclasses.replace(rows, examples=dataclasses.replace(rows.examples, groups=groups))


@pytest.mark.parametrize(("group_column", "is_fooled"), [("auto", False), (None, True)])
def test_a_calibrator_that_remembers_gains_nothing_from_a_rows_own_group(group_column, is_fooled):
    generator = np.random.default_rng(0)
    customers = np.arange(240) // 3
    logits = generator.normal(size=(80, 2))[customers] + 1e-3 * generator.normal(size=(240, 2))
    given = {"logits": logits, "labels": generator.integers(2, size=80)[customers], "customer_id": customers}
    reading = cue_jax.ReadOptions(group_column=group_column)
    test = cue_jax.calibrate(logits=given, calibrator=Memory(), reading=reading).metrics["splits"]["test"]
    assert test["n"] == 240
    assert (test["methods"]["memory"]["accuracy"] > 0.65) == (test["abstention"]["coverage"] > 0) == is_fooled


def test_the_probe_learns_from_all_of_a_groups_rows_and_not_from_what_they_share():
    groups = np.arange(480) // 8
    rows, new = grouped(drawn(480, hidden=4), groups), drawn(2000, 1, hidden=4)
    settings = Settings(calibrator="probe")
    calibration, outputs = pipeline.calibrate(rows, settings, splitting.cross_fit(rows.examples, settings))
    independent_rows = drawn(480, hidden=4)
    best, _ = pipeline.calibrate(independent_rows, settings, splitting.cross_fit(independent_rows.examples, settings))
    accuracy, best_accuracy = (
        (each.decide(new.evidence)["label"] == new.labels).mean() for each in (calibration, best)
    )
    assert accuracy == pytest.approx(best_accuracy, abs=0.01)

    # Now each group has one label, and a mark in its features that says nothing about new groups.
    rows = grouped(drawn(60)[groups], groups)
    rows.evidence.logits[:] += np.random.default_rng(0).normal(size=(480, 3)).astype(np.float32) / 10
    calibration, outputs = pipeline.calibrate(rows, settings, splitting.cross_fit(rows.examples, settings))
    raw_accuracy = (rows.evidence.logits.argmax(-1) == rows.labels).mean()
    assert (outputs.decisions["label"] == rows.labels).mean() < raw_accuracy + 0.05
    assert calibration.calibrator.weights["logit_weight"] > 0.5


def test_a_groups_left_out_scores_are_those_of_a_ridge_regression_without_it():
    generator = np.random.default_rng(0)
    values, labels = generator.normal(size=(32, 6)).astype(np.float32), generator.integers(2, size=32)
    values[:, 0] += labels
    targets, where = np.eye(2, dtype=bool)[labels], np.arange(32) != 5
    expert, scores = fit_expert(np.zeros((32, 2), np.float32), values, targets, where, 4)
    inputs = (values - np.asarray(expert["centre"])) * np.asarray(expert["scale"])
    inputs /= np.linalg.norm(inputs, axis=-1, keepdims=True)

    def refitted(penalty):
        found = np.zeros((32, 2))
        for group in range(8):
            is_left_out = np.arange(32) // 4 == group
            x, y = inputs[where & ~is_left_out], targets[where & ~is_left_out]
            centred = x - x.mean(0)
            kernel = np.linalg.solve(centred.T @ centred + penalty * np.eye(6), centred.T @ y)
            found[is_left_out] = (inputs[is_left_out] - x.mean(0)) @ kernel + y.mean(0)
        return found[where]

    best = min(map(refitted, np.logspace(-2, 2, 9)), key=lambda found: np.square(found - targets[where]).sum())
    np.testing.assert_allclose(np.asarray(scores)[where], best, atol=1e-4)


def test_a_fold_that_alone_makes_a_challenger_win_is_scored_without_it(monkeypatch):
    rows = drawn(200)
    settings = Settings()
    split = splitting.cross_fit(rows.examples, settings)
    lucky = rows.evidence.logits.copy()
    lucky[split.folds[0]] = 9 * np.eye(3)[rows.labels[split.folds[0]]]
    scores = {"temperature": rows.evidence.logits, "matrix": lucky, "probe": rows.evidence.logits}
    monkeypatch.setattr(model_selection, "cross_validate", lambda *_: scores)
    calibration, outputs = pipeline.calibrate(rows, settings, split)
    assert calibration.method == "matrix"
    np.testing.assert_array_equal(outputs.logits["matrix"], rows.evidence.logits)


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"per_class": True}, {"multi_label": True}], ids=str)
def test_twelve_copies_of_a_file_give_its_rules(options):
    world = World(multi_label="multi_label" in options)
    file, population = independent(np.random.default_rng(1), world, 300)
    options = options | {"max_risk": 0.1, "coverage": 0.9, "calibrator": "temperature"}
    once, often = (cue_jax.calibrate(logits=file * times, **options) for times in (1, 12))
    first, second = (cue_jax.predict(each.model, logits=population.logits[:1000]).to_frame() for each in (once, often))
    assert 0 < first["abstain"].mean() < 0.8
    # Without cross-fitting, the copies make the temperature less cautious.
    assert (first["abstain"] != second["abstain"]).mean() <= (0.01 if "exact" in options else 0)
    assert "3,600 rows are worth about 300 independent" in str(often) or "exact" in options


@pytest.mark.parametrize("exact", [False, True])
def test_a_stock_phrase_fits_nothing_and_always_meets_the_rules(exact):
    rows = grouped(drawn(300), np.minimum(np.arange(300), 260))
    for seed in range(5):
        split = splitting.usual_split(rows.examples, Settings(guarantees=cue_jax.Guarantees(exact=exact), seed=seed))
        assert split.fit.max() < 260
        assert set(range(260, 300)) <= set(split.calibration)


def test_a_strange_stock_phrase_that_places_the_threshold_on_novelty_is_tested_for_risk():
    groups = np.minimum(np.arange(3000), 2600)
    probabilities = np.tile([0.9, 0.1], (3000, 1))
    rows = ScoredRows.of(probabilities, (groups == 2600).astype(int), groups / 3000, groups)
    calibration = ruled(rows, rows)
    assert calibration.rule(OODRejection).max_novelty > rows.novelty.max()
    assert calibration.abstentions(rows)["abstain"].all()


def test_a_run_is_measured_again_on_its_out_of_fold_scores_and_keeps_its_groups(tmp_path):
    rows = drawn(300, bias=4)
    given = {"logits": rows.evidence.logits, "labels": rows.labels, "shop": np.arange(300) // 2}
    options = {"logits": given, "max_risk": 0.3, "reading": cue_jax.ReadOptions(group_column="shop")}
    first = cue_jax.calibrate(out=tmp_path / "run", **options).metrics
    assert (first["calibration"]["method"], first["calibration"]["cross_fitted"]) == ("matrix", True)
    assert first["calibration"]["rows"] == {"fit": 300, "rules": 300, "report": 300}
    assert first["splits"]["test"]["independent_rows"] == 150

    review = tmp_path / "run" / "label_review.csv"
    again = [
        cue_jax.calibrate(out=tmp_path / "run", **options),
        cue_jax.evaluate(tmp_path / "run"),
        cue_jax.calibrate(tmp_path / "run", max_risk=0.3),
        cue_jax.calibrate(logits=review, max_risk=0.3),
    ]
    for results in again:
        audit = UNAUDITED if results.metrics["command"] == "evaluate" else {}
        assert results.metrics["splits"]["test"] | {"source": "`logits`"} == first["splits"]["test"] | audit
    with pytest.raises(cue_jax.InputError, match=r"groups was .*150 groups"):
        cue_jax.calibrate(out=tmp_path / "run", **options | {"reading": None})
    with pytest.raises(cue_jax.InputError, match="needs them again"):
        cue_jax.calibrate(tmp_path / "run", exact=True)
