"""The calibrator that is chosen is the one that every later command applies."""

import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cue_jax
from cue_jax.files import as_path
from cue_jax.models.loading.weights import load_backbone, save_classifier
from tests.calibration.worlds import drawn, marked_texts, nll
from tests.report.reading import UNAUDITED, findings_of
from tests.support import FIXTURES, open_checkpoint, read_jsonl, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples")

MODEL = FIXTURES / "bert"


@pytest.mark.parametrize(("bias", "winner"), [(0, "temperature"), (6, "matrix")])
def test_from_logits_to_predict(bias, winner, tmp_path):
    rows, new = (drawn(1000, seed, scale=2, bias=bias) for seed in (0, 1))
    results = cue_jax.calibrate(logits=rows.evidence.logits, labels=rows.labels)
    assert results.metrics["calibration"]["method"] == winner
    assert list(results.metrics["splits"]["test"]["methods"]) == ["raw", "temperature", "matrix"]
    assert ("labels_changed" in findings_of(results)) == (winner == "matrix")
    results.model.save(tmp_path)
    predictions = cue_jax.predict(tmp_path, logits=new.evidence.logits)
    probabilities = np.array([list(prediction.probabilities.values()) for prediction in predictions])
    assert nll(np.log(probabilities), new.labels) < 1.08 * nll(drawn(1000, 1).evidence.logits, new.labels)
    assert (probabilities.argmax(-1) == new.evidence.logits.argmax(-1)).all() == (winner == "temperature")


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    texts, labels = marked_texts(300)
    return cue_jax.calibrate(MODEL, texts, labels=labels, coverage=0.9, out=tmp_path_factory.mktemp("probe") / "run")


def test_the_probe_wins_through_to_predict_explain_evaluate_and_export(probed, command, warned, tmp_path):
    texts, labels = marked_texts(40, 1)
    test = probed.metrics["splits"]["test"]
    assert probed.metrics["calibration"]["method"] == "probe"
    assert list(test["methods"]) == ["raw", "temperature", "matrix", "probe", "curved"]
    path = write_csv(tmp_path / "new.csv", zip(texts, labels, strict=True))
    cue_jax.export(probed.folder, tmp_path / "export", format="huggingface")
    assert "calibrator_needs_cue_jax" in warned
    assert "Do not combine `temperature`" in (tmp_path / "export" / "README.md").read_text()
    for name, model in (("predict", probed.folder), ("explain", tmp_path / "export")):
        command(name, "--model", model, "--data", path, "--out", tmp_path / f"{name}.jsonl")
    predicted, explained = (read_jsonl(tmp_path / f"{name}.jsonl") for name in ("predict", "explain"))
    assert [row["label"] for row in predicted] == labels
    assert np.mean([row.label for row in cue_jax.predict(MODEL, texts)] == np.array(labels)) < 0.7
    assert all(explanation.items() >= row.items() for row, explanation in zip(predicted, explained, strict=True))
    assert [row.to_json()["probabilities"] for row in probed.model.predict(texts)] == [
        row["probabilities"] for row in predicted
    ]
    again = cue_jax.evaluate(probed.folder).metrics
    assert again["splits"]["test"] == probed.metrics["splits"]["test"] | UNAUDITED
    assert again["not_held_out"] == ["unfamiliar", "abstention", "label_sets"]
    with pytest.raises(cue_jax.InputError, match=r"needs texts. Pass `data`, or .* `calibrator='matrix'`"):
        cue_jax.predict(probed.model, logits=np.zeros((1, 3)))


def test_the_verdict_counts_the_changed_labels_and_names_what_is_not_held_out(probed):
    rows = read_jsonl(pathlib.Path(probed.folder, "predictions", "test.jsonl"))
    changed = sum(np.argmax(row["logits"]) != np.argmax(list(row["probabilities"].values())) for row in rows)
    before = np.mean([probed.model.labels[np.argmax(row["logits"])] == row["true"] for row in rows])
    findings = findings_of(probed)
    expected = {"changed": changed, "rows": len(rows), "raw_accuracy": before, "accuracy": 1}
    assert findings["labels_changed"] == pytest.approx(expected)
    assert findings["calibrator_better"] == {"method": "probe"}
    assert not findings["selective_risk"]["held_out"]
    assert probed.model._predictor.calibration.warnings[-1].figures == {"classes": ["NEUTRAL"]}


def test_the_gradient_method_follows_the_probe_through_every_layer(probed):
    model, text = probed.model, "the bad good room"
    classifier = model.classifier
    tokens = model.batch(text, [0]).tokens
    weights = model._predictor.calibration.calibrator.weights

    def entropy(words):
        states = [classifier.encoder.embed(tokens, words=words)]
        real = (tokens.slots == 0)[..., None]
        for index in range(3):
            states.append(classifier.encoder.layer(index, states[-1], tokens, all_tokens=True)[0])
        features = {
            name: (state * real).sum(1) / real.sum()
            for name, state in zip(("lower", "middle", "upper"), states, strict=False)
        }
        logits = cue_jax.apply_probe(
            weights, classifier.head(states[-1][:, :1]), features | {"head_input": states[-1][:, 0]}
        )
        return cue_jax.entropy(jax.nn.softmax(logits), normalize=True)[0]

    expected = jnp.linalg.norm(jax.jit(jax.grad(entropy))(classifier.encoder.words(tokens.ids))[0], axis=-1)
    scores = [word.score for word in model.explain(text, method="gradient")[0].words]
    assert sum(scores) == pytest.approx(float((expected * tokens.typed[0]).sum()), rel=1e-3)
    assert sum(scores) > 0


def test_the_probe_serves_pairs_and_any_number_of_choices(tmp_path):
    texts, labels = marked_texts(200)
    pairs = cue_jax.CalibratedClassifier(MODEL).fit([("It was", text) for text in texts], labels)
    assert pairs.predict([("It was", "a good good good room"), ("It was", "a bad bad bad room")]).tolist() == [
        "POSITIVE",
        "NEGATIVE",
    ]

    checkpoint, folder = open_checkpoint(MODEL), as_path(tmp_path)
    save_classifier(folder, load_backbone(checkpoint, (), 0), checkpoint.for_labels(()))
    cue_jax.load(MODEL)._predictor.network.tokenizer.save(folder)
    good, bad = (
        [text for text, true in zip(texts, labels, strict=True) if true == label] for label in ("POSITIVE", "NEGATIVE")
    )
    questions = [("It was", *np.roll([good[row], bad[row], bad[-row]], row)) for row in range(1, 81)]
    model = cue_jax.CalibratedClassifier(folder).fit(questions, np.arange(1, 81) % 3).model_
    assert set(model._predictor.calibration.choice) == {"temperature", "probe"}
    assert model.predict([("It was", bad[0], bad[1], bad[2], good[0])])[0].label == "3"
    with pytest.raises(cue_jax.InputError, match="only a position"):
        cue_jax.CalibratedClassifier(folder, calibrator="matrix").fit(questions, np.arange(80) % 3)


def test_train_takes_the_flag_and_a_run_remembers_it(config_file, command, tmp_path):
    call = ("train", "--config", config_file, "--epochs", 1, "--out", tmp_path)
    assert "CUE (in use)" in command(*call, "--calibrator", "cue").output
    assert "calibrator was 'cue' and is now 'auto'" in command(*call, code=2).messages
    assert "not the run's plug-in" in command(*call, "--calibrator", "bayesian", code=2).messages
    stored = read_jsonl(tmp_path / "predictions" / "test.jsonl")[0]
    assert cue_jax.load(tmp_path).predict(stored["texts"])[0].probabilities == pytest.approx(
        stored["probabilities"], abs=1e-5
    )
