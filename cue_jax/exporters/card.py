"""An export's README, which is its model card: what it is, its figures, its guarantees and limits, and code."""

import json
from typing import Any

import numpy as np

from cue_jax.calibration.rule import applied
from cue_jax.calibration.state import Calibration
from cue_jax.models.links import SIGMOID
from cue_jax.prediction.predictor import Predictor
from cue_jax.rendering import printable, render


def model_card(predictor: Predictor, form: str, **facts: Any) -> str:
    """`form` picks the template. Class names and warnings go in code blocks, where Markdown leaves them as text."""
    calibration, network = predictor.calibration, predictor.network
    page = render(
        f"card_{form}.md.jinja",
        calibration=calibration.to_json(),
        family=network.checkpoint.config["model_type"],
        has_one_logit=len(network.checkpoint.outputs) == 1 and not network.checkpoint.multiple_choice,
        classes=printable(json.dumps(calibration.classes, ensure_ascii=False)),
        warnings=list(map(printable, calibration.warnings)),
        multi_label=calibration.link == SIGMOID,
        multiple_choice=network.checkpoint.multiple_choice,
        has_gate=calibration.has_gate,
        tokenizer=network.tokenizer,
        figures=_figures(calibration),
        **facts,
    )
    return "".join(page)


def _figures(calibration: Calibration) -> dict[str, Any] | None:
    """From the kept rows, which travel with the calibration."""
    if calibration.kept is None:
        return None
    rows, rules = calibration.kept.held_out, [own.as_arrays() for own in calibration.rules if own.rule.abstains]
    decisions = applied(rules, rows.decisions)
    of_truth = rows.of_truth if rows.probabilities is None else np.where(rows.labels, rows.by_label, 1 - rows.by_label)
    return {
        "rows": len(rows.labels),
        "accuracy": (rows.predicted == rows.labels).reshape(len(rows.labels), -1).all(-1).mean(),
        "confidence": rows.confidence.mean(),
        "log_loss": -np.log(np.maximum(of_truth, np.finfo(float).tiny)).mean(),
        "answered": 1 - decisions["abstain"].mean(),
        "rules": {own.rule.name: own.rule.measure(decisions, rows.labels) for own in rules},
    }
