"""`auto` takes the simplest calibrator that is not clearly beaten on rows that did not fit it."""

import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cue_jax
from cue_jax.calibration import model_selection, pipeline, splitting
from cue_jax.calibration.calibrators import CALIBRATORS
from cue_jax.calibration.calibrators.plugin import TrainedPlugin
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.settings import Settings
from cue_jax.models.evidence import FEATURES, Evidence, at_rows
from cue_jax.models.links import SOFTMAX
from tests.calibration.worlds import drawn, labelled, marked_texts, nll
from tests.support import FIXTURES

MODEL = FIXTURES / "bert"


def calibrated(rows, plugin=None):
    return pipeline.calibrate(rows, Settings(), splitting.no_hold_out(rows.examples), plugin).calibration


def chosen(rows):
    return calibrated(rows).method


@dataclasses.dataclass(frozen=True, kw_only=True)
class Memory(cue_jax.Calibrator):
    """Perfect on the rows that fitted it, and the raw model on any other."""

    name = "memory"

    def fit(self, evidence, labels, context):
        return {"keys": evidence.logits[:, 0], "answers": 50.0 * np.eye(3)[labels]}

    def apply(self, weights, evidence):
        return evidence.logits + (evidence.logits[:, :1] == weights["keys"][None]) @ weights["answers"]


@pytest.mark.parametrize("most_rows", [10_000, 150])
def test_no_candidate_is_scored_on_a_text_that_fitted_it(most_rows, monkeypatch):
    monkeypatch.setattr(model_selection, "_MAX_ROWS", most_rows)
    monkeypatch.setitem(CALIBRATORS, SOFTMAX, {"temperature": Temperature, "memory": Memory})
    rows = drawn(100)[np.arange(300) % 100]
    calibration = calibrated(rows)
    assert nll(calibration.calibrators["memory"].logits(rows.evidence), rows.labels) < 1e-6
    assert calibration.method == "temperature"
    assert calibration.choice["memory"] == pytest.approx(calibration.choice["temperature"], rel=0.1)


def test_with_nothing_to_gain_it_nearly_always_keeps_the_temperature():
    assert [chosen(drawn(100, seed, scale=2)) for seed in range(20)].count("temperature") >= 19


def test_only_a_clear_gain_displaces_the_leader():
    rows = drawn(400)
    assert model_selection.clearly_better(rows.evidence.logits, 3 * rows.evidence.logits, rows.labels, rows.groups)
    assert not model_selection.clearly_better(
        rows.evidence.logits, 1.05 * rows.evidence.logits, rows.labels, rows.groups
    )


def test_a_surer_calibrator_does_not_win_merely_because_no_row_is_wrong():
    rows = drawn(60, classes=2)
    logits = 4.0 * np.eye(2)[rows.labels]
    assert not model_selection.clearly_better(2 * logits, logits, rows.labels, rows.groups)


def test_the_probe_has_to_beat_the_matrix_and_not_only_the_temperature():
    assert chosen(drawn(1000, bias=1.5)) == "matrix"
    assert chosen(drawn(1000, bias=1.5, hidden=3)) == "probe"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Oracle(cue_jax.Plugin):
    """Knows that every label is class 0."""

    name = "oracle"

    def init(self, features, key, head):
        return {"decoder": jnp.zeros((1, features.shape[-1]))}

    def encode(self, weights, features, head):
        return features[..., :1]

    def decode(self, weights, latent, head):
        return jnp.tile(jnp.array([9.0, 0.0, 0.0]), (len(latent), 1))

    def __call__(self, weights, batch, key, head, *, axis_name=None):
        return cue_jax.Loss(weights["decoder"].sum(), {}, self.logits(weights, batch.features, head))


@pytest.mark.parametrize(("saw_fit_set", "winner"), [(False, "oracle"), (True, "temperature")])
def test_a_plugin_can_win_only_if_other_rows_trained_it(saw_fit_set, winner, tmp_path, monkeypatch):
    monkeypatch.setitem(CALIBRATORS, SOFTMAX, {"temperature": Temperature})
    predictor = cue_jax.load(MODEL)._predictor
    _, evidence = predictor.network.encode([(text,) for text in marked_texts(60)[0]])
    plugin = TrainedPlugin(Oracle(), {"decoder": np.zeros((1, 16))}, saw_fit_set)
    calibration = calibrated(labelled(evidence, np.zeros(60, int)), plugin)
    cue_jax.Model(predictor.with_calibration(calibration)).save(tmp_path)
    assert calibration.method == winner
    assert (cue_jax.predict(tmp_path, ["fine"])[0].confidence > 0.999) == (winner == "oracle")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Faulty(cue_jax.Calibrator):
    name = "faulty"
    fault: str

    def fit(self, evidence, labels, context):
        return 1.0 if self.fault == "no dict" else {"zero": 0.0}

    def apply(self, weights, evidence):
        return evidence.logits[:, 0] if self.fault == "shape" else evidence.logits / weights["zero"]


@pytest.mark.parametrize(
    ("fault", "message"), [("no dict", "a dict of"), ("shape", "of shape"), ("zero", "NaN or inf")]
)
def test_a_faulty_calibrator_is_named(fault, message):
    rows = drawn(100)
    with pytest.raises(cue_jax.InputError, match=f"'faulty' .*{message}"):
        cue_jax.calibrate(logits=rows.evidence.logits, labels=rows.labels, calibrator=Faulty(fault=fault))


class Undecorated(cue_jax.Calibrator):
    name = "undecorated"
    fit = apply = None

    def __init__(self):
        self.setting = 1


@pytest.mark.parametrize(
    ("calibrator", "count", "message"),
    [
        ("prob", 100, "Did you mean 'probe'"),
        ("probe", 100, "needs `model` with `data`, not `logits`"),
        ("cue", 100, "needs `model` with `data`"),
        ("matrix", 6, "needs 10 distinct rows to fit it, and there are 6"),
        (Memory, 100, "a name or an instance"),
        (Undecorated(), 100, "should be a frozen dataclass"),
    ],
)
def test_a_calibrator_that_cannot_serve_is_refused_before_anything_is_written(calibrator, count, message, tmp_path):
    rows = drawn(count)
    with pytest.raises(cue_jax.InputError, match=message):
        cue_jax.calibrate(logits=rows.evidence.logits, labels=rows.labels, calibrator=calibrator, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_curved_probe_takes_over_the_linear_experts_and_fits_as_it_would_alone(monkeypatch):
    from cue_jax.calibration.calibrators import probe
    from cue_jax.calibration.calibrators.base import fit_calibrator

    generator = np.random.default_rng(0)
    features = {name: generator.standard_normal((60, 1, 4), np.float32) for name in FEATURES}
    labels = generator.integers(3, size=60)
    rows = labelled(Evidence(generator.standard_normal((60, 3), np.float32), features), labels)[np.arange(5, 55)]
    alone = fit_calibrator(probe.CurvedProbe(), rows, 0)

    shared = {}
    fit_calibrator(probe.Probe(), rows, 0, shared)
    monkeypatch.setattr(probe, "fit_expert", counted := mock.Mock(wraps=probe.fit_expert))
    np.testing.assert_equal(fit_calibrator(probe.CurvedProbe(), rows, 0, shared).weights, alone.weights)
    assert counted.call_count == 1


def test_some_rows_features_are_not_copied_until_read_and_pass_through_jit():
    vectors = np.arange(12, dtype=np.float32).reshape(6, 1, 2)
    some = at_rows(at_rows(Evidence(np.zeros((6, 2)), {"lower": vectors}), np.array([5, 3, 1])), np.array([0, 2]))
    vectors *= 2
    assert jax.jit(lambda evidence: evidence.features["lower"])(some).tolist() == [[[20, 22]], [[4, 6]]]
