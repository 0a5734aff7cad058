"""Every command, on a tiny model that learns which words a text holds."""

import csv
import dataclasses
import json
import pathlib
import shutil

import numpy as np
import pytest
from scipy.special import expit

import cue_jax
from tests.support import FIXTURES, read_jsonl, rewrite_json, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples")

LABELS = ("<b>food", "room", "staff")


def labelled(count, seed):
    generator = np.random.default_rng(seed)
    for _ in range(count):
        names = [name for name in LABELS if generator.random() < 0.35]
        words = [name.removeprefix("<b>") for name in names if generator.random() < 0.95]
        yield " ".join(generator.permutation([*words, *generator.choice(list("abcdefghijklmnop"), 4)])), ";".join(names)


@pytest.fixture(scope="module")
def config(two_layers, tmp_path_factory):
    return cue_jax.Config(
        model=two_layers,
        data=cue_jax.Data(
            train=write_csv(tmp_path_factory.mktemp("data") / "rows.csv", labelled(1500, 0)), held_out=0.3
        ),
        multi_label=True,
        plugin=cue_jax.CUE(latent=8, epochs=2, min_steps=1),
        epochs=15,
        learning_rate=1e-2,
        guarantees=cue_jax.Guarantees(max_risk=0.2),
    )


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    return cue_jax.train(config, tmp_path_factory.mktemp("trained") / "run")


def test_a_trained_run_is_reported_and_evaluated(run):
    folder, test = run.folder, run.metrics["splits"]["test"]
    assert list(test["methods"]) == ["raw", "temperature", "matrix", "probe", "curved", "cue"]
    assert test["methods"]["raw"]["micro_f1"] > 0.75
    assert test["yes"]["found"] > 0.5
    page = pathlib.Path(folder, "report.html").read_text()
    assert ("By label" in page, "&lt;b&gt;food" in page, "<b>" in page) == (True, True, False)
    assert cue_jax.evaluate(folder).metrics["splits"]["test"]["methods"]["raw"] == test["methods"]["raw"]


def test_predictions_hold_a_decision_for_each_label(run, command, tmp_path):
    folder = run.folder
    rows = write_csv(
        tmp_path / "new.csv", [("a food b staff c d", ""), ("", "room"), ("a b c d", "")], ("text", "labels")
    )
    for name in ("out.csv", "out.jsonl"):
        command("predict", "--model", folder, "--data", rows, "--out", tmp_path / name)
    first, skipped, last = read_jsonl(tmp_path / "out.jsonl")
    assert (
        set(first["labels"])
        == {name for name, probability in first["probabilities"].items() if probability > 0.5}
        != set()
    )
    assert (last["labels"], set(last["decisions"].values()), skipped["skipped"]) == ([], {"no"}, "no text")
    assert 0 <= first["novelty"] <= 1
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        cells = next(csv.DictReader(file))
    assert {name: cells[f"decision_{name}"] for name in LABELS} == first["decisions"]
    assert float(cells["probability_room"]) == pytest.approx(first["probabilities"]["room"], abs=1e-6)
    assert "staff" in command("predict", "--model", folder, "--text", "a food b staff c d").output

    (strange,) = run.model.predict("zzz qqq " * 12)
    assert (strange.reason, set(strange.decisions.values())) == ("unfamiliar", {"unsure"})


def test_an_explanation_is_of_one_label(run, command):
    model = run.model
    (doubtful,) = model.explain("food a b c d")
    (named,) = model.explain("food a b c d", label="room", method="occlusion")
    assert doubtful.explained_label == min(LABELS, key=lambda name: abs(doubtful.probabilities[name] - 0.5))
    without = model.predict("a b c d")[0].probabilities["room"]
    assert named.words[0].without == pytest.approx({"room": without, "not room": 1 - without}, abs=1e-5)
    assert "not room" in command("explain", "--model", run.folder, "--text", "a b", "--label", "room").output
    assert model.explain("food a", method="ufi")[0].dimensions


def test_a_run_is_monitored_exported_and_given_new_rules(run, tmp_path):
    model = run.model
    texts = [text for text, _ in labelled(300, 1)]
    assert not cue_jax.monitor(model, texts, out=tmp_path / "watched")["shifted"]
    assert cue_jax.monitor(model, [f"room {text[-7:]}" for text in texts])["signals"]["classes"]["shifted"]

    model.save(tmp_path / "export")
    assert cue_jax.load(tmp_path / "export").predict(texts) == model.predict(texts)
    stricter = cue_jax.calibrate(run.folder, max_risk=0.15, coverage=0.99, per_class=True).metrics["splits"]["test"]
    assert stricter["unsure_a_row"] > run.metrics["splits"]["test"]["unsure_a_row"]


def test_a_checkpoint_says_that_it_is_multi_label(tmp_path, command):
    folder = shutil.copytree(FIXTURES / "bert", tmp_path / "model")
    rewrite_json(
        folder / "config.json",
        problem_type="multi_label_classification",
        id2label=dict(enumerate(LABELS)),
        label2id=None,
    )
    (raw,) = cue_jax.load(folder).predict("Good food")
    np.testing.assert_allclose(list(raw.probabilities.values()), expit(raw.logits), rtol=1e-6)
    assert set(raw.labels) == {name for name, logit in zip(LABELS, raw.logits, strict=True) if logit > 0}

    rows = write_csv(tmp_path / "rows.csv", labelled(60, 0))
    assert "Micro-F1" in command("evaluate", "--model", folder, "--data", rows, "--out", tmp_path / "out").output
    reviewed = cue_jax.evaluate(folder, tmp_path / "out" / "label_review.csv").metrics["splits"]["test"]
    first = json.loads((tmp_path / "out" / "metrics.json").read_text())["splits"]["test"]
    assert reviewed["methods"]["raw"]["nll"] == pytest.approx(first["methods"]["raw"]["nll"])
    assert (
        "picks one label"
        in command("evaluate", "--model", FIXTURES / "bert", "--data", rows, "--multi-label", code=2).messages
    )
    for refused in (
        lambda: cue_jax.load(folder).predict("Good", mc_dropout=cue_jax.MCDropout()),
        lambda: cue_jax.faithfulness(folder, rows),
        lambda: cue_jax.CalibratedClassifier(folder).fit(["Good"], ["room"]),
    ):
        with pytest.raises(cue_jax.InputError, match="cannot serve a multi-label model"):
            refused()


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"objective": cue_jax.CME()}, "CME"),
        ({"objective": cue_jax.ConfidenceHinge()}, "ConfidenceHinge"),
        ({"objective": cue_jax.SaliencyMixup()}, "SaliencyMixup"),
        ({"plugin": cue_jax.ReleasedCUE()}, "cue_released"),
        ({"plugin": None, "calibrator": "bayesian"}, "bayesian"),
        ({"class_weights": "balanced"}, "class_weights"),
    ],
)
def test_what_assumes_one_label_is_refused_by_name_before_training(config, changes, name, tmp_path):
    with pytest.raises(cue_jax.InputError, match=f"{name}.* cannot serve a multi-label model"):
        cue_jax.train(dataclasses.replace(config, **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_saved_logits_need_the_flag():
    generator = np.random.default_rng(0)
    logits = 4 * generator.normal(size=(400, 3))
    labels = generator.random(logits.shape) < expit(logits / 2)
    with pytest.raises(cue_jax.InputError, match="multi_label=True"):
        cue_jax.calibrate(logits=logits, labels=labels)
    model = cue_jax.calibrate(logits=logits, labels=labels, multi_label=True, calibrator="temperature").model
    (prediction,) = cue_jax.predict(model, logits=[[20.0, 20.0, -2.0]])
    assert prediction.labels == ("LABEL_0", "LABEL_1")
    assert prediction.probabilities["LABEL_2"] == pytest.approx(expit(-1), abs=0.04)
