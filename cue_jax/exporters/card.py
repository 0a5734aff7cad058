"""An export's README, which is its model card: what it is, its figures, its guarantees and limits, and code."""

import json
import pathlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.ood import OODRejection
from cue_jax.models.links import SIGMOID
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Record
from cue_jax.rendering import printable, render
from cue_jax.runs.stored_calibration import calibration_json


class GraphCheck(NamedTuple):
    """How an ONNX graph was checked against the product."""

    rows: int
    are_labelled: bool
    # The largest difference in a probability, in float32.
    gap: float
    # For int8: how many uncalibrated labels it changes.
    changed: int | None


class _Figures(NamedTuple):
    rows: int
    independent_rows: int
    accuracy: float
    confidence: float
    log_loss: float
    answered: float
    # The measurement of each rule that abstains.
    rules: Mapping[str, Record]


def model_card(predictor: Predictor, form: str, **facts: object) -> str:
    """The card of the template `card_FORM`, which also reads the `facts`."""
    calibration = predictor.calibration
    network = predictor.network
    checkpoint = network.checkpoint
    origin = predictor.origin
    page = render(
        f"card_{form}.md.jinja",
        calibration=calibration_json(calibration),
        family=checkpoint.config["model_type"],
        has_one_logit=len(checkpoint.outputs) == 1 and not checkpoint.multiple_choice,
        has_cosine_head=checkpoint.has_cosine_head,
        # These go in code blocks, where Markdown leaves them as text.
        classes=printable(json.dumps(calibration.classes, ensure_ascii=False)),
        source_model=_shareable(origin.model),
        source_data=origin.data and _shareable(origin.data),
        warnings=[printable(warning.message) for warning in calibration.warnings],
        multi_label=calibration.link == SIGMOID,
        multiple_choice=checkpoint.multiple_choice,
        abstains=_abstains(calibration),
        rejects_ood=calibration.rejects_ood,
        tokenizer=network.tokenizer,
        figures=_figures(calibration),
        **facts,
    )
    return "".join(page)


def _shareable(name: str) -> str:
    """A name on one line. Of an absolute path only the last part is kept, as a card travels to other people."""
    path = pathlib.PurePath(name)
    return printable(" ".join((path.name if path.is_absolute() else name).split()))


def _abstains(calibration: Calibration) -> bool:
    # Rejection that had too few rows is off.
    others = [rule for rule in calibration.rules if not isinstance(rule, OODRejection)]
    return calibration.rejects_ood or any(rule.abstains for rule in others)


def _figures(calibration: Calibration) -> _Figures | None:
    """The figures of the kept rows, which travel with the calibration."""
    if calibration.kept is None:
        return None
    rows = calibration.kept.held_out
    decisions = calibration.abstentions(rows)
    right = (rows.predicted == rows.labels).reshape(len(rows), -1).all(-1)
    of_truth = rows.of_truth
    if calibration.link == SIGMOID:
        of_truth = np.where(rows.labels, rows.label_probabilities, 1 - rows.label_probabilities)
    return _Figures(
        rows=len(rows),
        independent_rows=rows.independent_rows,
        accuracy=right.mean(),
        confidence=rows.confidence.mean(),
        log_loss=-np.log(np.maximum(of_truth, np.finfo(float).tiny)).mean(),
        answered=1 - decisions["abstain"].mean(),
        rules={
            rule.key: rule.measure(decisions, rows.labels, rows.group_numbers)
            for rule in calibration.rules
            if rule.abstains
        },
    )
