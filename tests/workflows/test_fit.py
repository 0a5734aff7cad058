"""`fit`, and every command on the runs that it makes."""

import csv
import dataclasses
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy

import cue_jax
from cue_jax.calibration import splitting
from cue_jax.calibration.calibrators.base import fit_calibrator
from cue_jax.calibration.calibrators.probe import CurvedProbe
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.exporters.onnx.runtime import run_graph
from cue_jax.models.links import probabilities_of
from cue_jax.models.loading import weights
from cue_jax.prediction.sources import NetworkSource
from cue_jax.report.run_report import verdict_of
from cue_jax.training import trial
from tests.calibration.worlds import drawn, marked_texts
from tests.support import QUESTIONS, contents, read_jsonl, rewrite_json, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples")
TEXTS, LABELS = marked_texts(500)
NEW = TEXTS[300:]
LONE = "an utterly lonely remark about zebras"


@pytest.fixture(scope="module", autouse=True)
def _short_finetuning():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trial, "_MIN_STEPS", 20)
        patch.setattr(trial, "_LEARNING_RATE", 3e-3)
        yield


@pytest.fixture(scope="module")
def encoder(two_layers, tmp_path_factory):
    folder = shutil.copytree(two_layers, tmp_path_factory.mktemp("bare") / "encoder")
    rewrite_json(folder / "config.json", architectures=["BertModel"])
    return folder


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rows = [*zip(TEXTS[:300], LABELS[:300], strict=True), (LONE, "rare")]
    return write_csv(tmp_path_factory.mktemp("rows") / "tickets.csv", rows)


@pytest.fixture(scope="module")
def runs(encoder, file):
    """The results with a frozen encoder and with a fine-tuned one. Tests must not change their folders."""
    return {
        finetune: cue_jax.fit(
            file, out=file.with_name(f"run-{finetune}"), model=encoder, finetune=finetune, max_risk=0.2
        )
        for finetune in (False, True)
    }


@pytest.fixture(params=[False, True], ids=["frozen", "fine-tuned"])
def run(runs, request):
    return runs[request.param]


def kinds(results):
    return [finding.kind for finding in verdict_of(results._run_metrics)]


def probabilities(predictions):
    return np.array([list(prediction.probabilities.values()) for prediction in predictions])


def test_it_learns_the_labels_and_reports_what_new_rows_get(run):
    fresh = cue_jax.evaluate(run.folder, NEW, labels=LABELS[300:]).metrics
    method = fresh["calibration"]["method"]
    reported, measured = (each["splits"]["test"]["methods"][method]["accuracy"] for each in (run.metrics, fresh))
    assert measured > 0.8
    assert reported == pytest.approx(measured, abs=0.1)
    assert fresh["splits"]["test"]["abstention"]["coverage"] > 0.5


def test_the_verdict_says_what_was_tried_and_nothing_of_the_names_scores(runs):
    assert {"accuracy", "finetuning_untried", "more_labels"} <= set(kinds(runs[False]))
    assert not {"overconfident", "underconfident", "labels_changed"} & set(kinds(runs[False]))
    assert "finetuning_kept" in kinds(runs[True])


def test_the_folder_a_saved_model_a_pickle_and_the_graph_all_agree(run, tmp_path):
    expected = run.model.predict(NEW[:20])
    run.model.save(tmp_path / "saved")
    for model in (cue_jax.load(run.folder), cue_jax.load(tmp_path / "saved"), pickle.loads(pickle.dumps(run.model))):
        np.testing.assert_allclose(probabilities(model.predict(NEW[:20])), probabilities(expected), atol=1e-6)
    cue_jax.export(run.folder, tmp_path / "onnx")
    graph = run_graph(tmp_path / "onnx", [(text,) for text in NEW[:20]])
    np.testing.assert_allclose(graph["probabilities"], probabilities(expected), atol=1e-3)
    assert graph["abstain"].tolist() == [prediction.abstain for prediction in expected]


def test_the_other_commands_work_on_a_frozen_run(runs, command, tmp_path, warned):
    frozen, new = runs[False].folder, write_csv(tmp_path / "new.csv", zip(NEW, LABELS[300:], strict=True))
    command("monitor", "--model", frozen, "--data", new)
    assert "shared rows" in command("compare", frozen, runs[True].folder).output
    command("calibrate", "--model", frozen, "--max-risk", 0.3, "--out", tmp_path / "looser")
    assert json.loads((tmp_path / "looser/calibration.json").read_text())["abstention"]["max_risk"] == 0.3
    for method in ("verified", "attention"):
        assert any(word.score for word in cue_jax.explain(frozen, NEW[:1], method=method)[0].words)
    assert "names" in command("explain", "--model", frozen, "--text", "Fine", "--method", "ufi", code=2).messages
    assert "names" in command("predict", "--model", frozen, "--text", "Fine", "--mc-dropout", 2, code=2).messages
    cue_jax.export(frozen, tmp_path / "int8", int8=True)
    assert "`curved`" in (tmp_path / "int8/README.md").read_text()
    cue_jax.export(frozen, tmp_path / "folder", format="huggingface")
    assert "head_needs_cue_jax" in warned
    assert "AutoModelForSequenceClassification" not in (tmp_path / "folder/README.md").read_text()


def test_fresh_rows_set_new_rules_and_leave_a_frozen_head_as_it_is(runs, tmp_path):
    frozen = runs[False]
    options = {"labels": LABELS[250:400], "max_risk": 0.25}
    again = cue_jax.calibrate(frozen.folder, TEXTS[250:400], out=tmp_path / "again", **options)
    assert again.metrics["calibration"]["calibrators"] == frozen.metrics["calibration"]["calibrators"]
    assert again.metrics["calibration"]["abstention"]["max_risk"] == 0.25
    assert again.metrics["splits"]["test"]["n"] <= 100
    with pytest.raises(cue_jax.InputError, match="all 400 rows fitted"):
        cue_jax.evaluate(again.folder, TEXTS[:400], labels=LABELS[:400])
    with pytest.raises(cue_jax.InputError, match="all that it has learnt"):
        cue_jax.calibrate(frozen.folder, TEXTS[250:400], calibrator="temperature", **options)
    with pytest.raises(cue_jax.InputError, match="classes' names"):
        cue_jax.CalibratedClassifier(frozen.folder, calibrator="temperature").fit(NEW, LABELS[300:])
    with pytest.raises(cue_jax.InputError, match="needs all"):
        cue_jax.export(again.folder, tmp_path / "int8", int8=True)


def test_the_least_sure_rows_are_explained_by_a_fit_that_did_not_see_them(encoder):
    labels = [*LABELS[:100], *reversed(LABELS[100:120])]
    results = cue_jax.fit(TEXTS[:120], labels=labels, model=encoder, finetune=False)
    explained = {explanation.texts[0] for explanation in results.least_sure}
    rows = results.model._reported["test"].examples
    evidence = NetworkSource.of(results.model._predictor).evidence(rows)
    unseen = np.flatnonzero([texts[0] in explained for texts in rows.texts])
    others = np.flatnonzero(~np.isin(rows.groups, rows.groups[unseen]))
    fitted = fit_calibrator(CurvedProbe(), evidence[others], 0)
    expected = probabilities_of(fitted.logits(evidence[unseen].evidence)).max(-1)
    np.testing.assert_allclose(sorted(each.confidence for each in results.least_sure), np.sort(expected), atol=1e-3)


def test_ufi_explains_a_finetuned_run(runs):
    assert cue_jax.explain(runs[True].folder, NEW[:1], method="ufi")[0].dimensions


def test_no_row_that_trained_the_encoder_sets_its_rules(runs, file):
    results = runs[True]
    figures = results.metrics["fit"]["finetuning"]
    assert figures["training_rows"] + figures["held_out_rows"] == 301
    folder = file.with_name("run-True")
    set_rules = [row["texts"][0] for row in read_jsonl(folder / "predictions/test.jsonl")]
    with (folder / "label_review.csv").open(encoding="utf-8-sig") as review:
        trained = [row["text"] for row in csv.DictReader(review) if "not ranked" in row["cue_note"]]
    assert (len(trained), len(set_rules)) == (figures["training_rows"], figures["held_out_rows"])
    assert not set(trained) & set(set_rules)
    with pytest.raises(cue_jax.InputError, match="trained on all"):
        cue_jax.calibrate(folder, trained[:20], labels=LABELS[:20])


@pytest.mark.parametrize("exact", [False, True])
def test_finetuning_divides_no_group_and_leaves_an_exact_calibration_set_alone(exact):
    # A fifth of the rows are one stock phrase, and the others come in twos.
    groups = np.maximum(np.arange(1000) // 2, 99)
    examples = dataclasses.replace(drawn(1000).examples, groups=groups)
    split = splitting.usual_split(examples, Settings(guarantees=Guarantees(exact=exact)))
    training, held_out = splitting.for_finetuning(examples, split, 0)
    assert not set(groups[training]) & {99, *groups[held_out]}
    if exact:
        assert not set(split.calibration) & {*training, *held_out}
    else:
        assert (groups[held_out] == 99).mean() == pytest.approx(0.2, abs=0.01)


def test_an_exact_finetuned_run_sets_its_rules_on_the_rows_of_a_frozen_one(encoder, file):
    frozen, tuned = (cue_jax.fit(file, model=encoder, exact=True, finetune=each).model for each in (False, True))
    np.testing.assert_array_equal(*(model._reported["test"].examples.rows for model in (frozen, tuned)))
    assert not tuned._predictor.calibration.cross_fitted


def test_finetuning_that_does_not_gain_stops_early_and_leaves_the_frozen_result(
    runs, encoder, file, tmp_path, monkeypatch
):
    monkeypatch.setattr(trial, "_LEARNING_RATE", 1e-9)
    results = cue_jax.fit(file, out=tmp_path, model=encoder, max_risk=0.2)
    assert "finetuning_dropped" in kinds(results)
    assert max(record["epoch"] for record in read_jsonl(tmp_path / "training_log.jsonl")) == 2
    assert results.metrics["calibration"] == runs[False].metrics["calibration"]


def test_finetuning_leaves_the_word_embeddings_as_they_were(runs):
    networks = (runs[finetune].model._predictor.network for finetune in (False, True))
    before, after = (weights.named_tensors(network.classifier, network.checkpoint) for network in networks)
    unchanged = [name for name in before if np.array_equal(before[name], after[name])]
    assert [name for name in unchanged if "key.bias" not in name] == ["bert.embeddings.word_embeddings.weight"]


def test_the_same_command_finishes_a_stopped_run_and_another_is_refused(runs, encoder, file, tmp_path, command):
    folder = shutil.copytree(runs[True].folder, tmp_path / "run")
    shutil.rmtree(folder / "model")
    for name in ("calibration.json", "metrics.json"):
        (folder / name).unlink()
    arguments = ("fit", "--data", file, "--model", encoder, "--out", folder, "--max-risk", 0.2)
    assert "Epoch" not in command(*arguments, "--finetune", True).messages
    assert json.loads((folder / "metrics.json").read_text())["splits"] == runs[True].metrics["splits"]
    assert "finetune was True" in command(*arguments, "--finetune", False, code=2).messages


def test_a_saved_model_holds_no_text_and_nothing_of_a_class_of_one_row(runs, encoder, tmp_path):
    results = runs[False]
    assert "rare_classes" in results.metrics["calibration"]["warning_kinds"]
    results.model.save(tmp_path / "saved")
    assert not any(text.encode() in b"".join(contents(tmp_path / "saved").values()) for text in (LONE, *TEXTS[:300]))
    fitted = safetensors.numpy.load_file(tmp_path / "saved/calibrators.safetensors")
    kernels = [values for name, values in fitted.items() if name.endswith(".kernel")]
    rare = results.model.labels.index("rare")
    assert any(kernel.any() for kernel in kernels)
    for kernel in kernels:
        assert not kernel[:, rare].any()


def test_it_takes_pairs_with_several_labels(encoder):
    rows = [
        {"text": "A review", "text_pair": text, "labels": [label, "long"] if len(text) > 45 else [label]}
        for text, label in zip(TEXTS[:300], LABELS[:300], strict=True)
    ]
    model = cue_jax.fit(rows, model=encoder, multi_label=True, finetune=True, max_risk=0.3).model
    predictions = model.predict([("A review", text) for text in NEW])
    assert (
        np.mean([each.probabilities[label] > 0.5 for each, label in zip(predictions, LABELS[300:], strict=True)]) > 0.7
    )


def test_thirty_rows_get_a_classifier_and_a_plain_warning(encoder):
    results = cue_jax.fit(TEXTS[:30], labels=LABELS[:30], model=encoder)
    assert "few_fit_rows" in results.metrics["calibration"]["warning_kinds"]
    assert results.metrics["fit"]["untried"] == "too_few_rows"
    assert "risk_out_of_reach" in kinds(results)


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        (TEXTS[:50], ["spam"] * 50, {}, "spam"),
        (TEXTS[:8], ["a", "b"] * 4, {}, "needs 10"),
        (TEXTS[:30], LABELS[:30], {"finetune": True}, "Fine-tuning needs 40"),
        (TEXTS[:30], ["a"] * 29 + ["b"], {}, "only 1 of its 2 classes"),
        (TEXTS[:30], LABELS[:30], {"finetune": "yes"}, "auto, True or False"),
        (QUESTIONS, [0, 1, 2, 0], {}, "multiple choice"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(encoder, tmp_path, texts, labels, options, message):
    with pytest.raises(cue_jax.InputError, match=message):
        cue_jax.fit(texts, labels=labels, model=encoder, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_language_that_the_encoder_lacks_is_pointed_out(encoder, warned):
    texts = ["".join(map(chr, np.random.default_rng(row).integers(0x4E00, 0x9000, 9))) for row in range(30)]
    cue_jax.fit(texts, labels=LABELS[:30], model=encoder)
    assert warned["unknown_tokens"]["share"] > 0.9


def test_calibrate_points_a_bare_encoder_here(encoder, file, command, tmp_path):
    assert "cue-jax fit" in command("calibrate", "--model", encoder, "--data", file, "--out", tmp_path, code=2).messages


@pytest.mark.parametrize("has_head", [False, True])
def test_train_starts_a_cosine_head_only_where_it_needs_a_new_one(encoder, two_layers, tmp_path, has_head):
    labels = [*LABELS[:90], *["NEUTRAL"] * 10]
    data = cue_jax.Data(train=[{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=False)])
    model = two_layers if has_head else encoder
    config = cue_jax.Config(model=model, data=data, cosine_head=True, epochs=1, min_steps=8, keep="last")
    checkpoint = cue_jax.train(config, tmp_path).model._predictor.network.checkpoint
    assert (checkpoint.has_cosine_head, checkpoint.is_zero_shot) == (not has_head, False)
    assert read_jsonl(tmp_path / "training_log.jsonl")[-1]["step"] == 9
