"""A run with many classes and a rule for each: what its report says of them, and how its rules are read back."""

import shutil

import numpy as np
import pytest

import cue_jax
from tests.calibration.worlds import drawn
from tests.report.reading import findings_of, read_json
from tests.support import rewrite_json

pytestmark = pytest.mark.usefixtures("few_resamples")


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    """The run's folder, and rows like those that calibrated it."""
    rows = drawn(3000, classes=30, strength=9, prior=-0.7 * np.arange(30))
    rows.evidence.logits[:, 5] = -99
    given = {"logits": rows.evidence.logits, "labels": rows.labels, "classes": [f"<c{index}>" for index in range(30)]}
    folder = tmp_path_factory.mktemp("many")
    cue_jax.calibrate(logits=given, out=folder, max_risk=0.3, coverage=0.9, per_class=True, calibrator="temperature")
    return folder, given | {"logits": given["logits"] + 1}


@pytest.fixture(scope="module")
def results(many_classes):
    folder, given = many_classes
    return cue_jax.evaluate(folder, logits=given)


def test_the_report_counts_each_class_and_names_the_neglected(many_classes, results):
    folder, given = many_classes
    predictions = cue_jax.predict(folder, logits=given)
    frame = predictions.to_frame().assign(true=np.array(given["classes"])[given["labels"]])
    by_class = results.metrics["splits"]["test"]["by_class"]
    answers = frame[~frame["abstain"]]
    for name, rows in answers.groupby("predicted_label"):
        assert by_class[name]["error"] == pytest.approx((rows["true"] != name).mean())
        assert by_class[name]["answered"] == pytest.approx(len(rows) / (frame["predicted_label"] == name).sum())
    for name, rows in frame.groupby("true"):
        assert by_class[name]["predicted_as"] == rows["predicted_label"].value_counts().to_dict()
        assert by_class[name]["in_label_set"] == pytest.approx(
            np.mean([name in labels for labels in rows["label_set"]])
        )
    assert 3 < answers["predicted_label"].nunique() < 25
    assert set(frame["reason"][frame["abstain"]]) == {"unsure"}
    assert findings_of(results)["classes_neglected"]["never_predicted"][0] == "<c5>"
    page = (folder / "report.html").read_text().partition("By class")[2]
    assert page.index("&lt;c5&gt;") < page.index("The other 18 classes") < page.index("&lt;c0&gt;")


def test_a_class_above_its_limit_is_named(many_classes, results):
    folder, given = many_classes
    assert findings_of(results)["audit"]["broken_classes"] == {}
    relabelled = given | {"labels": np.where(given["labels"] == 3, 2, given["labels"])}
    assert findings_of(cue_jax.evaluate(folder, logits=relabelled))["audit"]["broken_classes"] == {"<c3>": 1}


def test_damaged_rules_and_rows_are_refused_by_name(many_classes, tmp_path):
    folder = shutil.copytree(many_classes[0], tmp_path / "run")
    rule = read_json(folder / "calibration.json")["abstention"]
    for thresholds, message in (([0.5], "has 1 entries, for 30"), ([90] * 30, "abstention.class_thresholds.0")):
        rewrite_json(folder / "calibration.json", abstention=rule | {"class_thresholds": thresholds})
        with pytest.raises(cue_jax.InputError, match=message):
            cue_jax.load(folder)
    rewrite_json(folder / "calibration.json", abstention=rule, kept_rows={"sha256": "0"})
    with pytest.raises(cue_jax.InputError, match=r"rows\.safetensors is not the one"):
        cue_jax.load(folder)
