"""The format's version, and migrations that bring a stored file's content up to it. The file itself stays as it is.

Format 1 has a temperature, a plug-in, one threshold and prediction sets. Formats 2 and 3 were never released.
Format 4 adds other calibrators, a link, an out-of-distribution detector, more rules and the kept rows. It follows
the tokenizer's own settings, and leaves the model's training rows out of its calibration.
Format 5 follows, or refuses, every setting of a checkpoint that changes its logits. It hashes the whole model and
records the files that it writes. Its calibration has its settings and seed, and tags each rule and warning.
It groups near-copies, may be cross-fitted, and spreads the probability that a row of saved logits leaves over.
Its model may have a cosine head. It records the dtype that calibrated, and that of the training steps.
"""

import dataclasses

from etils import epath

from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.rules.multi_label import USUAL_COVERAGE
from cue_jax.calibration.settings import AUTO
from cue_jax.data.labels import as_option
from cue_jax.records import Json, read_json

FORMAT = 5

# What later formats added, as it is for a run that uses none of it.
_ADDED_TO_CALIBRATION: Json = {
    "link": "softmax",
    "calibrators": {},
    "choice": {},
    "cross_fitted": False,
    "spreads_leftover": False,
    "zero_shot": False,
    **dict.fromkeys(("novelty", "kept_rows", "unfamiliar", "yes", "no")),
}
_ADDED_TO_GUARANTEES = {"per_class": False, "class_risk": None, "unfamiliar": "auto"}
_ADDED_TO_CONFIG = {
    "calibrator": AUTO,
    "class_weights": None,
    "multi_label": False,
    "cosine_head": False,
    "min_steps": 0,
    "batches": "auto",
    "bins": 10,
    "cautious_temperature": True,
}

RULE_KINDS_OF_FORMAT_4 = {
    "unfamiliar": "ood_rejection",
    "abstention": "selective",
    "label_sets": "prediction_sets",
    "yes": "false_discovery",
    "no": "false_negative",
}
# Rules by class had these keys of the plain rules, with values that meant nothing.
_UNUSED_BY_CLASS = ("reachable_risk", "reachable_coverage", "min_probability")
# By the start of the message. Any other warning was about a rule.
_WARNING_KINDS = {
    "The model is right on all": "no_errors_to_fit",
    "The temperature reached": "temperature_at_bound",
    "The calibration rests on": "few_fit_rows",
    "No fitting row has": "classes_absent_from_fit",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conventions:
    """The settings that releases differ in. A run keeps those that it began with, and a new one has the defaults."""

    # Whether the dev rows are cut in two class by class.
    stratifies_dev: bool = True
    # Whether dev rows that repeat a training row are left out.
    drops_training_rows: bool = True
    follows_tokenizer_settings: bool = True
    # Whether each calibrator's logits are stored for the reported rows.
    stores_all_logits: bool = True
    # Whether every setting that changes a checkpoint's logits is followed or refused.
    follows_model_settings: bool = True
    # If not, a run's identity has only samples of the weights.
    hashes_whole_model: bool = True
    # Whether the folder has the guard's record of each file that was written there.
    records_files: bool = True
    # If not, only rows with the same text are related, or count as training rows.
    finds_near_copies: bool = True
    # If not, the dev rows are always split into a fit set and a calibration set.
    cross_fits: bool = True
    # If not, CME's batches hold all lengths, ECE has ten bins, and the papers' recipes choose a calibrator.
    follows_papers: bool = True


CURRENT = Conventions()


def conventions_in(version: int) -> Conventions:
    return Conventions(
        stratifies_dev=version >= 4,
        drops_training_rows=version >= 4,
        follows_tokenizer_settings=version >= 4,
        stores_all_logits=version >= 4,
        follows_model_settings=version >= 5,
        hashes_whole_model=version >= 5,
        records_files=version >= 5,
        finds_near_copies=version >= 5,
        cross_fits=version >= 5,
        follows_papers=version >= 5,
    )


def migrated(path: epath.Path, content: Json) -> Json:
    """The content of the file at this path, in today's form. Its "format" still says which one it was written in."""
    if content["format"] == FORMAT:
        return content
    match path.name:
        case "calibration.json":
            return _settings_in_manifest(path.parent) | migrated_calibration(content)
        case "metrics.json":
            return {"not_held_out": []} | content
        case "run.json":
            return content | {"identity": _migrated_identity(content["command"], content["identity"])}
    return content


def migrated_calibration(content: Json) -> Json:
    """An earlier format's calibration in today's form, but for its seed and dtype."""
    content = _ADDED_TO_CALIBRATION | content
    rules = {key: _migrated_rule(kind, content[key]) for key, kind in RULE_KINDS_OF_FORMAT_4.items() if content[key]}
    was_chosen = content["choice"] or content["method"] == RAW
    settings = {"calibrator": AUTO if was_chosen else content["method"], "guarantees": _guarantees_behind(content)}
    warning_kinds = [_kind_of_warning(message) for message in content["warnings"]]
    if content["plugin"] is not None and content["plugin"]["name"] == "cue":
        content["plugin"] = content["plugin"] | {"settings": content["plugin"]["settings"] | {"random_start": False}}
    return content | rules | {"settings": settings, "warning_kinds": warning_kinds}


def _migrated_rule(kind: str, rule: Json) -> Json:
    if "class_thresholds" not in rule:
        return {"kind": kind, **rule}
    return {"kind": f"class_{kind}", **{key: value for key, value in rule.items() if key not in _UNUSED_BY_CLASS}}


def _guarantees_behind(calibration: Json) -> Json:
    """The guarantees that its rules must have been asked for."""
    on_risk = calibration["abstention"] or calibration["yes"] or {}
    on_coverage = calibration["label_sets"] or calibration["no"] or {}
    on_novelty = calibration["unfamiliar"] or {}
    is_implied = calibration["yes"] and on_coverage["coverage"] == USUAL_COVERAGE
    limits = zip(calibration["classes"], on_risk.get("class_risk", ()), strict=False)
    return {
        "max_risk": on_risk.get("max_risk"),
        "assurance": on_risk.get("assurance", 0.9),
        "coverage": None if is_implied else on_coverage.get("coverage"),
        "per_class": bool(on_risk.get("per_class") or on_coverage.get("per_class") or "class_count" in on_coverage),
        "class_risk": as_option({name: limit for name, limit in limits if limit}),
        "unfamiliar": on_novelty.get("share"),
        # Nobody asked for it, so an int8 export of the run is cross-fitted.
        "exact": False,
    }


def _kind_of_warning(message: str) -> str:
    return next((kind for start, kind in _WARNING_KINDS.items() if message.startswith(start)), "rule_falls_short")


def _settings_in_manifest(folder: epath.Path) -> Json:
    """Only the manifest held a calibration's seed and dtype, so an export has lost them."""
    manifest = folder / "run.json"
    identity = read_json(manifest)["identity"] if manifest.exists() else {}
    return {"seed": identity.get("seed", 0), "dtype": identity.get("dtype")}


def _migrated_identity(command: str, identity: Json) -> Json:
    """Identities are compared on the keys that both have, so without its default a newer flag would be ignored."""
    if command == "calibrate":
        return {"calibrator": AUTO, **_ADDED_TO_GUARANTEES, **identity}
    if command == "train":
        guarantees = _ADDED_TO_GUARANTEES | identity.get("guarantees", {})
        return {**_ADDED_TO_CONFIG, **identity, "guarantees": guarantees, "step_dtype": identity["dtype"]}
    return identity
