"""Warnings about what the fit set could not teach a calibrator."""

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.splitting import FIT_ROWS_WANTED
from cue_jax.errors import listing
from cue_jax.functional.temperature import HIGHEST
from cue_jax.models.cosine_head import MIN_ROWS_IN_MEAN, unrelated_rows
from cue_jax.models.links import are_right
from cue_jax.notices import Notice
from cue_jax.spelling import flag

# They outlast a change of the rules.
FIT_WARNINGS = ("no_errors_to_fit", "temperature_at_bound", "few_fit_rows", "classes_absent_from_fit", "rare_classes")
_RARE_CLASS_ROWS = 2


def warnings_about_fit(calibration: Calibration, fit_set: LabelledEvidence) -> tuple[Notice, ...]:
    if calibration.zero_shot:
        warnings = (_about_few_rows(calibration, fit_set), _about_rare_classes(calibration, fit_set))
    else:
        about_temperature = _about_temperature(calibration, fit_set) or _about_few_rows(calibration, fit_set)
        warnings = (about_temperature, _about_absent_classes(calibration, fit_set))
    return tuple(warning for warning in warnings if warning is not None)


def _about_temperature(calibration: Calibration, fit_set: LabelledEvidence) -> Notice | None:
    figures = {"rows": len(fit_set)}
    rows = _fitting_rows(fit_set)
    if are_right(fit_set.evidence.logits, fit_set.labels).all():
        message = f"The model is right on all {rows}, so they cannot fit a temperature; it stays 1."
        return Notice("no_errors_to_fit", message, figures)
    if calibration.temperature is not None and calibration.temperature >= HIGHEST:
        message = (
            f"The temperature reached its upper bound, {calibration.temperature:g}: on the {rows} the model's "
            "confidence says little or points the wrong way. Check that the labels match the model's."
        )
        return Notice("temperature_at_bound", message, figures)
    return None


def _about_few_rows(calibration: Calibration, fit_set: LabelledEvidence) -> Notice | None:
    if len(fit_set) >= FIT_ROWS_WANTED:
        return None
    subject = "classifier" if calibration.zero_shot else "calibration"
    message = f"The {subject} rests on only {_fitting_rows(fit_set)}; a few hundred give a steadier one."
    return Notice("few_fit_rows", message, {"rows": len(fit_set)})


def _fitting_rows(fit_set: LabelledEvidence) -> str:
    return "1 fitting row" if len(fit_set) == 1 else f"{len(fit_set):,} fitting rows"


def _about_rare_classes(calibration: Calibration, fit_set: LabelledEvidence) -> Notice | None:
    classes = calibration.classes
    counts = unrelated_rows(fit_set.labels, fit_set.groups, calibration.link, len(classes))
    rare = {name: int(count) for name, count in zip(classes, counts, strict=True) if count <= _RARE_CLASS_ROWS}
    if not rare:
        return None
    named = listing((f"{name!r} ({count})" for name, count in rare.items()), 6)
    message = (
        f"There are too few distinct rows to learn {len(rare):,} of the {len(classes):,} classes well: {named}. "
        "Such a class is seldom predicted. Label more rows of it, or merge it with another."
    )
    if min(rare.values()) < MIN_ROWS_IN_MEAN:
        message += " A class's only row is not learnt from, as its text could then be partly recovered from the model."
    return Notice("rare_classes", message, {"classes": rare})


def _about_absent_classes(calibration: Calibration, fit_set: LabelledEvidence) -> Notice | None:
    if calibration.multiple_choice or calibration.method not in calibration.flexible_calibrators:
        return None
    has_class = calibration.link.indicators(fit_set.labels, len(calibration.classes))
    absent = [name for label, name in enumerate(calibration.classes) if not has_class[:, label].any()]
    if not absent:
        return None
    noun = "class" if len(absent) == 1 else "classes"
    message = (
        f"No fitting row has the {noun} {listing(map(repr, absent), 5)}, which the calibrator "
        f"{calibration.method!r} may therefore seldom predict. If such rows can occur, label some, or keep the "
        f"model's own labels with {flag('--calibrator', 'temperature')}."
    )
    return Notice("classes_absent_from_fit", message, {"classes": absent})
