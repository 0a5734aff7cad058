"""The ways to get a classifier from labelled rows. Each gets the same rows, and the same rule for abstaining."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import cue_jax
from cue_jax.models import cosine_head
from cue_jax.models.links import SIGMOID, SOFTMAX, Link
from cue_jax.models.network import Network
from cue_jax.prediction.predictions import Predictions
from cue_jax.prediction.predictor import Predictor
from cue_jax.training.config import run_config
from results.fit.sets import Rows

# The inverse penalties that logistic regression is tuned over, and the folds that tune it and that set its rule.
_STRENGTHS = (1, 10, 100, 1000)
_TUNING_FOLDS, _RULE_FOLDS = 3, 10
_LEAST_PROBABILITY = 1e-6
# SetFit's pairs for each row, over two. Its usual 20 would take four times as long.
_SETFIT_ITERATIONS = 5
_SETFIT_TRAINING_SHARE = 0.6


class Task(NamedTuple):
    encoder: str
    rows: Rows
    link: Link
    seed: int

    @property
    def texts(self) -> list[str]:
        return [text for text, _ in self.rows]

    @property
    def classes(self) -> list[str]:
        return sorted({name for _, label in self.rows for name in np.atleast_1d(label).tolist()})

    @property
    def indicators(self) -> np.ndarray:
        classes = self.classes
        return np.array([np.isin(classes, label) for _, label in self.rows])

    @property
    def records(self) -> list[dict[str, Any]]:
        return [{"text": text, "label": label} for text, label in self.rows]


class Made(NamedTuple):
    predict: Callable[[list[str]], Predictions]
    seconds: float
    finetuned: bool


def fit(task: Task, finetune: Any = "auto") -> Made:
    start = time.monotonic()
    multi_label = task.link == SIGMOID
    results = cue_jax.fit(task.records, model=task.encoder, multi_label=multi_label, finetune=finetune, seed=task.seed)
    trial = results.metrics["fit"]["finetuning"]
    return Made(results.model.predict, time.monotonic() - start, finetuned=bool(trial and trial["kept"]))


def frozen_fit(task: Task) -> Made:
    return fit(task, finetune=False)


def own_data(task: Task) -> Made:

    start = time.monotonic()
    config = run_config("own_data", cue_jax.Config)
    data = dataclasses.replace(config.data, train=task.records)  # type: ignore[arg-type]
    config = dataclasses.replace(config, model=task.encoder, data=data, seed=task.seed)
    with tempfile.TemporaryDirectory() as folder:
        model = cue_jax.train(config, folder).model
    return Made(model.predict, time.monotonic() - start, finetuned=True)


def logistic_regression(task: Task) -> Made:
    """scikit-learn's, on the encoder's sentence vectors, with the penalty that has the least cross-validated loss."""
    start = time.monotonic()
    checkpoint = Predictor.open(task.encoder).network.checkpoint.as_zero_shot(task.classes, task.link)
    network = cosine_head.at_class_names(Network(checkpoint))

    def embed(texts: Sequence[str]) -> np.ndarray:
        vectors = network.head_inputs([(text,) for text in texts])[:, 0]
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    vectors, indicators = embed(task.texts), task.indicators
    labels = indicators if task.link == SIGMOID else indicators.argmax(-1)

    def out_of_fold(strength: float, folds: int) -> np.ndarray:
        logits = np.empty(indicators.shape)
        for fitting, scored in KFold(folds, shuffle=True, random_state=task.seed).split(vectors):
            logits[scored] = _regression(vectors[fitting], indicators[fitting], task.link, strength)(vectors[scored])
        return logits

    losses = {each: task.link.log_losses(out_of_fold(each, _TUNING_FOLDS), labels).mean() for each in _STRENGTHS}
    strength = min(losses, key=losses.__getitem__)
    final = _regression(vectors, indicators, task.link, strength)
    predict = _with_rule(task, out_of_fold(strength, _RULE_FOLDS), lambda texts: final(embed(texts)))
    return Made(predict, time.monotonic() - start, finetuned=False)


def setfit(task: Task) -> Made:
    """SetFit (Tunstall et al., 2022). As in `fit`, the rows that fine-tune it do not set its rule."""
    import datasets
    import setfit

    start = time.monotonic()
    count = round(_SETFIT_TRAINING_SHARE * len(task.rows))
    labels = task.indicators.argmax(-1)[:count]
    model = setfit.SetFitModel.from_pretrained(task.encoder)
    with tempfile.TemporaryDirectory() as folder:
        settings = setfit.TrainingArguments(
            output_dir=folder, num_iterations=_SETFIT_ITERATIONS, seed=task.seed, save_strategy="no"
        )
        rows = datasets.Dataset.from_dict({"text": task.texts[:count], "label": labels.tolist()})
        setfit.Trainer(model, settings, train_dataset=rows).train()

    def logits_of(texts: list[str]) -> np.ndarray:
        return _widened(model.predict_proba(texts, as_numpy=True), np.unique(labels), len(task.classes))

    predict = _with_rule(task, logits_of(task.texts[count:]), logits_of)
    return Made(predict, time.monotonic() - start, finetuned=True)


def _regression(
    vectors: np.ndarray, indicators: np.ndarray, link: Link, strength: float
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from vectors to a logit for every class, even one that these rows lack."""
    if link == SOFTMAX:
        model = LogisticRegression(C=strength, max_iter=500).fit(vectors, indicators.argmax(-1))
        return lambda new: _widened(model.predict_proba(new), model.classes_, indicators.shape[1])

    kernel = np.zeros((vectors.shape[1], indicators.shape[1]))
    bias = scipy.special.logit(np.clip(indicators.mean(0), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    for label in np.flatnonzero(indicators.any(0) & ~indicators.all(0)):
        model = LogisticRegression(C=strength, max_iter=500).fit(vectors, indicators[:, label])
        kernel[:, label], bias[label] = model.coef_[0], model.intercept_[0]
    return lambda new: new @ kernel + bias


def _widened(probabilities: np.ndarray, known: np.ndarray, classes: int) -> np.ndarray:
    logits = np.full((len(probabilities), classes), np.log(_LEAST_PROBABILITY))
    logits[:, known] = np.log(np.maximum(probabilities, _LEAST_PROBABILITY))
    return logits


def _with_rule(
    task: Task, held_out: np.ndarray, logits_of: Callable[[list[str]], np.ndarray]
) -> Callable[[list[str]], Predictions]:
    """Prediction with a temperature and the default rule, from held-out logits of the task's last rows."""
    classes = task.classes
    records = [
        record | {"logits": dict(zip(classes, logits.tolist(), strict=True))}
        for record, logits in zip(task.records[-len(held_out) :], held_out, strict=True)
    ]
    model = cue_jax.calibrate(
        logits=records, multi_label=task.link == SIGMOID, calibrator="temperature", seed=task.seed
    ).model
    order = [classes.index(name) for name in model.labels]

    def predict(texts: list[str]) -> Predictions:
        predictions = cue_jax.predict(model, logits=logits_of(texts)[:, order])
        assert predictions is not None
        return predictions

    return predict


CONTENDERS: dict[str, Callable[[Task], Made]] = {
    "fit": fit,
    "frozen": frozen_fit,
    "regression": logistic_regression,
    "own_data": own_data,
    "setfit": setfit,
}
