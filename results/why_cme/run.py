"""Whether right rows have the larger attributions, as CME assumes, before and after training with it.

    CUE_DATA_DIR=data python -m results.why_cme.run WORK_FOLDER

Everything is measured on dev. The folder keeps the fine-tuned models, and the result goes beside this file.
"""

import dataclasses
import os
import pathlib
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.metrics import roc_auc_score

import cue_jax
from benchmarks.workers.inputs import machine
from cue_jax import files
from cue_jax.calibration.fitted import Calibration
from cue_jax.cli.process import keep_compiled_code, tune_process
from cue_jax.data.examples import Examples
from cue_jax.devices.mesh import Devices
from cue_jax.explanation.attribution import token_attributions
from cue_jax.metrics.single_label import point_estimates
from cue_jax.models.links import probabilities_of
from cue_jax.models.network import Network
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Json
from cue_jax.runs.migrations import CURRENT
from cue_jax.training.from_config import finetuned, read_splits

HERE = pathlib.Path(__file__).parent
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reversed(cue_jax.CME):
    """Scores a row by confidence × exp(−norm), so that a small attribution is the sign of being right."""

    def scores(
        self, classifier: cue_jax.Classifier, batch: cue_jax.Batch, key: Array | None, axis_name: str | None = None
    ) -> tuple[Array, Array]:
        logits, scores = super().scores(classifier, batch, key, axis_name)
        confidence = jax.nn.softmax(logits).max(-1)
        return logits, confidence * jnp.exp(-scores / confidence)


OBJECTIVES = {
    "Cross-entropy": cue_jax.CrossEntropy(),
    "CME": cue_jax.CME(),
    "CME, batch scale": cue_jax.CME(weight=0.005, scale="batch"),
    "Reversed": Reversed(weight=0.05, scale="batch"),
}


class Setting(NamedTuple):
    config: cue_jax.Config
    seeds: Sequence[int]


def settings_for(data: pathlib.Path) -> dict[str, Setting]:
    def task_data(task: str, *names: str, max_rows: int | None = None) -> cue_jax.Data:
        train, dev, test = (str(data / task / name) for name in names)
        return cue_jax.Data(task=task, train=train, dev=dev, test=test, max_rows=max_rows)

    snli = task_data("snli", "snli_1.0_train.jsonl", "snli_1.0_dev.jsonl", "snli_1.0_test.jsonl")
    emotion = task_data("emotion", "train.txt", "val.txt", "test.txt", max_rows=8000)
    tiny = cue_jax.Config(model=TINY, data=snli, epochs=2, keep="last", learning_rate=3e-4, batches="mixed")
    minilm = cue_jax.Config(model=MINILM, data=emotion, epochs=1, learning_rate=2e-4, batches="mixed")
    return {"snli-tiny": Setting(tiny, seeds=range(3)), "emotion-minilm": Setting(minilm, seeds=range(1))}


def main(
    settings: Mapping[str, Setting],
    work: pathlib.Path,
    out: pathlib.Path = HERE,
    objectives: Mapping[str, cue_jax.Objective] = OBJECTIVES,
) -> None:
    measured = {}
    for name, setting in settings.items():
        splits = read_splits(setting.config)
        methods: dict[str, list[Json]] = {method: [] for method in objectives}
        for number, (method, objective) in enumerate(objectives.items()):
            for seed in setting.seeds:
                config = dataclasses.replace(setting.config, objective=objective, seed=seed)
                folder = files.as_path(work) / f"{name}-{number}-{seed}"
                network = finetuned(config, "float32", splits, folder, Devices(), CURRENT)
                methods[method].append(_measure(network, splits["dev"]))
                print(name, method, seed, methods[method][-1], flush=True)
        measured[name] = {"dev_rows": len(splits["dev"]), "methods": methods}
    figures = {"format": 1, "machine": machine()["description"], "settings": measured}
    files.write_json(files.as_path(out) / "figures.json", figures)


def _measure(network: Network, rows: Examples) -> Json:
    """The model's metrics, and for each signal its AUROC: the chance that a right row scores above a wrong one."""
    tokenized, evidence = network.encode(rows.texts)
    logits = evidence.logits
    predicted = logits.argmax(-1)
    predictor = Predictor("", Calibration(classes=rows.classes), network)
    signals = {"confidence": probabilities_of(logits).max(-1)}
    for name, classes in (("predicted", predicted), ("gold", rows.labels)):
        squares = np.square(token_attributions(predictor, tokenized, evidence, classes))
        signals[f"norm, {name}"] = np.sqrt(np.add.reduceat(squares, tokenized.bounds[:-1]))
        signals[f"score, {name}"] = signals[f"norm, {name}"] * signals["confidence"]

    metrics = point_estimates(logits, rows.labels)
    temperature = float(cue_jax.search_temperature(logits, rows.labels))
    return {
        **{name: metrics[name] for name in ("accuracy", "nll", "ece")},
        "nll_with_temperature": point_estimates(logits / temperature, rows.labels)["nll"],
        "mean_norm": float(signals["norm, gold"].mean()),
        "auroc": {name: roc_auc_score(predicted == rows.labels, signal) for name, signal in signals.items()},
    }


if __name__ == "__main__":
    tune_process()
    keep_compiled_code(several_hosts=False)
    main(settings_for(pathlib.Path(os.environ["CUE_DATA_DIR"])), pathlib.Path(sys.argv[1]))
