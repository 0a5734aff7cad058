"""`cue-jax calibrate`: from a trained classifier and labelled rows to probabilities that can be trusted."""

import dataclasses
from typing import Any

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.assessment.assess import assess, label_order_warnings
from cue_jax.assessment.scoring import encode, of_logits, score, warn_of_truncation
from cue_jax.calibration.fit import fit
from cue_jax.calibration.guarantees import Guarantees
from cue_jax.calibration.state import Calibration
from cue_jax.config.training import Logging, describe
from cue_jax.data.cutting import partition
from cue_jax.data.logits import labelled_logits, read_logits
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.devices import hosts
from cue_jax.errors import require
from cue_jax.methods.cue import CUE
from cue_jax.model import ModelLike, open_predictor
from cue_jax.prediction.inputs import labelled_for, require_one_source
from cue_jax.prediction.predictor import SAVED_LOGITS, Predictor
from cue_jax.report.results import Results
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_calibration import fitted_once
from cue_jax.training.plugin_training import plugin_trainer


def calibrate(
    model: ModelLike | None = None,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    labels: Any = None,
    max_risk: float | None = 0.05,
    assurance: float = 0.9,
    coverage: float | None = None,
    seed: int = 0,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> Results:
    """Cut `data`, or any model's `logits`, into thirds that fit, set the rules and report."""
    require_one_source(model, data, logits)
    require(logits is None or model is None, "`calibrate` takes --model with --data, or --logits alone.")
    require(seed >= 0, "--seed must not be negative.")
    guarantees, reading = (
        Guarantees(max_risk=max_risk, assurance=assurance, coverage=coverage),
        reading or ReadOptions(),
    )
    if model is None:
        examples, saved = labelled_logits(read_logits(logits, reading, labels), reading)
        predictor = Predictor(SAVED_LOGITS, Calibration(classes=examples.classes))
    else:
        predictor = open_predictor(model, dtype)
        examples = labelled_for(predictor, data, labels, reading)
        predictor = predictor.uncalibrated(examples)
    network, count = predictor.optional_network, 2 + guarantees.asked
    parts = partition(examples.texts, [1 / count] * count, seed, examples.source)

    def settings() -> dict[str, Any]:
        shared = {"seed": seed, **describe(guarantees), "data": examples.fingerprint()}
        if network is None:
            return shared | {"weights": identity.logits_fingerprint(saved)}
        return shared | {"weights": identity.weights_fingerprint(network.checkpoint), "dtype": network.dtype}

    with run_folder.claim_if_given(out, "calibrate", settings) as folder:
        if network is None:
            encoded = [of_logits(examples[rows], saved[rows]) for rows in parts]
        else:
            encoded = [encode(network, examples[rows], ()) for rows in parts]
            warn_of_truncation(network, *encoded)
            if folder is not None:
                hosts.on_primary(lambda: _copy_model(predictor, folder))
        fitting, rule_rows, report = encoded[0], encoded[1], encoded[-1]

        def fitted() -> Calibration:
            calibration = fit(
                predictor.calibration,
                fitting.labelled,
                rule_rows.labelled if guarantees.asked else None,
                guarantees=guarantees,
                plugin=CUE() if network else None,
                train_plugin=plugin_trainer(
                    lambda: (fitting.evidence, fitting.examples.labels), seed, folder, Logging()
                ),
                seed=seed,
            )
            return dataclasses.replace(calibration, rows={**calibration.rows, "report": len(report.examples)})

        calibration = fitted_once(folder, fitted)
        predicted = np.concatenate([part.evidence.logits.argmax(-1) for part in encoded])
        return assess(
            "calibrate",
            dataclasses.replace(predictor, calibration=calibration, run=folder),
            {"test": score(calibration, report)},
            folder,
            seed=seed,
            warnings=label_order_warnings(examples[np.concatenate(parts)], predicted),
        )


def _copy_model(predictor: Predictor, folder: epath.Path) -> None:
    if not run_folder.has_model(folder):
        with files.replacing(folder / run_folder.MODEL) as scratch:
            predictor.network.save(scratch, predictor.calibration.classes)
