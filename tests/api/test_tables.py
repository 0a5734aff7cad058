"""Rows in memory give what the same rows in a file give."""

import copy
import dataclasses
import pickle

import datasets
import jax.numpy as jnp
import numpy as np
import pandas
import polars
import pyarrow
import pytest

import cue_jax
from cue_jax.data.splits import load_splits
from tests.calibration.worlds import drawn
from tests.support import FIXTURES, read_jsonl, reviews, write_csv

pytestmark = pytest.mark.usefixtures("few_resamples")

MODEL = FIXTURES / "bert"
ROWS = [*reviews(5), (None, "positive"), ("NA", "negative"), (" ", None)]
COLUMNS = {"id": list(range(8)), "text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
RECORDS = [dict(zip(COLUMNS, cells, strict=True)) for cells in zip(*COLUMNS.values(), strict=True)]
TABLES = {
    "pandas": lambda: pandas.DataFrame(COLUMNS),
    "pandas with nullable types": lambda: pandas.DataFrame(COLUMNS).convert_dtypes(),
    "pandas with categories": lambda: pandas.DataFrame(COLUMNS).astype({"label": "category"}),
    "polars": lambda: polars.DataFrame(COLUMNS),
    "arrow": lambda: pyarrow.table(COLUMNS),
    "dataset": lambda: datasets.Dataset.from_dict(COLUMNS),
    "dataset as numpy": lambda: datasets.Dataset.from_dict(COLUMNS).with_format("numpy"),
    "streamed dataset": lambda: datasets.Dataset.from_dict(COLUMNS).to_iterable_dataset(),
    "columns": lambda: COLUMNS,
    "records": lambda: RECORDS,
}
TEXTS = {
    "list": lambda: COLUMNS["text"],
    "generator": lambda: iter(COLUMNS["text"]),
    "array": lambda: np.array(COLUMNS["text"], object),
    "array of one column": lambda: np.array(COLUMNS["text"], object)[:, None],
    "pandas series": lambda: pandas.Series(COLUMNS["text"], dtype="string"),
    "polars series": lambda: polars.Series(COLUMNS["text"]),
    "arrow array": lambda: pyarrow.chunked_array([COLUMNS["text"]]),
    "dataset column": lambda: datasets.Dataset.from_dict(COLUMNS)["text"],
}


@pytest.fixture(scope="module")
def model():
    return cue_jax.load(MODEL)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("rows") / "rows.csv", zip(*COLUMNS.values(), strict=True), COLUMNS)


@pytest.mark.parametrize("form", TABLES | TEXTS)
def test_predictions_are_those_of_the_file(form, model, file):
    expected = cue_jax.predict(MODEL, file)
    assert [prediction.skipped for prediction in expected] == [None] * 5 + ["no text", None, "no text"]
    assert model.predict((TABLES | TEXTS)[form]()) == cue_jax.predict(model, (TABLES | TEXTS)[form]()) == expected


def figures(results):
    test = results.metrics["splits"]["test"]
    return test["methods"], test["n"], test["skipped_by_reason"]


@pytest.mark.parametrize("form", ["pandas with nullable types", "pandas with categories", "polars", "dataset", "list"])
def test_labels_are_those_of_the_file(form, model, file):
    labels = pandas.Series(COLUMNS["label"]) if form in TEXTS else None
    found = cue_jax.evaluate(model, (TABLES | TEXTS)[form](), labels=labels)
    assert figures(found) == figures(cue_jax.evaluate(model, file))


def test_a_data_sets_numbers_mean_its_own_class_names(model):
    kinds = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["positive", "negative"]))
    rows = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [0, 0, 1]}, kinds)
    by_class = cue_jax.evaluate(model, rows).metrics["splits"]["test"]["by_class"]
    assert [figures["rows"] for figures in by_class.values()] == [1, 0, 2]


@pytest.mark.smoke
def test_a_frame_of_predictions_lines_up_with_the_callers_index(model, tmp_path):
    frame = pandas.DataFrame(COLUMNS, index=range(80, 0, -10))[::-1]
    joined = frame.join(model.predict(frame).to_frame())
    assert joined.loc[80, "confidence"] == pytest.approx(model.predict(ROWS[0][0])[0].confidence, abs=1e-6)
    assert joined.loc[30, ["abstain", "note"]].tolist() == [True, "skipped: no text"]
    assert np.isnan(joined.loc[30, "confidence"])
    cue_jax.predict(model, frame, out=tmp_path / "out.csv")
    written = pandas.read_csv(tmp_path / "out.csv")
    assert written.columns.tolist() == joined.columns.tolist()
    np.testing.assert_allclose(written["probability_POSITIVE"], joined["probability_POSITIVE"], atol=1e-6)


def test_explanations_keep_a_blank_rows_place(model, tmp_path):
    explained = cue_jax.explain(model, {"premise": ["", "Fine"], "hypothesis": ["a", "b"]})
    assert [(explanation.verdict == "skipped", len(explanation.words)) for explanation in explained] == [
        (True, 0),
        (False, 2),
    ]
    assert "Skipped: no text" in explained._repr_html_()
    assert explained.to_frame()["note"].tolist() == ["skipped: no text", ""]
    cue_jax.explain(model, [""], out=tmp_path / "out.jsonl")
    assert read_jsonl(tmp_path / "out.jsonl") == [{"row": 0, **explained[0].to_json()}]


def test_a_text_column_with_a_less_usual_name_is_named(model, warned):
    model.predict({"said": ["Fine"], "message": ["web form"]})
    assert warned["guessed_column"] == {"role": "text", "column": "message"}


def test_one_record_is_one_row(model):
    assert model.predict({"text": "Fine food", "id": 3}) == model.predict("Fine food")


@pytest.mark.parametrize("form", ["jax", "lists", "dict", "frame", "records"])
def test_logits_in_memory(form):
    world = drawn(20)
    logits, labels = world.evidence.logits, world.labels
    given = {
        "jax": {"logits": jnp.asarray(logits), "labels": jnp.asarray(labels)},
        "lists": {"logits": logits.tolist(), "labels": labels.astype(float).tolist()},
        "dict": {"logits": {"logits": logits, "labels": np.array(list("abc"))[labels], "classes": list("abc")}},
        "frame": {"logits": pandas.DataFrame({"logits": list(logits), "label": labels})},
        "records": {"logits": [{"logits": row, "label": label} for row, label in zip(logits, labels, strict=True)]},
    }[form]
    accuracy = cue_jax.evaluate(**given).metrics["splits"]["test"]["methods"]["raw"]["accuracy"]
    assert accuracy == pytest.approx((logits.argmax(-1) == labels).mean())


def test_without_out_nothing_is_written_and_the_model_can_be_saved_and_pickled(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pandas.DataFrame(reviews(40), columns=["text", "label"])
    results = cue_jax.calibrate(model, frame)
    assert (results.folder, list(tmp_path.iterdir())) == (None, [])
    assert cue_jax.calibrate(model, frame, out="run").metrics == results.metrics
    results.model.save("saved")
    expected = results.model.predict(frame)
    for same in (cue_jax.load("saved"), cue_jax.load("run"), pickle.loads(pickle.dumps(results.model))):
        assert same.predict(frame) == expected != model.predict(frame)


def test_a_calibration_of_logits_is_a_model_too(tmp_path):
    world = drawn(60, scale=3)
    logits, labels = world.evidence.logits, world.labels
    results = cue_jax.calibrate(logits=logits, labels=labels)
    results.model.save(tmp_path)
    assert cue_jax.predict(cue_jax.load(tmp_path), logits=logits) == cue_jax.predict(results.model, logits=logits)
    with pytest.raises(cue_jax.InputError, match="holds no model"):
        results.model.predict("text")


def test_training_splits_can_be_tables_and_are_saved_by_name_only(labelled_file, model):
    from cue_jax.runs.identity import describe

    frame = pandas.read_csv(labelled_file)
    config = copy.deepcopy(cue_jax.Config(model=model, data=cue_jax.Data(train=frame)))
    found, expected = (
        load_splits(data, cue_jax.ReadOptions(), 0) for data in (config.data, cue_jax.Data(train=labelled_file))
    )
    assert [split.fingerprint() for split in found.values()] == [split.fingerprint() for split in expected.values()]
    assert (describe(config)["model"], len(describe(config)["data"]["train"])) == (str(MODEL), 14)
    assert config.data == dataclasses.replace(config.data, train=frame) != cue_jax.Data(train=frame[1:])


def test_results_show_the_verdict_and_keep_text_as_text():
    results = cue_jax.calibrate(
        logits={"logits": [[0, 2]] * 30, "labels": [0] * 27 + [1] * 3, "classes": ["<i>a</i>", "b"]}
    )
    assert repr(results).startswith("5% error is out of reach")
    assert "&lt;i&gt;a" in results._repr_html_()
    assert "<i>" not in results._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: m.predict(pandas.DataFrame({"a": ["x"]})),
            "`texts` has no text column.*`reading=ReadOptions.text_column=….`",
        ),
        (lambda m: m.predict({"text": ["a", "b"], "id": [1]}), "differ in length: 'text' has 2, 'id' has 1"),
        (lambda m: m.predict(datasets.DatasetDict(test=TABLES["dataset"]())), "several splits, test"),
        (lambda m: m.predict(polars.LazyFrame(COLUMNS)), "not a LazyFrame"),
        (lambda m: m.predict([{"text": "a"}, "b"]), "mixes dicts"),
        (lambda m: m.predict(np.zeros((2, 3))), "Row 0 is not a text"),
        (lambda m: m.features(["a", ""]), "row 1 has no text"),
        (lambda m: cue_jax.calibrate(m, ["a", "b"]), "or pass `labels`"),
        (lambda m: cue_jax.calibrate(m, ["a", "b"], labels=[0]), "has 2 rows, but `labels` has 1"),
        (lambda m: cue_jax.calibrate(m, ["a", "b"], labels="label"), "`labels` should be a list"),
        (lambda m: cue_jax.calibrate(m, ["a"], labels=["--out"]), "row 0: the label '--out' is not one of"),
        (lambda m: cue_jax.calibrate(m, COLUMNS, max_risk=5), "^`max_risk` is a fraction"),
        (lambda m: cue_jax.calibrate(m), "Give `model` with `data`, or `logits`"),
        (lambda m: cue_jax.calibrate(m, COLUMNS, dtype="bfloat16"), "keeps the dtype"),
        (lambda m: cue_jax.calibrate(m.classifier, COLUMNS), "`model` should be .* not a Classifier"),
        (lambda m: cue_jax.evaluate(logits=[[1, 2], [3]], labels=[0, 1]), "as many in every row"),
        (lambda m: cue_jax.evaluate(logits=pandas.DataFrame({"id": [1], "a": [2]})), "no column named logits"),
        (lambda m: cue_jax.evaluate(logits=[[1, 2]]), "no gold labels"),
        (
            lambda m: m.explain("a", method="ufi"),
            "`cue_jax.calibrate` with `calibrator='cue'`. `method='verified'` needs no",
        ),
    ],
)
def test_a_wrong_call_is_told_in_pythons_terms(call, message, model):
    with pytest.raises(cue_jax.InputError, match=message):
        call(model)
