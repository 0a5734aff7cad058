"""What is measured of a split, for each link."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cue_jax.assessment.classes import by_class
from cue_jax.assessment.scoring import Scored
from cue_jax.calibration.state import RAW
from cue_jax.models.links import SIGMOID, SOFTMAX, Link
from cue_jax.statistics.label_summary import calibration_gap, reliability, summarise_labels
from cue_jax.statistics.rates import rate_interval
from cue_jax.statistics.summary import probabilities_of, summarise

_BINS_OF_A_LABEL = 5


def _of_one_label(split: Scored, seed: int) -> dict[str, Any]:
    labels, raw = split.examples.labels, split.logits[RAW].argmax(-1)
    return {
        "methods": summarise(split.logits, labels, seed),
        "accuracy_bounds": rate_interval(int((raw == labels).sum()), len(labels)),
        "by_class": by_class(split.decisions, labels, split.examples.classes),
    }


def _of_several_labels(split: Scored, seed: int) -> dict[str, Any]:
    labels, decisions = split.examples.labels, split.decisions
    raw = probabilities_of(split.logits[RAW], SIGMOID)
    columns = zip(
        labels.T, raw.T, *(decisions[name].T for name in ("probabilities", "label", "yes", "possible")), strict=True
    )
    return {
        "methods": summarise_labels(split.logits, labels, seed),
        "labels_a_row": float(labels.sum(-1).mean()),
        "unsure_a_row": float((decisions["possible"] & ~decisions["yes"]).sum(-1).mean()),
        "answered": float(1 - decisions["abstain"].mean()),
        "by_class": {name: _of_a_label(*own) for name, own in zip(split.examples.classes, columns, strict=True)},
    }


def _of_a_label(
    true: np.ndarray,
    raw: np.ndarray,
    probabilities: np.ndarray,
    likely: np.ndarray,
    yes: np.ndarray,
    possible: np.ndarray,
) -> dict[str, Any]:
    def share(part: np.ndarray, whole: np.ndarray) -> float | None:
        return float(part[whole].mean()) if whole.any() else None

    of_truth = np.maximum(np.where(true, probabilities, 1 - probabilities), np.finfo(float).eps)
    return {
        "rows": int(true.sum()),
        "predicted": int(likely.sum()),
        "expected": float(probabilities.sum()),
        "recall": share(likely, true),
        "precision": share(true, likely),
        "f1": float(2 * (true & likely).sum() / max(true.sum() + likely.sum(), 1)),
        "nll": float(-np.log(of_truth).mean()),
        "brier": float(np.square(probabilities - true).mean()),
        "ece": calibration_gap(probabilities, true) / len(true),
        "raw_expected": float(raw.sum()),
        "raw_ece": calibration_gap(raw, true) / len(true),
        "reliability": reliability(probabilities, true, _BINS_OF_A_LABEL),
        "yeses": int(yes.sum()),
        "error": share(~true, yes),
        "error_interval": rate_interval(int((yes & ~true).sum()), int(yes.sum())),
        "unsure": float((possible & ~yes).mean()),
        "missed": share(~possible, true),
    }


FIGURES: Mapping[Link, Callable[[Scored, int], dict[str, Any]]] = {SOFTMAX: _of_one_label, SIGMOID: _of_several_labels}
SUMMARIES: Mapping[Link, Callable[..., dict[str, Any]]] = {SOFTMAX: summarise, SIGMOID: summarise_labels}
