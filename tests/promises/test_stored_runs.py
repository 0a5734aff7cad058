"""Stored training runs keep opening. The folders that these tests read are never written again."""

import json
import shutil

import pytest

import cue_jax
from tests.promises.test_stored_commands import assert_holds
from tests.support import FIXTURES, read_jsonl

STORED_RUNS = sorted(FIXTURES.glob("run_format_*"))


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: path.name)
def test_a_stored_run_opens_whole(stored, tmp_path):
    run = shutil.copytree(stored / "finished", tmp_path / "copy")
    before = json.loads((run / "metrics.json").read_text())["splits"]["test"]
    after = cue_jax.evaluate(run).metrics["splits"]["test"]
    for method in ("raw", "temperature", "cue"):
        assert after["methods"][method]["nll"] == pytest.approx(before["methods"][method]["nll"], abs=1e-5)
    assert (after["abstention"], after["label_sets"]) == (before["abstention"], before["label_sets"])
    assert cue_jax.load(run).explain("Fine", method="ufi")[0].dimensions


def test_a_trained_run_predicts_as_it_did(tmp_path):
    stored = FIXTURES / "run_format_4"
    cue_jax.predict(stored / "finished", stored / "rows.csv", out=tmp_path / "found.jsonl")
    assert_holds(read_jsonl(tmp_path / "found.jsonl"), read_jsonl(stored / "predicted.jsonl"))


@pytest.mark.parametrize("stored", STORED_RUNS, ids=lambda path: path.name)
def test_a_stored_checkpoint_resumes(stored, tmp_path, monkeypatch, command):
    run = shutil.copytree(stored / "stopped", tmp_path / "copy")
    monkeypatch.chdir(stored)
    assert "resumes at step 3" in command("train", "--config", "config.py", "--out", run).messages
    found, expected = (
        json.loads((folder / "metrics.json").read_text())["splits"]["test"] for folder in (run, stored / "finished")
    )
    assert found["methods"]["raw"]["nll"] == pytest.approx(expected["methods"]["raw"]["nll"], abs=1e-3)


@pytest.mark.parametrize("name", ["run.json", "calibration.json"])
def test_a_newer_format_is_refused(name, tmp_path):
    run = shutil.copytree(STORED_RUNS[0] / "finished", tmp_path / "copy")
    (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | {"format": 99}))
    with pytest.raises(cue_jax.InputError, match=r"format 99.*Upgrade"):
        cue_jax.load(run)


def test_an_unfinished_run_says_how_to_finish():
    with pytest.raises(cue_jax.InputError, match="unfinished"):
        cue_jax.load(STORED_RUNS[0] / "stopped")


@pytest.mark.parametrize("recipe", [cue_jax.cme_recipe("snli"), cue_jax.cue_recipe("cola")], ids=["cme", "cue"])
def test_a_recipe_has_its_earlier_settings_only_in_an_earlier_releases_folder(recipe, tmp_path):
    from cue_jax.training.from_config import as_begun

    assert as_begun(recipe, tmp_path) == recipe
    begun = as_begun(recipe, FIXTURES / "run_format_1" / "stopped")
    assert (begun.calibrator, begun.bins, begun.cautious_temperature) == ("auto", 10, True)
