"""A multi-label run of format 4 keeps opening. `calibrate --calibrator probe --max-risk 0.3` on its rows wrote it."""

import json
import shutil

import cue_jax
from tests.promises.test_stored_commands import assert_holds
from tests.support import FIXTURES, read_jsonl


def test_it_predicts_measures_and_takes_new_rules_as_it_did(tmp_path):
    stored = shutil.copytree(FIXTURES / "multi_label_format_4", tmp_path / "copy")
    run, metrics = stored / "calibrate", json.loads((stored / "calibrate" / "metrics.json").read_text())
    cue_jax.predict(run, stored / "rows.csv", out=tmp_path / "found.jsonl")
    assert_holds(read_jsonl(tmp_path / "found.jsonl"), read_jsonl(stored / "predicted.jsonl"))
    assert_holds(cue_jax.calibrate(run, max_risk=0.3).metrics["splits"], metrics["splits"])
