"""What a user could do with the same labelled rows: scikit-learn's calibration, and fine-tuning."""

import pathlib
import time

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

import cue_jax
from cue_jax.calibration.evidence import LabelledEvidence
from cue_jax.prediction.predictor import Predictor
from results.calibrators.cases import Case, finetuning, write_csv

# Of the fitting rows, the share that is kept back to fit a temperature afterwards.
_KEPT_BACK = 0.15


class _Logits(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own logits."""

    def fit(self, logits: np.ndarray, labels: np.ndarray) -> "_Logits":
        self.classes_ = np.arange(logits.shape[1])
        return self

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(-1)

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits


def scikit_learn(method: str, fitting: LabelledEvidence, logits: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The log-probabilities for these logits, and the fit's seconds. None if a class has no fitting row."""
    rows = fitting.evidence.logits.astype(float), fitting.labels
    if len(set(fitting.labels)) < logits.shape[1]:
        return None
    everything, started = np.arange(len(fitting.labels)), time.perf_counter()
    calibrated = CalibratedClassifierCV(
        FrozenEstimator(_Logits().fit(*rows)), method=method, cv=[(everything, everything)]
    )
    calibrated.fit(*rows)
    seconds = time.perf_counter() - started
    # Isotonic regression gives some true labels a probability of 0, and so an infinite NLL.
    return np.log(np.maximum(calibrated.predict_proba(logits.astype(float)), 1e-6)), seconds


def finetuned(case: Case, fitting: np.ndarray, others: np.ndarray, folder: pathlib.Path) -> tuple[np.ndarray, float]:
    """The `others`' calibrated logits after three epochs on the `fitting` rows, and the seconds that `train` took."""
    saved = folder / "outcome.npz"
    if not saved.exists():
        train = write_csv(folder / "train.csv", [case.rows[row] for row in fitting])
        # `train` has to report on something; a few rows keep that out of the time.
        test = write_csv(folder / "test.csv", [case.rows[row] for row in others[:8]])
        config = finetuning(case.model, cue_jax.Data(train=str(train), test=str(test), held_out=_KEPT_BACK), 2e-5)
        started = time.perf_counter()
        cue_jax.train(config, folder / "run")
        seconds, predictor = time.perf_counter() - started, Predictor.open(folder / "run")
        evidence = predictor.network.encode([case.rows[row][:1] for row in others])[1]
        np.savez(saved, logits=predictor.calibration.all_logits(evidence)["temperature"], seconds=seconds)
    outcome = np.load(saved)
    return outcome["logits"], float(outcome["seconds"])
