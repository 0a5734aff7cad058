"""`cue-jax calibrate`: from a trained classifier and labelled rows to probabilities that can be trusted."""

import dataclasses
import hashlib
import os

from etils import epath

from cue_jax import files
from cue_jax.assessment.assess import Scored, assess, encode, label_order_warnings, score_logits
from cue_jax.config.guarantees import Guarantees
from cue_jax.config.training import Logging, describe
from cue_jax.data.examples import Examples
from cue_jax.data.logits import labelled_logits, read_logits
from cue_jax.data.options import ReadOptions
from cue_jax.data.splits import partition
from cue_jax.devices import hosts
from cue_jax.errors import require
from cue_jax.methods.cue import CUE
from cue_jax.prediction import fitting
from cue_jax.prediction.calibration import Calibration
from cue_jax.prediction.inputs import labelled_for, require_one_source
from cue_jax.prediction.predictor import Location, Predictor
from cue_jax.prediction.readout import RAW
from cue_jax.report.results import Results
from cue_jax.runs import identity as identities
from cue_jax.runs import run_folder
from cue_jax.training.plugin_training import train_plugin


def calibrate(
    model: files.PathLike | None = None,
    data: files.PathLike | None = None,
    *,
    out: files.PathLike,
    logits: files.PathLike | None = None,
    max_risk: float | None = 0.05,
    assurance: float = 0.9,
    coverage: float | None = None,
    seed: int = 0,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> Results:
    """Cut `data`, or any model's `logits`, into thirds that fit, set the rules and report; write a run to `out`.

    Abstention keeps the error among answers within `max_risk`, with probability `assurance`.
    With `coverage`, predictions also get label sets that hold the true label at that rate.
    """
    require_one_source(model, data, logits)
    require(logits is None or model is None, "`calibrate` takes --model with --data, or --logits alone.")
    require(seed >= 0, "--seed must not be negative.")
    wanted, reading = (Guarantees(max_risk=max_risk, assurance=assurance, coverage=coverage), reading or ReadOptions())
    identity = {"seed": seed, **describe(wanted)}
    if logits is not None:
        examples, values = labelled_logits(read_logits(logits, reading), reading)
        parts = _Parts(examples, wanted, seed)
        identity |= {"data": examples.fingerprint(), "weights": hashlib.sha256(values.tobytes()).hexdigest()[:16]}
        with run_folder.claim(out, "calibrate", identity) as folder:
            calibration = fitting.with_temperature(
                Calibration(classes=examples.classes), values[parts.fit], examples.labels[parts.fit]
            )
            return parts.finish("Saved logits", score_logits(examples, values, calibration), calibration, None, folder)

    assert model is not None
    assert data is not None
    location = Location.open(model)
    examples = labelled_for(location, data, reading)
    parts, predictor = _Parts(examples, wanted, seed), Predictor.load(location, dtype=dtype)
    blank = Calibration(
        classes=examples.classes, max_length=predictor.tokenizer.max_length, texts_per_row=len(examples.texts[0])
    )
    predictor = dataclasses.replace(predictor, calibration=blank)
    predictor.classes_for(examples.texts[0])
    identity |= {
        "data": examples.fingerprint(),
        "weights": identities.weights_fingerprint(predictor.checkpoint),
        "dtype": dtype,
    }
    with run_folder.claim(out, "calibrate", identity) as folder:
        features, truncated = encode(predictor, examples)
        fit, labels = features[parts.fit], examples.labels[parts.fit]
        calibration = fitting.with_temperature(blank, predictor.readout.all_logits(fit)[RAW], labels)
        plugin, devices = CUE().tuned(calibration.temperature or 1), predictor.inference.devices
        weights = train_plugin(
            plugin, predictor.readout.head, fit, labels, seed=seed, folder=folder, settings=Logging(), devices=devices
        )
        predictor = dataclasses.replace(
            predictor, calibration=dataclasses.replace(calibration, plugin=plugin, plugin_weights=weights)
        )
        hosts.on_primary(lambda: _copy_model(predictor, folder))
        scored = Scored(examples, predictor.readout.all_logits(features), truncated)
        return parts.finish(os.fspath(model), scored, predictor.calibration, predictor, folder)


class _Parts:
    """The rows that fit, the rows that set the rules if any are wanted, and the rows that report."""

    def __init__(self, examples: Examples, wanted: Guarantees, seed: int) -> None:
        count, self.wanted, self.seed = 2 + wanted.asked, wanted, seed
        self.fit, *self.rules, self.report = partition(examples.texts, [1 / count] * count, seed, examples.source)

    def finish(
        self, name: str, scored: Scored, calibration: Calibration, predictor: Predictor | None, folder: epath.Path
    ) -> Results:
        warnings, fit = label_order_warnings(scored.examples, scored.logits[RAW]), scored[self.fit]
        calibration = fitting.with_method(calibration, fit.logits, fit.examples.labels, self.seed)
        for rules in map(scored.__getitem__, self.rules):
            calibration = fitting.with_rules(calibration, fit.logits, rules.logits, rules.examples.labels, self.wanted)
        calibration = dataclasses.replace(calibration, rows={**calibration.rows, "report": len(self.report)})
        hosts.on_primary(lambda: calibration.save(folder))
        predictor = predictor and dataclasses.replace(predictor, calibration=calibration)
        return assess(
            "calibrate",
            name,
            {"test": scored[self.report]},
            calibration,
            predictor,
            folder,
            seed=self.seed,
            warnings=warnings,
        )


def _copy_model(predictor: Predictor, folder: epath.Path) -> None:
    if not run_folder.has_model(folder):
        with files.replacing(folder / run_folder.MODEL) as scratch:
            predictor.save_model(scratch)
