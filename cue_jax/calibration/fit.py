"""The one way to fit a calibration, which `train`, `calibrate`, `sweep` and the estimator share."""

import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from cue_jax.calibration.calibrator import Context, Weights, fit_calibrator
from cue_jax.calibration.calibrators.plugin import PluginCalibrator
from cue_jax.calibration.calibrators.temperature import Temperature
from cue_jax.calibration.catalogue import rules_for
from cue_jax.calibration.decide import decide_rows
from cue_jax.calibration.evidence import LabelledEvidence
from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.rule import Calibrated, FittedRule
from cue_jax.calibration.state import TEMPERATURE, Calibration
from cue_jax.functional.temperature import HIGHEST
from cue_jax.methods.plugin import Plugin
from cue_jax.statistics.summary import clearly_better

logger = logging.getLogger(__name__)

_FEW_ROWS = 100


def fit(
    blank: Calibration,
    fitting: LabelledEvidence,
    rule_rows: LabelledEvidence | None = None,
    *,
    guarantees: Guarantees | None = None,
    plugin: Plugin | None = None,
    train_plugin: Callable[[Plugin], Weights] | None = None,
    seed: int = 0,
) -> Calibration:
    context = Context(seed, fitting.groups, (blank.texts_per_row or 1) > 2, train_plugin)
    calibration = blank.with_calibrator(fit_calibrator(Temperature(), fitting, context))
    method, rows, warnings = TEMPERATURE, {"fit": len(fitting.labels)}, [_about_temperature(calibration, fitting)]
    if plugin is not None:
        adapter = PluginCalibrator(plugin=plugin.tuned(calibration.temperature or 1))
        calibration = calibration.with_calibrator(fit_calibrator(adapter, fitting, context))
        logits = calibration.all_logits(fitting.evidence)
        if clearly_better(logits[plugin.name], logits[TEMPERATURE], fitting.labels, seed):
            method = plugin.name
    calibration, rules = dataclasses.replace(calibration, method=method), []
    if rule_rows is not None and guarantees is not None:
        rows["rules"] = len(rule_rows.labels)
        seen, unseen = (
            Calibrated(decide_rows(calibration.policy, own.evidence)["probabilities"], own.labels)
            for own in (fitting, rule_rows)
        )
        rules = [FittedRule(rule, rule.fit(seen, unseen)) for rule in rules_for(guarantees)]
    warnings += [own.rule.shortfall(own.weights) for own in rules]
    return dataclasses.replace(calibration, rules=tuple(rules), rows=rows, warnings=tuple(filter(None, warnings)))


def _about_temperature(calibration: Calibration, fitting: LabelledEvidence) -> str | None:
    count, temperature = len(fitting.labels), calibration.temperature or 1
    rows = f"{count:,} fitting row{'s' * (count != 1)}"
    if np.all(fitting.evidence.logits.argmax(-1) == fitting.labels):
        return f"The model is right on all {rows}, so they cannot fit a temperature; it stays 1."
    if temperature >= HIGHEST:
        return (
            f"The temperature reached its upper bound, {temperature:g}: on the {rows} the model's confidence says "
            "little or points the wrong way. Check that the labels match the model's. No prediction changes."
        )
    return f"The temperature rests on only {rows}; a few hundred give a steadier one." if count < _FEW_ROWS else None
