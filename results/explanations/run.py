"""Both faithfulness tests on three models, with UFI's α and layer chosen on dev for each of CUE's recipes.

    CUE_DATA_DIR=data python -m results.explanations.run WORK_FOLDER [sst2|emotion|snli ...]

The folder keeps the models. The results go beside this file.
"""

import dataclasses
import itertools
import os
import pathlib
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import cue_jax
from benchmarks.workers.inputs import machine
from cue_jax import files
from cue_jax.calibration.calibrators.plugin import TrainedPlugin
from cue_jax.cli.process import keep_compiled_code, tune_process
from cue_jax.data.examples import Examples
from cue_jax.data.splits import load_splits
from cue_jax.explanation.explainer import Explainer, entropies, probabilities_for
from cue_jax.explanation.faithfulness import compare_methods
from cue_jax.explanation.words import Span, without
from cue_jax.models.inputs import Texts
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Json
from cue_jax.training.plugins import train_plugin

HERE = pathlib.Path(__file__).parent
TINY = "google/bert_uncased_L-2_H-128_A-2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PLUGINS = (cue_jax.CUE(), cue_jax.ReleasedCUE())
_SHORTLISTS = (3, 5, 8, 10, 12)


class Task(NamedTuple):
    # The one for SST-2 is already fine-tuned.
    model: str
    # The train, dev and test files. A file that is both dev and test is halved.
    files: tuple[str, str, str]
    # How many rows each test uses.
    tested_rows: int
    # The most rows of each split that are read for the plug-ins and the tests.
    max_rows: int = 4000
    # UFI's α is chosen among these.
    alphas: tuple[int, ...] = (1, 10, 100)


TASKS = {
    "sst2": Task(SST2, ("train.tsv", "dev.tsv", "dev.tsv"), 60),
    "emotion": Task(TINY, ("train.txt", "val.txt", "test.txt"), 200),
    "snli": Task(TINY, ("snli_1.0_train.jsonl", "snli_1.0_dev.jsonl", "snli_1.0_test.jsonl"), 200),
}


def main(
    data: pathlib.Path,
    work: pathlib.Path,
    out: pathlib.Path = HERE,
    tasks: Mapping[str, Task] = TASKS,
    plugins: Sequence[cue_jax.Plugin] = PLUGINS,
) -> None:
    for name, task in tasks.items():
        train, dev, test = (str(data / name / file) for file in task.files)
        task_data = cue_jax.Data(task=name, train=train, dev=dev, test=test)
        splits = load_splits(dataclasses.replace(task_data, max_rows=task.max_rows), cue_jax.ReadOptions(), 0)
        _make_run(task.model, task_data, splits["dev"], work / name)
        figures = _measure(_with_only_temperature(Predictor.open(work / name)), splits, task, plugins)
        files.write_json(files.as_path(out) / f"{name}.json", figures)


def _make_run(model: str, data: cue_jax.Data, dev: Examples, folder: pathlib.Path) -> None:
    """Calibrate the model for SST-2. Train any other by the recipe of the task's paper."""
    if data.task == "sst2":
        texts = [text for (text,) in dev.texts]
        cue_jax.calibrate(model, texts, labels=dev.labels.tolist(), calibrator="temperature", max_risk=None, out=folder)
        return
    recipe = cue_jax.cme_recipe("snli") if data.task == "snli" else cue_jax.cue_recipe("emotion")
    recipe = dataclasses.replace(recipe, model=model, data=data, plugin=None)
    cue_jax.train(dataclasses.replace(recipe, epochs=3, batch_size=32, batches="mixed", learning_rate=3e-4), folder)


def _with_only_temperature(predictor: Predictor) -> Predictor:
    calibrators = {"temperature": predictor.calibration.calibrators["temperature"]}
    calibration = dataclasses.replace(predictor.calibration, method="temperature", calibrators=calibrators)
    return predictor.with_calibration(calibration)


def _measure(
    predictor: Predictor, splits: Mapping[str, Examples], task: Task, plugins: Sequence[cue_jax.Plugin]
) -> Json:
    train, dev, test = splits["train"], splits["dev"], splits["test"]
    doubt = entropies(np.array(probabilities_for(predictor, dev.texts)))
    least_sure = [dev.texts[row] for row in np.argsort(-doubt)[: task.tested_rows]]
    explainers = {"verified": Explainer(predictor)}
    explainers |= {method: Explainer(predictor, method) for method in ("occlusion", "gradient", "attention")}

    features = predictor.network.head_inputs(train.texts)
    layers = predictor.network.inference.architecture.layers
    searches = {}
    for plugin in plugins:
        plugged = _with_plugin(predictor, plugin, features, train.labels)
        falls = {}
        for alpha, layer in itertools.product(task.alphas, (0, layers // 2, layers)):
            falls[alpha, layer] = _top_word_fall(Explainer(plugged, "ufi", alpha=alpha, layer=layer), least_sure)
        alpha, layer = max(falls, key=falls.__getitem__)
        explainers[f"ufi, {plugin.name}"] = Explainer(plugged, "ufi", alpha=alpha, layer=layer)
        named_falls = {str(setting): fall for setting, fall in falls.items()}
        searches[plugin.name] = {"alpha": alpha, "layer": layer, "falls": named_falls}

    predicted = np.argmax(probabilities_for(predictor, test.texts), -1)
    return {
        "format": 1,
        "machine": machine()["description"],
        "test_accuracy": float((predicted == test.labels).mean()),
        "dev": {"shortlist": _shares_by_shortlist(predictor, least_sure), "ufi": searches},
        "test": compare_methods(explainers, test.texts, task.tested_rows, seed=0).to_json(),
    }


def _with_plugin(predictor: Predictor, plugin: cue_jax.Plugin, features: np.ndarray, labels: np.ndarray) -> Predictor:
    """The predictor with a plug-in for UFI to explain from, tuned to its temperature and trained on these rows."""
    network = predictor.network
    calibration = predictor.calibration
    plugin = plugin.tuned(calibration.temperature or 1)
    devices = network.inference.devices
    weights = train_plugin(
        plugin, network.head, features, labels, seed=0, folder=None, settings=cue_jax.Logging(), devices=devices
    )
    trained = TrainedPlugin(plugin, weights, saw_fit_set=False)
    calibrators = {**calibration.calibrators, plugin.name: trained.as_calibrator()}
    return predictor.with_calibration(dataclasses.replace(calibration, calibrators=calibrators))


def _top_word_fall(explainer: Explainer, rows: list[Texts]) -> float:
    """The mean fall in entropy when each row loses the word that the explainer blames most."""
    explanations = explainer(rows)
    shortened = []
    for texts, explanation in zip(rows, explanations, strict=True):
        top = max(explanation.words, key=lambda word: word.score)
        shortened.append(without(texts, [Span(top.field, top.start, top.end)]))
    before = np.mean([explanation.entropy for explanation in explanations])
    after = entropies(np.array(probabilities_for(explainer.predictor, shortened))).mean()
    return float(before - after)


def _shares_by_shortlist(predictor: Predictor, rows: list[Texts]) -> dict[int, float]:
    """The share of occlusion's fall that is reached by measuring only the gradient's first few words."""
    by_occlusion = Explainer(predictor, "occlusion")(rows)
    by_gradient = Explainer(predictor, "gradient")(rows)
    ranked_falls = []
    for measured, estimated in zip(by_occlusion, by_gradient, strict=True):
        ranking = np.argsort([-word.score for word in estimated.words])
        ranked_falls.append(np.array([word.score for word in measured.words])[ranking])

    def best_fall(length: int | None) -> float:
        return float(sum(falls[:length].max() for falls in ranked_falls))

    return {length: best_fall(length) / best_fall(None) for length in _SHORTLISTS}


if __name__ == "__main__":
    tune_process()
    keep_compiled_code(several_hosts=False)
    folder, *wanted = sys.argv[1:]
    chosen = {name: TASKS[name] for name in wanted or TASKS}
    main(pathlib.Path(os.environ["CUE_DATA_DIR"]), pathlib.Path(folder), tasks=chosen)
