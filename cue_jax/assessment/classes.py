"""How each class fares: as the true one, and as the predicted one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cue_jax.calibration.rule import Decisions
from cue_jax.statistics.rates import rate_interval


def by_class(decisions: Decisions, labels: np.ndarray, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    predicted, answered = decisions["label"], ~decisions["abstain"]
    right, figures = predicted == labels, {}
    for index, name in enumerate(classes):
        is_true, is_predicted = labels == index, predicted == index
        wrong, counts = ~right[is_predicted & answered], np.bincount(predicted[is_true])
        figures[name] = {
            "rows": int(is_true.sum()),
            "predicted": int(is_predicted.sum()),
            "recall": _mean(right[is_true]),
            "precision": _mean(right[is_predicted]),
            "confidence": _mean(decisions["confidence"][is_predicted]),
            "answered": _mean(answered[is_predicted]),
            "error": _mean(wrong),
            "error_interval": rate_interval(int(wrong.sum()), len(wrong)),
            "served": _mean((right & answered)[is_true]),
            "predicted_as": {classes[other]: int(counts[other]) for other in np.flatnonzero(counts).tolist()},
        }
        if "label_set" in decisions:
            figures[name]["in_label_set"] = _mean(decisions["label_set"][is_true, index])
    return figures


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
