"""`calibrate` and `evaluate`, from logits and from a model."""

import html.parser
import json

import numpy as np
import pytest

import cue_jax
from cue_jax.report.run_report import verdict_of
from tests.report.reading import UNAUDITED
from tests.support import FIXTURES, read_jsonl, reviews, write_csv, write_jsonl

MODEL = FIXTURES / "bert"


def overconfident(rows):
    """Logits that are three times too large, and labels."""
    generator = np.random.default_rng(0)
    logits = 3 * generator.normal(size=(rows, 3))
    return 3 * logits, (logits + generator.gumbel(size=logits.shape)).argmax(-1)


def saved(tmp_path, logits, labels, key="label"):
    records = ({"logits": list(row), key: label} for row, label in zip(logits, np.array(labels).tolist(), strict=True))
    return write_jsonl(tmp_path / "logits.jsonl", records)


@pytest.mark.smoke
def test_calibrating_logits_from_the_command_to_new_predictions(command, tmp_path):
    logits, labels = overconfident(3000)
    np.savez(tmp_path / "logits.npz", logits=logits, labels=labels, classes=["a", "b", "c"])
    output = command(
        "calibrate", "--logits", tmp_path / "logits.npz", "--out", tmp_path / "run", "--coverage", 0.95
    ).output
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    test, calibration = metrics["splits"]["test"], metrics["calibration"]
    assert calibration["temperature"] == pytest.approx(3, rel=0.15)
    assert calibration["rows"] == {"fit": 3000, "rules": 3000, "report": 3000}
    assert test["methods"]["temperature"]["ece"] < test["methods"]["raw"]["ece"] / 3
    assert test["abstention"]["error"] <= 0.05 < 0.3 < test["abstention"]["coverage"]
    assert test["label_sets"]["coverage"] == pytest.approx(0.95, abs=0.025)

    cue_jax.predict(tmp_path / "run", logits=tmp_path / "logits.npz", out=tmp_path / "all.jsonl")
    predictions = read_jsonl(tmp_path / "all.jsonl")
    reported = read_jsonl(tmp_path / "run" / "predictions" / "test.jsonl")
    assert np.mean([not predictions[row["row"]]["abstain"] for row in reported]) == pytest.approx(
        test["abstention"]["coverage"], abs=0.01
    )
    assert all(row["label"] == row["label_set"][0] for row in predictions)
    evaluated = cue_jax.evaluate(tmp_path / "run")
    assert evaluated.metrics["splits"]["test"] == metrics["splits"]["test"] | UNAUDITED
    finding = verdict_of(evaluated._run_metrics)[0]
    assert finding.kind == "selective_risk"
    assert finding.headline in output
    assert "no gold labels" in command("evaluate", "--logits", tmp_path / "all.jsonl", code=2).messages
    assert "holds no model" in command("predict", "--model", tmp_path / "run", "--text", "hi", code=2).messages


def test_logits_that_look_like_probabilities_are_logits(tmp_path):
    results = cue_jax.evaluate(logits=saved(tmp_path, [[0.2, 0.8]], [1], "true"))
    raw = results.metrics["splits"]["test"]["methods"]["raw"]
    assert (raw["confidence"], raw["ece"]) == pytest.approx((0.64566, 0.35434), abs=1e-5)


def test_too_few_rows_and_a_backward_model_are_warned_of(command, warned, tmp_path):
    path = saved(tmp_path, [[2.0, 0.0]] * 12, [1] * 11 + [0])
    cue_jax.calibrate(logits=path, out=tmp_path / "run", coverage=0.95)
    assert {"temperature_at_bound", "sets_hold_every_class"} <= warned.keys()
    assert warned["no_threshold"]["rows_needed"] == 45
    assert warned["label_order"]["label_map"] == "0=LABEL_1,1=LABEL_0"
    lines = command("predict", "--model", tmp_path / "run", "--logits", path, "--out", "-").output.splitlines()
    assert {json.loads(line)["label"] for line in lines} == {"LABEL_0"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"logits": [1, 2], "label": 0}\n{"logits": [1], "label": 0}', "line 2"),
        ('{"logits": [1, NaN], "label": 0}', "NaN"),
        ('{"logits": [1, "x"], "label": 0}', "only numbers"),
        ('{"logits": [1, 2], "label": 2}', "line 1: the label '2'"),
        ('{"logits": [1], "label": 0}', "one logit a row"),
        ('{"scores": [1, 2]}', "no `logits`"),
        ("", "no rows"),
    ],
)
def test_bad_logits(tmp_path, content, message):
    (tmp_path / "bad.jsonl").write_text(content)
    with pytest.raises(cue_jax.InputError, match=message):
        cue_jax.evaluate(logits=tmp_path / "bad.jsonl")


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "pickled.npz", logits=np.array([{}], object))
    with pytest.raises(cue_jax.InputError, match="more than plain arrays"):
        cue_jax.evaluate(logits=tmp_path / "pickled.npz")


@pytest.mark.parametrize("devices", [1, 4, 8])
def test_each_row_counts_once_on_any_number_of_devices(tmp_path, use_devices, devices):
    texts = [text for text, _ in reviews(5)]
    labels = [prediction.label for prediction in cue_jax.load(MODEL).predict(texts)]
    labels[4] = "NEUTRAL" if labels[4] != "NEUTRAL" else "POSITIVE"
    path = write_csv(tmp_path / "five.csv", [*zip(texts, labels, strict=True), ("unlabelled", "-1")])
    alone = cue_jax.evaluate(MODEL, path).metrics["splits"]["test"]["methods"]["raw"]
    use_devices(devices)
    test = cue_jax.evaluate(MODEL, path).metrics["splits"]["test"]
    assert (test["n"], test["skipped"], list(test["methods"]), len(test["by_class"])) == (5, 1, ["raw"], 3)
    assert test["methods"]["raw"]["accuracy"] == pytest.approx(0.8)
    assert test["methods"]["raw"]["nll"] == pytest.approx(alone["nll"], abs=1e-5)


def test_a_run_is_evaluated_on_its_test_rows(trained_run, tmp_path):
    stored = json.loads((trained_run / "metrics.json").read_text())["splits"]["test"]
    results = cue_jax.evaluate(trained_run, out=tmp_path, mc_dropout=cue_jax.MCDropout(passes=3))
    test = results.metrics["splits"]["test"]
    dropout = test["methods"].pop("mc_dropout")
    assert test == stored
    assert 0 < abs(dropout["nll"] - stored["methods"]["raw"]["nll"]) < 0.5
    with pytest.raises(cue_jax.InputError, match="holds a `train` run"):
        cue_jax.evaluate(trained_run, out=trained_run)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_calibrating_a_model_gives_a_run_and_a_safe_offline_report(command, warned, tmp_path):
    rows = [(f"<script>{text[:40]}</script>", "bad" if label == "negative" else "good") for text, label in reviews(60)]
    path = write_csv(tmp_path / "rows.csv", [*rows, ("word " * 2000, "good"), ("no label", "")], ("Body", "Verdict"))
    reading = "--label-column", "verdict", "--label-map", "bad=negative,good=2"
    call = "calibrate", "--model", MODEL, "--data", path, *reading, "--exact", "--out", tmp_path / "run"
    command(*call)
    assert warned["truncated_rows"] == {"rows": 1, "total": 61, "max_length": 66}
    assert "max_risk was 0.05 and is now 0.2" in command(*call, "--max-risk", 0.2, code=2).messages

    page, model = Page(tmp_path / "run" / "report.html"), cue_jax.load(tmp_path / "run")
    assert "script" not in page.tags
    assert len(page.sources) == 3
    assert all(source.startswith("data:image/svg") for source in page.sources)
    for part in ("<script>", "most confident errors", "least sure rows", "By class", "1 with no label", "out of reach"):
        assert part in page.text
    (before,), (after,) = cue_jax.load(MODEL).predict("fine"), model.predict("fine")
    assert (after.logits, after.label, after.abstain) == (before.logits, before.label, True)
    assert after.confidence < before.confidence
    assert model.explain("fine", method="ufi")[0].dimensions
