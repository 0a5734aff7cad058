"""`compare`, on runs that were calibrated from logits."""

import csv
import json

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.metrics

import cue_jax
from cue_jax.workflows.compare import compare_models
from tests.support import FIXTURES, write_jsonl

CLASSES = ["a", "b", "<i>c"]
GENERATOR = np.random.default_rng(0)
LABELS = GENERATOR.integers(3, size=400)
WEAK, STRONG = (GENERATOR.normal(size=(400, 3)) + size * np.eye(3)[LABELS] for size in (1, 2))


def calibrated(folder, logits, order=(0, 1, 2), rows=range(400), *, texts=True, labels=LABELS):
    records = (
        {"logits": logits[row, list(order)].tolist(), "classes": [CLASSES[index] for index in order]}
        | {"label": CLASSES[labels[row]]}
        | ({"text": f"=<b>row {row}"} if texts else {})
        for row in rows
    )
    path = write_jsonl(folder.with_suffix(".jsonl"), records)
    cue_jax.calibrate(logits=path, calibrator="temperature", exact=True, out=folder)
    return folder


def reported(run):
    return {int(json.loads(line)["texts"][0].split()[1]) for line in (run / "predictions/test.jsonl").open()}


def better_run(first, second, *, raw=False):
    return compare_models(first, second, None, out=None, raw=raw, seed=0).verdict()[0]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The second has its classes and its rows in another order."""
    folder = tmp_path_factory.mktemp("runs")
    return calibrated(folder / "weak", WEAK), calibrated(folder / "strong", STRONG, (2, 0, 1), range(399, -1, -1))


def test_rows_are_matched_by_text_and_classes_by_name(runs, warned):
    compared = cue_jax.compare(*runs, raw=True)
    test = compared["splits"]["test"]
    rows = sorted(reported(runs[0]) & reported(runs[1]))
    assert test["rows"] == len(rows) < len(reported(runs[0]))
    assert warned["rows_not_shared"] == {"split": "test", "shared": len(rows)}
    assert len(compared["warnings"]) == 1

    labels = LABELS[rows]
    weak, strong = (scipy.special.softmax(logits[rows], -1) for logits in (WEAK, STRONG))
    assert test["second"]["nll"] == pytest.approx(sklearn.metrics.log_loss(labels, strong), rel=1e-4)
    gaps = np.log(weak / strong)[np.arange(len(rows)), labels]
    assert test["differences"]["nll"]["difference"] == pytest.approx(gaps.mean(), rel=1e-4)
    expected = scipy.stats.norm.interval(0.95, gaps.mean(), scipy.stats.sem(gaps))
    assert test["differences"]["nll"]["interval"] == pytest.approx(expected, abs=0.4 * scipy.stats.sem(gaps))

    parted = {row["texts"][0]: row["right"] for row in test["parted"]}
    assert parted == {
        f"=<b>row {row}": "first" if one == label else "second" if other == label else "neither"
        for row, label, one, other in zip(rows, labels, weak.argmax(-1), strong.argmax(-1), strict=True)
        if one != other
    }


def test_the_files_keep_text_as_text(runs, command, tmp_path):
    output, messages = command("compare", *runs, "--out", tmp_path)
    assert better_run(*runs).headline in output
    assert "read as" not in messages  # A run's files are not announced as input.
    stored, page = (tmp_path / "compare.json").read_text(), (tmp_path / "report.html").read_text()
    rows = list(csv.DictReader((tmp_path / "parted_rows.csv").read_text().splitlines()))
    assert sum(json.loads(stored)["splits"]["test"]["parted"].values()) == len(rows) > 0
    assert rows[0]["text"].startswith("'=<b>row")
    assert ("<b>row" in stored, "<b>row" in page, "<i>c" in page, "&lt;b&gt;row" in page) == (False, False, False, True)
    assert "holds a `calibrate` run" in command("compare", *runs, "--out", runs[0], code=2).messages


def test_the_verdict_names_the_better_run(runs):
    assert better_run(*runs).figures["better"] == "second"
    assert better_run(*runs[::-1]).figures["better"] == "first"


def test_the_verdict_names_a_metric_that_disagrees_with_log_loss(runs, tmp_path):
    right_but_far_too_sure = calibrated(tmp_path / "sure", 30 * STRONG)
    figures = better_run(runs[0], right_but_far_too_sure, raw=True).figures
    assert figures["better"] == "first"
    assert figures["dissent"]["accuracy"] == "second"
    assert "first" not in figures["dissent"].values()


@pytest.mark.parametrize(
    "stored",
    [
        "run_format_1/finished",
        "commands_format_1/calibrate",
        "commands_format_4/calibrate_logits",
        "multi_label_format_4/calibrate",
    ],
)
def test_a_stored_run_beside_itself_has_its_stored_figures(stored):
    test = cue_jax.compare(FIXTURES / stored, FIXTURES / stored)["splits"]["test"]
    metrics = json.loads((FIXTURES / stored / "metrics.json").read_text())
    expected = metrics["splits"]["test"]["methods"][metrics["calibration"]["method"]]["nll"]
    assert test["first"]["nll"] == pytest.approx(expected, abs=1e-4)
    assert (test["differences"]["nll"]["interval"], test["parted"]) == ([0, 0], [])


def test_runs_that_cannot_be_paired_are_refused(runs, tmp_path):
    other_labels = calibrated(tmp_path / "shifted", WEAK, labels=(LABELS + 1) % 3)
    no_texts = calibrated(tmp_path / "blank", WEAK, rows=range(399, -1, -1), texts=False)
    for other, cause in (
        (other_labels, "share no test row"),
        (no_texts, "same number have different labels"),
        (FIXTURES / "run_format_1/finished", "different classes"),
        (FIXTURES / "multi_label_format_4/calibrate", "Only one of"),
        (FIXTURES / "bert", "not a run folder"),
    ):
        with pytest.raises(cue_jax.InputError, match=cause):
            cue_jax.compare(runs[0], other)
