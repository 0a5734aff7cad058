"""Each paper's config reports the paper's columns, by the paper's definitions."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import scipy.special

import cue_jax
from cue_jax.training import finetuning
from tests.support import read_jsonl, reviews, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples", "blank_figures")


def saved_rows(run, split):
    rows = read_jsonl(run / "predictions" / f"{split}.jsonl")
    classes = json.loads((run / "calibration.json").read_text())["classes"]
    return np.array([row["logits"] for row in rows]), np.array([classes.index(row["true"]) for row in rows])


def ece(logits, labels, bins):
    confidence = scipy.special.softmax(logits, -1).max(-1)
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), (logits.argmax(-1) == labels) - confidence)
    return np.abs(gaps).sum() / len(labels)


def run_locally(command, name, folder, model, classes, *options):
    files = []
    for number, split in enumerate(("train", "dev", "test", "ood")):
        rows = [(text, classes[label == "positive"]) for text, label in reviews(80, 80 * number)]
        files += [f"--data.{split}", write_csv(folder / f"{split}.csv", rows)]
    small = ("--model", model, "--epochs", 1, "--max-length", 32)
    outcome = command("train", "--config", name, "--out", folder / "run", *files, *small, *options)
    return outcome.output, json.loads((folder / "run" / "metrics.json").read_text())


def test_cme_reports_ece_raw_and_with_the_plain_search_in_and_out_of_domain(command, two_layers, tmp_path, monkeypatch):
    plans = []
    plan_of = finetuning.training_plan
    monkeypatch.setattr(finetuning, "training_plan", lambda *given: plans.append(plan_of(*given)) or plans[-1])
    _, metrics = run_locally(command, "snli_cme", tmp_path, two_layers, ("contradiction", "entailment"))

    (plan,) = plans
    lengths = sorted(sorted(plan.tokenized.lengths[plan(step)[0], 0]) for step in range(plan.steps_per_epoch))
    assert list(np.concatenate(lengths)) == sorted(plan.tokenized.lengths[:, 0])

    calibration = metrics["calibration"]
    dev = cue_jax.predict(tmp_path / "run", tmp_path / "dev.csv")
    labels = [2 * (label != "positive") for _, label in reviews(80, 80)]
    best = cue_jax.search_temperature(np.array([row.logits for row in dev]), np.array(labels))
    assert (calibration["method"], calibration["temperature"]) == ("temperature", pytest.approx(best))
    for split in ("test", "ood"):
        logits, labels = saved_rows(tmp_path / "run", split)
        reported = {name: method["ece"] for name, method in metrics["splits"][split]["methods"].items()}
        expected = {"raw": ece(logits, labels, 10), "temperature": ece(logits / float(best), labels, 10)}
        assert reported == pytest.approx(expected, abs=1e-5)


def test_cue_uses_its_plugin_and_nine_bins_also_when_it_is_evaluated_again(command, two_layers, tmp_path):
    quick = ("--plugin.epochs", 1, "--plugin.min-steps", 5)
    output, metrics = run_locally(command, "cola_cue", tmp_path, two_layers, ("unacceptable", "acceptable"), *quick)
    assert metrics["calibration"]["method"] == "cue"
    assert all(column in output for column in ("Accuracy", "Macro-F1", "Entropy", "ECE"))

    logits, labels = saved_rows(tmp_path / "run", "test")
    for measured in (metrics, cue_jax.evaluate(tmp_path / "run").metrics):
        raw = measured["splits"]["test"]["methods"]["raw"]
        assert len(raw["reliability"]["count"]) == 9
        assert raw["ece"] == pytest.approx(ece(logits, labels, 9), abs=1e-5)


@pytest.mark.parametrize(("plugin", "name"), [(cue_jax.ReleasedCUE(), "cue_released"), (None, "temperature")])
def test_cues_calibrator_follows_another_plugin(plugin, name):
    calibrator = dataclasses.replace(cue_jax.cue_recipe("cola"), plugin=plugin)._calibrator
    assert getattr(calibrator, "name", calibrator) == name


def test_no_ablation_starts_orthogonal(two_layers):
    model = cue_jax.load(two_layers)
    features = model.features([text for text, _ in reviews(40)])
    penalties = {}
    for name, method in cue_jax.cue_sweep(["cola"], ["bert"], ablations=True).methods.items():
        if method.afterwards is not None:
            plugin = dataclasses.replace(method.afterwards, latent=4)
            start = plugin.init(features, jax.random.key(0), model.classifier.head)
            penalties[name] = float(cue_jax.cue_orthogonality(start["decoder"]))
    assert penalties.pop("CUE") < 1e-4
    assert min(penalties.values()) > 0.5


@pytest.mark.simulated
def test_train_says_when_devices_will_stay_idle_and_which_batch_fills_them(use_devices, warned):
    from cue_jax.devices.mesh import Devices
    from cue_jax.diagnosis import toys
    from cue_jax.training.from_config import _warn_of_idle_devices

    use_devices(8)
    rows = toys.rows(2000, 24, seed=0)
    _warn_of_idle_devices(cue_jax.Config(batch_size=4), rows, Devices())
    figures = warned.pop("idle_devices")
    assert figures["rows"] <= 4
    _warn_of_idle_devices(cue_jax.Config(batch_size=figures["batch_size_needed"]), rows, Devices())
    assert "idle_devices" not in warned
