"""A calibration on disk: `calibration.json`, with its arrays in safetensors files beside it."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from etils import epath
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from cue_jax import files
from cue_jax.calibration.calibrators import CALIBRATORS
from cue_jax.calibration.calibrators.base import RAW, Calibrator, FittedCalibrator
from cue_jax.calibration.calibrators.plugin import PluginCalibrator
from cue_jax.calibration.calibrators.temperature import Temperature, fixed_temperature
from cue_jax.calibration.fitted import Calibration, KeptRows
from cue_jax.calibration.rules import RULES
from cue_jax.calibration.rules.base import Rule, ScoredRows
from cue_jax.calibration.rules.ood import OODDetector
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.devices import hosts
from cue_jax.devices.precision import Dtype
from cue_jax.errors import InputError, cause_of, listing, require
from cue_jax.methods.catalogue import PLUGINS, find_method
from cue_jax.methods.plugin import Plugin
from cue_jax.metrics.reliability import BINS
from cue_jax.models.links import LINKS
from cue_jax.models.loading import tensor_files
from cue_jax.notices import Notice, warn
from cue_jax.records import Json, Record, check, schema_of
from cue_jax.runs import run_folder
from cue_jax.runs.migrations import RULE_KINDS_OF_FORMAT_4
from cue_jax.runs.run_folder import CALIBRATION, CALIBRATORS_FILE, KEPT_ROWS, NOVELTY, PLUGIN, Checksum

# The search's own range is far inside this. Beyond it, float32 logits would overflow or vanish.
StoredTemperature = Annotated[float, Field(ge=1e-6, le=1e6)]
_OPTIONAL_KEPT_ARRAYS = ("fitted_on", "has_copy", "final_confidence")


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a name stands twice")
    return names


class _PluginRecord(Record):
    name: str
    settings: dict[str, object]


class _CalibratorRecord(Record):
    settings: dict[str, object]
    sha256: str


class _SettingsRecord(Record):
    calibrator: str
    guarantees: dict[str, object]


class CalibrationRecord(Record, extra="allow", allow_inf_nan=False):
    """What `calibration.json` holds. Its further fields are the rules, each under its key, with its own schema."""

    classes: Annotated[list[str], Field(min_length=2), AfterValidator(_distinct)]
    link: Literal["softmax", "sigmoid"]
    max_length: Annotated[int, Field(ge=3)] | None
    dtype: Dtype | None = None
    texts_per_row: PositiveInt | None
    settings: _SettingsRecord
    seed: NonNegativeInt
    bins: Annotated[int, Field(ge=1, le=1000)] = BINS
    method: str
    choice: dict[str, float]
    cross_fitted: bool
    spreads_leftover: bool
    zero_shot: bool = False
    temperature: StoredTemperature | None
    ood_temperature: StoredTemperature | None
    plugin: _PluginRecord | None
    calibrators: dict[str, _CalibratorRecord]
    novelty: Checksum | None
    kept_rows: Checksum | None
    rows: dict[str, NonNegativeInt]
    warnings: list[str]
    warning_kinds: list[str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.method != RAW and self.temperature is None:
            raise ValueError("the field temperature is null, but every calibration has one")
        fitted = [RAW, Temperature.name, *self.calibrators]
        if self.plugin is not None:
            fitted.append(self.plugin.name)
        if self.method not in fitted:
            raise ValueError(f"the field method is {self.method!r}, but the file holds no such calibrator")
        if len(self.warning_kinds) != len(self.warnings):
            raise ValueError("the fields warnings and warning_kinds differ in length")
        return self


def calibration_json(calibration: Calibration) -> Json:
    """The calibration as `calibration.json` and `metrics.json` hold it."""
    plugin = None
    if calibration.plugin is not None:
        method, _ = calibration.plugin
        plugin = {"name": method.name, "settings": dataclasses.asdict(method)}
    calibrators = {
        name: {"settings": dataclasses.asdict(calibrator), "sha256": _checksum(calibration.calibrators[name].weights)}
        for name, calibrator in calibration.flexible_calibrators.items()
    }
    settings, detector, kept = calibration.settings, calibration.detector, calibration.kept
    return {
        "classes": list(calibration.classes),
        "link": calibration.link.name,
        "method": calibration.method,
        "temperature": calibration.temperature,
        "ood_temperature": calibration.ood_temperature,
        "plugin": plugin,
        "calibrators": calibrators,
        "novelty": None if detector is None else {"sha256": _checksum(detector._asdict())},
        "kept_rows": None if kept is None else {"sha256": kept_rows_checksum(kept)},
        "choice": dict(calibration.choice),
        "cross_fitted": calibration.cross_fitted,
        "spreads_leftover": calibration.spreads_leftover,
        "zero_shot": calibration.zero_shot,
        **{kind.key: None for kind in RULES},
        **{rule.key: rule.to_json() for rule in calibration.rules},
        "max_length": calibration.max_length,
        "dtype": calibration.dtype,
        "texts_per_row": calibration.texts_per_row,
        "settings": {"calibrator": settings.calibrator_name, "guarantees": dataclasses.asdict(settings.guarantees)},
        "seed": settings.seed,
        "bins": settings.bins,
        "rows": dict(calibration.row_counts),
        "warnings": [warning.message for warning in calibration.warnings],
        "warning_kinds": [warning.kind for warning in calibration.warnings],
    }


def kept_rows_checksum(kept: KeptRows) -> str:
    return _checksum(_kept_arrays(kept))


def save_calibration(folder: epath.Path, calibration: Calibration) -> None:
    if calibration.plugin is not None:
        _, weights = calibration.plugin
        tensor_files.write_tensors(folder / PLUGIN, weights)
    if calibration.flexible_calibrators:
        tensors: dict[str, np.ndarray] = {}
        for name in calibration.flexible_calibrators:
            tensors |= _prefixed(name, calibration.calibrators[name].weights)
        tensor_files.write_tensors(folder / CALIBRATORS_FILE, tensors)
    if calibration.detector is not None:
        tensor_files.write_tensors(folder / NOVELTY, calibration.detector._asdict())
    if calibration.kept is not None:
        tensor_files.write_tensors(folder / KEPT_ROWS, _kept_arrays(calibration.kept))
    files.write_json(folder / CALIBRATION, run_folder.with_format(calibration_json(calibration)))


def load_calibration(folder: epath.Path, model_classes: Sequence[str] = ()) -> Calibration:
    path = folder / CALIBRATION
    record = run_folder.read_versioned(path, CalibrationRecord)
    _require_same_classes(record.classes, model_classes, path)

    detector = kept = None
    if record.novelty is not None:
        detector = OODDetector(**_read_checked(folder / NOVELTY, record.novelty))
    if record.kept_rows is not None:
        kept = _kept_rows(_read_checked(folder / KEPT_ROWS, record.kept_rows))
    calibration = Calibration(
        classes=tuple(record.classes),
        link=LINKS[record.link],
        texts_per_row=record.texts_per_row,
        max_length=record.max_length,
        dtype=record.dtype,
        calibrators=_load_calibrators(folder, record),
        method=record.method,
        choice=record.choice,
        cross_fitted=record.cross_fitted,
        spreads_leftover=record.spreads_leftover,
        zero_shot=record.zero_shot,
        detector=detector,
        rules=_load_rules(record, path),
        kept=kept,
        ood_temperature=record.ood_temperature,
        row_counts=record.rows,
        warnings=tuple(map(Notice, record.warning_kinds, record.warnings)),
    )
    require(
        detector is not None or not calibration.rejects_ood,
        f"{path}: the field novelty is null, but the rule under unfamiliar needs it.",
    )
    # A user's own calibrator is asked for by its instance, and a shipped one by its name.
    asked = record.settings.calibrator
    is_shipped = asked in CALIBRATORS[calibration.link]
    settings = Settings(
        calibrator=asked if is_shipped else calibration.flexible_calibrators.get(asked, asked),
        guarantees=_built(Guarantees, record.settings.guarantees, path, "settings.guarantees"),
        seed=record.seed,
        bins=record.bins,
    )
    return dataclasses.replace(calibration, settings=settings)


def finished_calibration(run: epath.Path | None, classes: Sequence[str]) -> Calibration | None:
    """The calibration that a run already has. It is never fitted again, so that a run never changes its answers."""
    if run is None or not hosts.primary_says((run / CALIBRATION).exists()):
        return None
    try:
        return load_calibration(run, classes)
    except InputError as error:
        raise InputError(f"{error} Without {CALIBRATION}, the same command calibrates again.") from error


def keep_calibration(run: epath.Path | None, calibration: Calibration) -> Calibration:
    """Save a new calibration in its run, if it has one, and return the one that all hosts go on with."""
    if run is None:
        return calibration

    def save() -> None:
        with run_folder.writing_state(run) as scratch:
            save_calibration(scratch, calibration)

    hosts.on_primary(save)
    # Rounding could make hosts choose different calibrators, and they would then run different programs.
    return load_calibration(run) if hosts.are_several() else calibration


def _require_same_classes(classes: Sequence[str], model_classes: Sequence[str], path: epath.Path) -> None:
    """The model's classes may have been renamed, but not moved."""
    if not model_classes:
        return
    is_moved = any(
        name != in_model and name in model_classes for name, in_model in zip(classes, model_classes, strict=False)
    )
    require(
        len(classes) == len(model_classes) and not is_moved,
        f"{path}: the field classes is {listing(classes)}, but the model has {listing(model_classes)}.",
    )


def _load_rules(record: CalibrationRecord, path: epath.Path) -> tuple[Rule, ...]:
    stored = record.model_extra or {}
    for key in RULE_KINDS_OF_FORMAT_4:
        require(key in stored, f"{path}: the field {key} is missing.")
    rules = []
    for key, content in stored.items():
        # A rule that was registered later has no key in the runs from before, and a user's note is no rule.
        is_tagged = isinstance(content, dict) and "kind" in content
        if content is not None and (is_tagged or key in RULE_KINDS_OF_FORMAT_4):
            rules.append(_load_rule(key, content, record, path))
    return tuple(sorted(rules, key=lambda rule: (not rule.screens(), RULES.index(type(rule)))))


def _load_rule(key: str, content: object, record: CalibrationRecord, path: epath.Path) -> Rule:
    kinds = {kind.model_fields["kind"].default: kind for kind in RULES if kind.key == key}
    tag = check(content, Json, path, key).get("kind")
    require(tag in list(kinds), f"{path}: the field {key}.kind is {tag!r}, which is no rule that this cue_jax knows.")
    rule: Rule = check(content, kinds[tag], path, key)
    require(
        LINKS[record.link] in rule.links,
        f"{path}: the field link is {record.link!r}, but the file holds the other link's rules.",
    )
    classes = len(record.classes)
    for field, value in rule:
        if isinstance(value, list) and len(value) != classes:
            raise InputError(f"{path}: the field {key}.{field} has {len(value)} entries, for {classes} classes.")
    return rule


def _load_calibrators(folder: epath.Path, record: CalibrationRecord) -> dict[str, FittedCalibrator]:
    path = folder / CALIBRATION
    fitted = []
    if record.temperature is not None:
        fitted.append(fixed_temperature(record.temperature))

    tensors = tensor_files.read_tensors(folder / CALIBRATORS_FILE) if record.calibrators else {}
    for name, stored in record.calibrators.items():
        weights = _under_prefix(name, tensors)
        require(
            _checksum(weights) == stored.sha256,
            f"{folder / CALIBRATORS_FILE} does not hold the weights of {name!r} that {CALIBRATION} was written with.",
        )
        if kind := _class_of(name, CALIBRATORS[LINKS[record.link]], Calibrator, folder, record.method):
            fitted.append(
                FittedCalibrator(_built(kind, stored.settings, path, f"calibrators.{name}.settings"), weights)
            )

    if record.plugin is not None and (kind := _class_of(record.plugin.name, PLUGINS, Plugin, folder, record.method)):
        plugin = _built(kind, record.plugin.settings, path, "plugin.settings")
        fitted.append(FittedCalibrator(PluginCalibrator(plugin), tensor_files.read_tensors(folder / PLUGIN)))
    return {calibrator.name: calibrator for calibrator in fitted}


def _class_of(name: str, shipped: Mapping[str, type], base: type, folder: epath.Path, in_use: str) -> type | None:
    """The class of a stored method. One that is not defined here is left out, unless it is in use."""
    kind = find_method(name, shipped, base)
    if kind is None:
        noun = "plug-in" if base is Plugin else "calibrator"
        require(
            name != in_use,
            f"{folder} predicts with the {noun} {name!r}. Define or import its class, then use cue_jax.load.",
        )
        warn(
            f"{folder} has the {noun} {name!r}, whose class is not defined here; it is left out.",
            kind="method_not_defined",
            name=name,
        )
    return kind


def _built(kind: type, stored: Mapping[str, object], path: epath.Path, field: str) -> Any:
    """An instance of a dataclass, from its stored fields."""
    # Settings have to be hashable, and JSON has no tuples.
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    # A user's own class may not keep to its annotations.
    if kind.__module__.startswith("cue_jax."):
        check(settings, schema_of(kind), path, field)
    try:
        return kind(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: the field {field} is refused: {cause_of(error)}.") from error


def _kept_arrays(kept: KeptRows) -> dict[str, np.ndarray]:
    arrays = {"groups": kept.held_out.group_numbers, **_prefixed("held_out", kept.held_out.arrays)}
    if kept.fit_set is not None:
        arrays |= _prefixed("fitting", kept.fit_set.arrays)
    for name in _OPTIONAL_KEPT_ARRAYS:
        if (values := getattr(kept, name)) is not None:
            arrays[name] = values
    return arrays


def _kept_rows(arrays: Mapping[str, np.ndarray]) -> KeptRows:
    fit_set = _under_prefix("fitting", arrays)
    return KeptRows(
        held_out=ScoredRows(**_under_prefix("held_out", arrays), groups=arrays["groups"]),
        fit_set=ScoredRows(**fit_set) if fit_set else None,
        **{name: arrays.get(name) for name in _OPTIONAL_KEPT_ARRAYS},
    )


def _prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def _under_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(f"{prefix}/"): values for name, values in arrays.items() if name.startswith(f"{prefix}/")}


def _read_checked(path: epath.Path, expected: Checksum) -> dict[str, np.ndarray]:
    arrays = tensor_files.read_arrays(path)
    require(_checksum(arrays) == expected.sha256, f"{path} is not the one that {CALIBRATION} was written with.")
    return arrays


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()[:16]
