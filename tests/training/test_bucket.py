import json
import signal
import time

import pytest

import cue_jax
from tests.support import finish, start_command
from tests.training import bucket


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_and_predicts(config_file, trained_run):
    with bucket.serve() as (objects, environment):
        train = ("train", "--config", config_file, "--out", "gs://bucket/run")
        process = start_command(*train, env=environment)
        while not any(name.startswith("run/checkpoints/finetune/") for name in list(objects)):
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.01)
        process.terminate()
        finish(process, 128 + signal.SIGTERM)
        assert "resumes at step" in finish(start_command(*train, env=environment))[1]
        for name in ("model/model.safetensors", "metrics.json", "training_log.jsonl"):
            assert objects[f"run/{name}"][1] == (trained_run / name).read_bytes()

        objects["in.csv"] = "1", b"text\nFine food\n"
        predict = (
            "predict",
            "--model",
            "gs://bucket/run",
            "--data",
            "gs://bucket/in.csv",
            "--out",
            "gs://bucket/out.jsonl",
        )
        finish(start_command(*predict, env=environment))
        assert json.loads(objects["out.jsonl"][1])["logits"] == list(
            cue_jax.load(trained_run).predict("Fine food")[0].logits
        )
        assert not [name for name in objects if "partial" in name]
