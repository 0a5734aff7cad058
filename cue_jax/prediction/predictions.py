"""From logits to what a user is told about a row."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cue_jax.data.columns import Texts
from cue_jax.errors import require
from cue_jax.functional.mc_dropout import mc_dropout_scores
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.dropout_passes import dropout_passes
from cue_jax.prediction.predictor import Location, Predictor
from cue_jax.prediction.readout import RAW, TEMPERATURE
from cue_jax.statistics.summary import probabilities_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    """`logits` are the classifier's own; `probabilities` are calibrated if the model is."""

    label: str
    probabilities: Mapping[str, float]
    logits: tuple[float, ...]
    abstain: bool
    truncated: bool = False
    # If the run was calibrated with a coverage: the labels that cannot be ruled out, likeliest first.
    label_set: tuple[str, ...] | None = None
    # If asked for: the passes' mean "probabilities", and their "doubt", "variance" and "bald".
    mc_dropout: Mapping[str, Any] | None = None

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def predict_texts(
    predictor: Predictor, texts: Sequence[Texts], mc_dropout: MCDropout | None = None, seed: int = 0
) -> list[Prediction]:
    if not texts:
        return []
    tokenized, features = predictor.encode(texts)
    calibration, classes = predictor.calibration, predictor.classes_for(texts[0])
    predictions = predict_logits(
        predictor.readout.all_logits(features, calibration.method), calibration, classes, tokenized.truncated
    )
    if mc_dropout is None:
        return predictions
    passes = dropout_passes(predictor, tokenized, features, mc_dropout, seed)
    scores = {name: np.asarray(values).tolist() for name, values in mc_dropout_scores(passes)._asdict().items()}
    means = [{"probabilities": dict(zip(classes, own, strict=True))} for own in passes.mean(1).tolist()]
    return [
        dataclasses.replace(prediction, mc_dropout=means[row] | {name: values[row] for name, values in scores.items()})
        for row, prediction in enumerate(predictions)
    ]


def predict_logits(
    logits: Mapping[str, np.ndarray], calibration: Calibration, classes: Sequence[str], truncated: np.ndarray
) -> list[Prediction]:
    probabilities = probabilities_of(logits[calibration.method])
    members = None if calibration.label_sets is None else calibration.label_sets.members(probabilities)
    abstain, ranks, raw = (
        calibration.abstains(probabilities),
        np.argsort(-probabilities, kind="stable"),
        logits[RAW].tolist(),
    )
    return [
        Prediction(
            label=classes[ranks[row, 0]],
            probabilities=dict(zip(classes, own, strict=True)),
            logits=tuple(raw[row]),
            abstain=bool(abstain[row]),
            truncated=bool(truncated[row]),
            label_set=None if members is None else tuple(classes[index] for index in ranks[row] if members[row, index]),
        )
        for row, own in enumerate(probabilities.tolist())
    ]


def calibration_for_logits(location: Location, count: int) -> Calibration:
    calibration, name = location.calibration, location.name
    require(calibration, f"{name} has no calibration to apply to --logits.")
    assert calibration is not None
    require(calibration.method == TEMPERATURE, f"{name} calibrates with a plug-in, which needs texts. Pass --data.")
    require(
        len(calibration.classes) == count,
        f"{name} has {len(calibration.classes)} classes, but each row has {count} logits.",
    )
    return calibration
