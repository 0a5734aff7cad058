"""`cue-jax evaluate`: measures a model, or saved logits, on labelled rows. It fits nothing."""

import contextlib
import dataclasses
import hashlib
import os

import numpy as np

from cue_jax import files
from cue_jax.assessment.assess import Scored, assess, encode, label_order_warnings, score_logits
from cue_jax.config.training import describe, digest
from cue_jax.data.examples import Examples
from cue_jax.data.logits import labelled_logits, read_logits
from cue_jax.data.options import ReadOptions
from cue_jax.errors import require
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.dropout_passes import dropout_passes, mean_logits
from cue_jax.prediction.inputs import labelled_for, require_one_source
from cue_jax.prediction.predictions import calibration_for_logits
from cue_jax.prediction.predictor import Location, Predictor
from cue_jax.prediction.readout import RAW
from cue_jax.report.results import Results
from cue_jax.runs import identity as identities
from cue_jax.runs import run_folder


def evaluate(
    model: files.PathLike | None = None,
    data: files.PathLike | None = None,
    *,
    out: files.PathLike | None = None,
    logits: files.PathLike | None = None,
    mc_dropout: MCDropout | None = None,
    seed: int = 0,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> Results:
    """Measure on every row of `data` or `logits`, or else on the test splits that the run `model` holds.

    With both `logits` and a run, the run's temperature and rules are applied to them.
    """
    require(seed >= 0, "--seed must not be negative.")
    location, reading = None if model is None else Location.open(model), reading or ReadOptions()
    saved: dict[str, np.ndarray] = {}
    if location is not None and data is None and logits is None:
        splits, saved = _own_splits(location)
    else:
        require_one_source(model, data, logits)
        if logits is not None:
            read = read_logits(logits, reading)
            classes = calibration_for_logits(location, read.logits.shape[1]).classes if location else None
            examples, saved["test"] = labelled_logits(read, reading, classes)
        else:
            assert location is not None
            assert data is not None
            examples = labelled_for(location, data, reading)
        splits = {"test": examples}

    predictor = None
    if location is not None and logits is None and location.checkpoint is not None:
        predictor = Predictor.load(location, dtype=dtype).calibrated(classes=splits["test"].classes)
        calibration, weights = predictor.calibration, identities.weights_fingerprint(predictor.checkpoint)
        predictor.classes_for(splits["test"].texts[0])
    else:
        require(mc_dropout is None, "MC dropout runs the model, so it cannot be used on saved logits.")
        calibration = (
            calibration_for_logits(location, saved["test"].shape[1])
            if location
            else Calibration(classes=splits["test"].classes)
        )
        weights = hashlib.sha256(saved["test"].tobytes()).hexdigest()[:16]

    identity = {
        "data": splits["test"].fingerprint(),
        "weights": weights,
        "calibration": digest(calibration.to_json()),
        "mc_dropout": describe(mc_dropout),
        "seed": seed,
        "dtype": dtype,
    }
    with contextlib.nullcontext() if out is None else run_folder.claim(out, "evaluate", identity) as folder:
        scored = {
            name: _score(predictor, name, own, mc_dropout, seed)
            if predictor
            else score_logits(own, saved[name], calibration)
            for name, own in splits.items()
        }
        warnings = label_order_warnings(splits["test"], scored["test"].logits[RAW])
        name = "Saved logits" if model is None else os.fspath(model)
        return assess("evaluate", name, scored, calibration, None, folder, seed=seed, warnings=warnings)


def _score(predictor: Predictor, name: str, examples: Examples, mc_dropout: MCDropout | None, seed: int) -> Scored:
    features, truncated = encode(predictor, examples)
    logits = predictor.calibration.for_split(name, predictor.readout.all_logits(features))
    if mc_dropout is not None:
        logits["mc_dropout"] = mean_logits(
            dropout_passes(predictor, predictor.tokenizer(examples.texts), features, mc_dropout, seed)
        )
    return Scored(examples, logits, truncated)


def _own_splits(location: Location) -> tuple[dict[str, Examples], dict[str, np.ndarray]]:
    """The test rows that a run saved, and their logits."""
    require(location.run, f"{location.name} is not a run folder, so it has no test rows of its own. Pass --data FILE.")
    assert location.run is not None
    splits, logits = {}, {}
    for name, measured in run_folder.read_versioned(location.run / run_folder.METRICS)["splits"].items():
        read = read_logits(location.run / run_folder.PREDICTIONS / f"{name}.jsonl", ReadOptions())
        examples, logits[name] = labelled_logits(read, ReadOptions())
        skipped = {reason: range(count) for reason, count in measured["skipped_by_reason"].items()}
        splits[name] = dataclasses.replace(
            examples, source=measured["source"], rows=np.array(read.numbers), skipped=skipped, labelled_by_number=False
        )
    return splits, logits
