import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cue_jax
from cue_jax.training.config import run_config, shipped_folder
from cue_jax.workflows.train import default_folder
from tests.support import FIXTURES, QUESTIONS, ROOT, read_jsonl, reviews, write_csv

METRICS = {"accuracy", "macro_f1", "ece", "nll", "brier", "entropy"}


@pytest.mark.smoke
def test_the_run_folder_is_whole(trained_run):
    names = {path.relative_to(trained_run).as_posix() for path in trained_run.rglob("*")}
    assert names >= {"run.json", "model/tokenizer.json", "plugin.safetensors", "report.html", "checkpoints/finetune"}
    metrics = json.loads((trained_run / "metrics.json").read_text())
    test, rows = metrics["splits"]["test"], read_jsonl(trained_run / "predictions" / "test.jsonl")
    assert (metrics["format"], test["n"], test["skipped"]) == (5, 40, 0)
    assert metrics["calibration"]["rows"] == {"fit": 40, "rules": 40}
    assert list(test["methods"]) == ["raw", "temperature", "cue"]
    assert all(set(figures) >= METRICS for figures in test["methods"].values())
    assert all(reviews(200)[row["row"]] == (*row["texts"], row["true"]) for row in rows)
    assert test["methods"]["raw"]["accuracy"] == pytest.approx(
        np.mean([np.argmax(row["logits"]) == (row["true"] == "positive") for row in rows])
    )
    log = read_jsonl(trained_run / "training_log.jsonl")
    losses = [record["cross_entropy"] for record in log if "hinge" in record]
    assert np.mean(losses[-2:]) < np.mean(losses[:2])
    assert {"reconstruction", "divergence", "entropy", "orthogonality"} <= set(log[-1])


def test_the_plugin_can_be_left_out(config_file, tmp_path, command):
    output, messages = command("train", "--config", config_file, "--plugin", "none", "--epochs", 1, "--out", tmp_path)
    assert "CUE" not in output
    assert "Torn between" in output
    assert "reviews.csv: read as CSV, 200 rows. Text: column 1, 'text', as in" in messages


def test_a_changed_config_or_data_file_is_refused_by_name(config_file, trained_run, tmp_path, command):
    run, same = (
        shutil.copytree(trained_run, tmp_path / "run"),
        ("train", "--config", config_file, "--out", tmp_path / "run"),
    )
    assert "learning_rate was 0.003 and is now 0.1" in command(*same, "--learning-rate", 0.1, code=2).messages
    assert (
        "objective was 'CME' and is now 'CrossEntropy'"
        in command(*same, "--objective", "cross_entropy", code=2).messages
    )
    edited = write_csv(tmp_path / "edited.csv", [*reviews(199), ("A new last row", "positive")])
    assert "data." in command(*same, "--data.train", edited, code=2).messages
    assert "Fine-tuning" not in command(*same, "--data.train", write_csv(tmp_path / "moved.csv", reviews(200))).messages
    assert (run / "calibration.json").read_bytes() == (trained_run / "calibration.json").read_bytes()


@pytest.mark.slow
def test_multiple_choice_from_training_to_explaining(tmp_path, use_devices):
    header = ("context", "choice0", "choice1", "choice2", "label")
    rows = [
        (text[:30], *np.roll(["good", "bad", "no"], index), index % 3) for index, (text, _) in enumerate(reviews(90))
    ]
    data, other = (
        str(write_csv(tmp_path / name, part, header)) for name, part in (("a.csv", rows[:70]), ("b.csv", rows[70:]))
    )
    config = cue_jax.Config(
        model=str(FIXTURES / "roberta"),
        data=cue_jax.Data(train=data, ood=other, ood_dev=other),
        objective=cue_jax.CME(),
        plugin=cue_jax.CUE(latent=8, epochs=2, min_steps=1),
        epochs=10,
        batch_size=8,
        learning_rate=5e-3,
    )
    splits = cue_jax.train(config, tmp_path / "run").metrics["splits"]
    assert splits["ood"]["methods"]["raw"]["accuracy"] > 0.8
    assert "ood_temperature" in set(splits["ood"]["methods"]) - set(splits["test"]["methods"])
    model = cue_jax.load(tmp_path / "run")
    for method in ("verified", "occlusion", "gradient", "ufi"):
        (explanation,) = model.explain(QUESTIONS[:1], method=method)
        assert {word.field for word in explanation.words} == {0, 1, 2, 3}
        assert all(QUESTIONS[0][word.field][word.start : word.end] == word.text for word in explanation.words)
        assert explanation.probabilities == pytest.approx(model.predict(QUESTIONS)[0].probabilities, abs=1e-5)
    with pytest.raises(cue_jax.InputError, match="multiple-choice model"):
        model.predict("one text")


def test_a_classifiers_own_head_and_order_are_kept(tmp_path):
    from cue_jax.training.from_config import read_splits

    rows = [(text, ("positive", "neutral", "negative")[index % 3]) for index, (text, _) in enumerate(reviews(30))]
    train = read_splits(
        cue_jax.Config(model=str(FIXTURES / "bert"), data=cue_jax.Data(train=str(write_csv(tmp_path / "a.csv", rows))))
    )["train"]
    assert [train.classes[label] for label in train.labels] == [rows[row][1].upper() for row in train.rows]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", "quickstart", "--learning-rat", 1], "--learning-rate"),
        (["--config", "quikstart"], "Did you mean 'quickstart'"),
        (["--config", "snli_cme:albert"], "no settings for 'albert'"),
        (["--config", "quickstart:bert"], "takes no argument"),
        (["--config", "quickstart", "--objective", "cmee"], "Did you mean 'cme'"),
        (["--config", "quickstart", "probe"], "'probe' belongs to no option"),
        (["--config", "quickstart", "--epochs", 0], "epochs must be above 0"),
        (["--config", "quickstart", "--max-risk", 5], "is a fraction"),
        (["--config", "quickstart", "--data.train", "nowhere.csv"], "no file nowhere.csv"),
        (["--config", "sweep_cue"], "needs a Config"),
        (["--config", "own_data"], "no training data"),
        ([], "needs --config"),
    ],
)
def test_a_wrong_call_says_what_is_wrong_and_writes_nothing(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command("train", *arguments, code=2).messages
    assert not list(tmp_path.iterdir())


def test_an_unknown_calibrator_is_refused_before_training(command, config_file, tmp_path):
    outcome = command("train", "--config", config_file, "--calibrator", "prob", "--out", tmp_path / "run", code=2)
    assert "Did you mean 'probe'" in outcome.messages
    assert not list(tmp_path.iterdir())


def test_a_broken_config_names_its_line(command, tmp_path):
    (tmp_path / "broken.py").write_text("import cue_jax\ndef get_config():\n    return cue_jax.Config(epoch=1)\n")
    assert "broken.py, line 3: TypeError" in command("train", "--config", tmp_path / "broken.py", code=2).messages


def test_shipped_configs_load_with_the_papers_settings():
    for path in shipped_folder().glob("*.py"):
        run_config(path.stem, cue_jax.Sweep if path.stem.startswith("sweep") else cue_jax.Config)
    bert, roberta, cola = (
        run_config(name, cue_jax.Config) for name in ("snli_cme", "configs/snli_cme.py:roberta", "cola_cue")
    )
    assert (bert.objective.weight, bert.learning_rate, bert.batch_size, bert.weight_decay, bert.plugin) == (
        0.05,
        2e-5,
        32,
        0,
        None,
    )
    assert (roberta.objective.weight, roberta.learning_rate, roberta.batch_size, roberta.weight_decay) == (
        1,
        1e-5,
        16,
        0.1,
    )
    assert (cola.plugin, cola.batch_size, cola.data.task) == (cue_jax.CUE(), 16, "cola")
    assert (
        default_folder("snli_cme", bert)
        == "runs/snli_cme"
        != default_folder("snli_cme", dataclasses.replace(bert, seed=1))
    )


@pytest.mark.parametrize(("script", "flag"), [("train.py", "--data.max-rows"), ("evaluate.py", "--logits")])
def test_the_scripts_at_the_top_level(script, flag):
    assert (
        flag
        in subprocess.run([sys.executable, ROOT / script, "--help"], capture_output=True, text=True, check=True).stdout
    )
