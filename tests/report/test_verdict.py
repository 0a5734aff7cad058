"""The verdict claims only what the measurements show."""

import pytest

import cue_jax
from cue_jax.metrics.intervals import Difference
from cue_jax.report.verdict import single_label_verdict
from tests.calibration.worlds import drawn


@pytest.fixture(scope="module")
def measured():
    rows = drawn(200, scale=2)
    return cue_jax.calibrate(logits=rows.evidence.logits, labels=rows.labels, calibrator="temperature")._run_metrics


@pytest.mark.parametrize(
    ("nll", "ece", "kind", "figures"),
    [
        ([-0.01, 0.03], [0.01, 0.05], "temperature_no_clear_gain", {}),
        ([0.01, 0.09], [-0.01, 0.09], "temperature_cuts_log_loss", {"gain": 0.1}),
        ([0.01, 0.09], [0.01, 0.09], "temperature_cuts_ece", {"ece": 0.03}),
        ([-0.09, -0.01], [-0.01, 0.09], "temperature_harms", {}),
    ],
)
def test_a_gain_is_claimed_only_if_its_paired_interval_shows_it(measured, nll, ece, kind, figures):
    test = measured.splits["test"]
    differences = {"nll": Difference(difference=0.05, interval=nll), "ece": Difference(difference=0.03, interval=ece)}
    methods = {
        "raw": test.methods["raw"].model_copy(update={"ece": 0.06, "nll": 0.5, "differences": differences}),
        "temperature": test.methods["temperature"].model_copy(update={"ece": 0.03, "nll": 0.45}),
    }
    finding = single_label_verdict(test.model_copy(update={"methods": methods}), measured.calibration, ()).on_scores[1]
    assert (finding.kind, finding.figures) == (kind, pytest.approx(figures))
