"""The plug-in that UFI fits when it first needs one."""

import shutil
from unittest import mock

import pytest

import cue_jax
from cue_jax.errors import InputError
from tests.support import contents, reviews, write_csv

TEXT = "Cheap, but it broke within a week."


def scores(model):
    (explanation,) = cue_jax.explain(model, [TEXT], out=None, method="ufi")
    return [word.score for word in explanation.words]


def no_training():
    return mock.patch("cue_jax.training.plugins.train_plugin", side_effect=AssertionError("It trained a plug-in."))


@pytest.fixture(scope="module")
def calibrated(trained_run, tmp_path_factory, few_resamples):
    folder = tmp_path_factory.mktemp("lazy")
    data = write_csv(folder / "rows.csv", reviews(60, 200))
    with no_training():
        return cue_jax.calibrate(trained_run, data, out=folder / "run", calibrator="temperature")


@pytest.fixture
def run(calibrated, tmp_path):
    return shutil.copytree(calibrated.folder, tmp_path / "run")


def test_the_first_call_fits_it_and_the_run_keeps_it_apart_from_its_answers(run):
    before = contents(run)
    first = scores(run)
    assert any(first)
    after = contents(run)
    assert {name: after[name] for name in before} == before
    with no_training():
        assert scores(run) == first

    (run / "ufi_plugin.safetensors").write_bytes(b"cut short")
    assert scores(run) == first


def test_a_model_in_memory_fits_it_once(trained_run, few_resamples):
    texts, labels = zip(*reviews(60, 200), strict=True)
    model = cue_jax.calibrate(trained_run, list(texts), labels=list(labels), calibrator="temperature").model
    first = scores(model)
    with no_training():
        assert scores(model) == first


def test_a_run_that_cannot_be_written_to_is_still_explained(run):
    with mock.patch("cue_jax.runs.run_folder.writing_state", side_effect=PermissionError):
        assert any(scores(run))
    assert not (run / "ufi_plugin.safetensors").exists()


def test_what_cannot_work_is_refused_before_any_training(run, tmp_path):
    cue_jax.load(run).save(tmp_path / "copy")
    with no_training():
        with pytest.raises(InputError, match="has none, nor the texts to fit one on"):
            scores(tmp_path / "copy")
        with pytest.raises(InputError, match="must be from 0"):
            cue_jax.load(run).explain(TEXT, method="ufi", layer=99)
