"""What every calibrator that is registered promises, and the maths of the two that are not tested as pure functions."""

import dataclasses
import typing

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from etils import epath

import cue_jax
from cue_jax.calibration.calibrators import CALIBRATORS
from cue_jax.calibration.calibrators.base import fit_calibrator
from cue_jax.calibration.calibrators.matrix import Matrix
from cue_jax.calibration.calibrators.probe import Probe
from cue_jax.calibration.calibrators.temperature import Temperature, fixed_temperature
from cue_jax.calibration.fitted import Calibration
from cue_jax.cli.arguments import Calibrate
from cue_jax.models.links import SOFTMAX
from cue_jax.runs.stored_calibration import load_calibration, save_calibration
from tests.calibration.worlds import drawn, nll

every_calibrator = pytest.mark.parametrize("kind", CALIBRATORS[SOFTMAX].values(), ids=CALIBRATORS[SOFTMAX])


def fitted(calibrator, rows):
    return fit_calibrator(calibrator, rows, seed=0)


@every_calibrator
def test_it_mends_an_overconfident_model_and_treats_each_row_on_its_own(kind):
    calibrator, new = fitted(kind(), drawn(500, scale=3)), drawn(2000, 1, scale=3)
    logits = calibrator.logits(new.evidence)
    assert nll(logits, new.labels) == pytest.approx(nll(new.evidence.logits / 3, new.labels), rel=0.03)
    np.testing.assert_allclose(calibrator.logits(new[np.array([700, 3])].evidence), logits[[700, 3]], atol=1e-5)


@every_calibrator
def test_it_gives_the_same_after_saving(kind, tmp_path):
    rows = drawn(100, scale=2, hidden=2)
    calibrator = fitted(kind(), rows)
    calibrators = {"temperature": fixed_temperature(1), kind.name: calibrator}
    save_calibration(epath.Path(tmp_path), Calibration(classes=tuple("abc"), method=kind.name, calibrators=calibrators))
    loaded = load_calibration(epath.Path(tmp_path)).calibrator
    np.testing.assert_array_equal(loaded.logits(rows.evidence), calibrator.logits(rows.evidence))


@every_calibrator
@pytest.mark.parametrize("case", ["all right", "one class", "flat", "a masked class", "huge"])
def test_it_stays_finite_and_sane_on_degenerate_rows(kind, case):
    rows = drawn(100)
    (logits, features, _), labels = rows.evidence, rows.labels
    if case == "all right":
        labels[:] = logits.argmax(-1)
    elif case == "one class":
        labels[:] = 1
    elif case == "flat":
        for values in (logits, *features.values()):
            values[:] = 1
    elif case == "a masked class":
        labels[:], logits[:, 2] = labels % 2, -1e9
    else:
        logits *= 1e3
    logits_after = fitted(kind(), rows).logits(rows.evidence)
    assert np.isfinite(logits_after).all()
    assert nll(logits_after, labels) <= nll(logits, labels) + 1e-3


def test_weights_that_belong_to_another_run_are_refused(tmp_path):
    folders = [epath.Path(tmp_path / name) for name in "ab"]
    for seed, folder in enumerate(folders):
        save_calibration(
            folder, Calibration(classes=tuple("abc"), calibrators={"matrix": fitted(Matrix(), drawn(100, seed))})
        )
    (folders[0] / "calibrators.safetensors").replace(folders[1] / "calibrators.safetensors")
    with pytest.raises(cue_jax.InputError, match="does not hold the weights of 'matrix'"):
        load_calibration(folders[1])


def test_matrix_scaling_has_the_least_of_its_papers_loss():
    rows = drawn(120, scale=2, bias=3)
    calibrator = fitted(Matrix(), rows)
    inputs = scipy.special.log_softmax(rows.evidence.logits.astype(float) / calibrator.weights["temperature"], -1)

    def logits(point):
        return inputs + inputs @ point[:9].reshape(3, 3).T + point[9:]

    def loss(point):
        matrix, diagonal = point[:9].reshape(3, 3), point[[0, 4, 8]]
        penalty = 3 * (point[9:] ** 2).sum() + 3 * (diagonal**2).sum() + 6 * ((matrix - np.diag(diagonal)) ** 2).sum()
        return nll(logits(point), rows.labels) + penalty / 120

    expected = scipy.special.softmax(logits(scipy.optimize.minimize(loss, np.zeros(12)).x), -1)
    np.testing.assert_allclose(scipy.special.softmax(calibrator.logits(rows.evidence), -1), expected, atol=3e-3)


def temperatures(calibrator, rows, **world):
    return np.array([fitted(calibrator, drawn(rows, seed, **world)).weights["temperature"] for seed in range(200)])


def test_a_temperature_from_few_rows_does_a_calibrated_model_little_harm():
    new = drawn(20_000, 999, strength=8)

    def worst_harm(calibrator):
        fitted_temperatures = temperatures(calibrator, 75, strength=8)
        ends = (nll(new.evidence.logits / end, new.labels) for end in np.quantile(fitted_temperatures, [0.02, 0.98]))
        return max(ends) / nll(new.evidence.logits, new.labels) - 1

    assert worst_harm(Temperature()) < 0.1 < 0.2 < worst_harm(Temperature(caution=0))


@pytest.mark.parametrize("scale", [0.5, 3])
def test_caution_does_not_stop_a_real_correction(scale):
    assert np.median(temperatures(Temperature(), 1000, scale=scale)) == pytest.approx(scale, rel=0.05)


def test_repeated_texts_do_not_make_the_probe_trust_noise():
    rows, new = drawn(60), drawn(2000, 1)
    repeated = rows[np.arange(240) % 60]
    scores = [nll(fitted(Probe(), fit_set).logits(new.evidence), new.labels) for fit_set in (rows, repeated)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


def test_a_weight_that_is_not_finite_is_refused():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Broken(Temperature):
        def fit(self, evidence, labels, context):
            return {"temperature": np.nan}

    with pytest.raises(cue_jax.InputError, match="not all finite"):
        fitted(Broken(), drawn(10))


def test_the_command_line_offers_every_calibrator():
    offered = typing.get_args(typing.get_type_hints(Calibrate)["calibrator"])
    assert set(offered) == {"auto", "cue", *CALIBRATORS[SOFTMAX]}


def test_classes_of_one_row_are_still_predicted_by_the_logits_that_know_them():
    rows = drawn(3000, classes=40, strength=4, hidden=2)
    by_class = [np.flatnonzero(rows.labels == label) for label in range(40)]
    few = np.concatenate([positions[: 1 if label < 20 else 3] for label, positions in enumerate(by_class)])
    lone = rows[np.concatenate([positions[3:] for positions in by_class[:20]])]
    logits = fit_calibrator(Probe(), rows[few], 0).logits(lone.evidence)
    raw_recall = (lone.evidence.logits.argmax(-1) == lone.labels).mean()
    assert (logits.argmax(-1) == lone.labels).mean() > 0.8 * raw_recall
