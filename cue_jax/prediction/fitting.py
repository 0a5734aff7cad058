"""Fits a calibration to held-out rows: the steps that `train` and `calibrate` end with."""

import dataclasses
import logging
from collections.abc import Mapping

import jax
import numpy as np

from cue_jax.config.guarantees import Guarantees
from cue_jax.functional import temperature as temperatures
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.readout import TEMPERATURE
from cue_jax.statistics.abstention import choose_threshold
from cue_jax.statistics.conformal import fit_label_sets
from cue_jax.statistics.summary import clearly_better, probabilities_of

logger = logging.getLogger(__name__)

Logits = Mapping[str, np.ndarray]

_FEW_ROWS = 100


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    # With no error to learn from, the NLL falls all the way to T = 0.
    if (logits.argmax(-1) == labels).all():
        return 1.0
    return round(float(jax.jit(temperatures.search_temperature)(logits, labels)), 2)


def with_temperature(calibration: Calibration, logits: np.ndarray, labels: np.ndarray) -> Calibration:
    temperature, rows = (fit_temperature(logits, labels), f"{len(labels):,} fitting row{'s' * (len(labels) != 1)}")
    fitted = dataclasses.replace(calibration, method=TEMPERATURE, temperature=temperature, rows={"fit": len(labels)})
    if (logits.argmax(-1) == labels).all():
        return warned(fitted, f"The model is right on all {rows}, so they cannot fit a temperature; it stays 1.")
    if temperature >= temperatures.HIGHEST:
        return warned(
            fitted,
            f"The temperature reached its upper bound, {temperature:g}: on the {rows} the model's confidence says "
            "little or points the wrong way. Check that the labels match the model's. No prediction changes.",
        )
    if len(labels) < _FEW_ROWS:
        return warned(fitted, f"The temperature rests on only {rows}; a few hundred give a steadier one.")
    if temperature <= 1:
        logger.info(
            "The temperature is %g: the model is not overconfident, so there is no entropy to add.", temperature
        )
    return fitted


def with_method(calibration: Calibration, logits: Logits, labels: np.ndarray, seed: int) -> Calibration:
    """Temperature scaling has one parameter and changes no label, so a plug-in has to beat it clearly."""
    plugin = calibration.plugin
    if plugin is not None and clearly_better(logits[plugin.name], logits[TEMPERATURE], labels, seed):
        return dataclasses.replace(calibration, method=plugin.name)
    return calibration


def with_rules(
    calibration: Calibration, fit: Logits, held_out: Logits, labels: np.ndarray, wanted: Guarantees
) -> Calibration:
    """The abstention threshold and the label sets, from rows that nothing else was fitted on."""
    probabilities = probabilities_of(held_out[calibration.method])
    calibration = dataclasses.replace(calibration, rows={**calibration.rows, "rules": len(labels)})
    if wanted.max_risk is not None:
        reference = probabilities_of(fit[calibration.method]).max(-1)
        correct = probabilities.argmax(-1) == labels
        rule = choose_threshold(
            probabilities.max(-1), correct, reference, max_risk=wanted.max_risk, assurance=wanted.assurance
        )
        calibration = dataclasses.replace(calibration, abstention=rule)
        if rule.threshold is None:
            calibration = warned(calibration, rule.why_none())
    if wanted.coverage is not None:
        sets = fit_label_sets(probabilities, labels, wanted.coverage)
        calibration = dataclasses.replace(calibration, label_sets=sets)
        if sets.rows < sets.rows_needed:
            need = f"{sets.coverage * 100:g}% coverage needs {sets.rows_needed:,} rows to set it by"
            calibration = warned(calibration, f"{need}, and there are {sets.rows:,}. Every set holds every class.")
    return calibration


def warned(calibration: Calibration, message: str) -> Calibration:
    """Say it now, and keep it for the report."""
    logger.warning("%s", message)
    return dataclasses.replace(calibration, warnings=(*calibration.warnings, message))
