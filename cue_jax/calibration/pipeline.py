"""The calibration pipeline. Every command, the estimator and the sweeps calibrate through `calibrate`.

    split = usual_split(examples, settings)
    rows = source.evidence(examples)
    calibration, outputs = calibrate(rows, settings, split)
    metrics = measure(calibration, outputs, seed)

The *fit set* fits the calibrators and chooses among them. The *calibration set* sets the rules, with scores from fits
that saw no row of the same group, and that is why their guarantees hold. With cross-fitting, a row is in both sets.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cue_jax.calibration import model_selection
from cue_jax.calibration.calibrators.base import fit_calibrator
from cue_jax.calibration.calibrators.plugin import TrainedPlugin
from cue_jax.calibration.fit_warnings import FIT_WARNINGS, warnings_about_fit
from cue_jax.calibration.fitted import Calibration, KeptRows
from cue_jax.calibration.labelled_evidence import LabelledEvidence, Signature
from cue_jax.calibration.measurement import Outputs, decided_again, score
from cue_jax.calibration.rules import fit_rules
from cue_jax.calibration.rules.base import Request, ScoredRows
from cue_jax.calibration.rules.ood import cross_fit_detector, fit_detector
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.calibration.splitting import Split
from cue_jax.data import fingerprints
from cue_jax.data.examples import Examples
from cue_jax.data.groups import tied_logits
from cue_jax.data.masks import are_ruled_out
from cue_jax.data.partitions import cut
from cue_jax.methods.plugin import Plugin
from cue_jax.models.links import SOFTMAX, probabilities_of

# Beyond this many rows, a run knows their copies and templates, but not those with a word changed.
_MAX_ROWS_WITH_EDITS = 100_000
# Among more rows than this, one hardly moves its own score.
_MAX_ROWS_TO_FIT_AGAIN = 20_000


class Calibrated(NamedTuple):
    calibration: Calibration
    # Those of the calibration set, if the split has one. They are held out from all but the rules.
    outputs: Outputs | None


def check(
    examples: Examples, signature: Signature, settings: Settings, split: Split, plugin: Plugin | None = None
) -> None:
    """Refuse what `calibrate` would refuse, before any model has run."""
    model_selection.candidates_for(settings.calibrator, signature, examples.groups[split.fit], plugin)
    Request.of(settings.guarantees, signature)


def calibrate(
    rows: LabelledEvidence, settings: Settings, split: Split, plugin: TrainedPlugin | None = None
) -> Calibrated:
    """Fit a calibration. A `plugin` is kept with it, whether or not it is chosen."""
    signature, seed = rows.signature, settings.seed
    split = _without_ruled_out_labels(rows, split)

    # Fit the candidates, and choose one.
    untrained_plugin = None if plugin is None else plugin.plugin
    candidates = model_selection.candidates_for(
        settings.calibrator, signature, rows.groups[split.fit], untrained_plugin
    )
    selected = model_selection.select(candidates, rows, split, seed, plugin)
    calibration = Calibration(
        **vars(signature),
        settings=settings,
        calibrators=selected.fitted,
        method=selected.chosen,
        choice=selected.losses,
        cross_fitted=bool(split.folds),
        row_counts={"fit": len(split.fit)},
    )
    warnings = warnings_about_fit(calibration, rows.logits_only[split.fit])
    calibration = dataclasses.replace(calibration, warnings=warnings)

    # The rules look for thresholds among the confidences that the fit set leads them to expect.
    fit_scores = ScoredRows.of(probabilities_of(selected.logits, signature.link), selected.rows.labels)
    if split.calibration is None:
        return Calibrated(_with_drift_reference(calibration, rows, selected.rows, fit_scores), None)

    # Score the calibration set, with fits that saw none of a row's group.
    if split.folds:
        fit_scores = fit_scores[split.fit]
        calibration, outputs = _scored_out_of_fold(calibration, rows, split, selected.out_of_fold)
    else:
        del selected
        calibration, outputs = _scored_apart(calibration, rows, split)
    fitted_on, has_copy = _fingerprints(rows)
    kept = KeptRows(_scored_rows(outputs), fit_scores, fitted_on, has_copy[split.calibration])
    if split.folds:
        final_logits = calibration.calibrators[calibration.method].logits(rows.evidence)
        kept = kept._replace(final_confidence=calibration.decide_from(final_logits, {})["confidence"])

    calibration = set_rules(dataclasses.replace(calibration, kept=kept), settings.guarantees)
    return Calibrated(calibration, decided_again(calibration, outputs))


def with_new_calibration_set(calibration: Calibration, rows: LabelledEvidence, settings: Settings) -> Calibrated:
    """The calibration with its calibrators as they are, and with rules from these rows, which fitted none of them."""
    earlier, detector = calibration.kept, calibration.detector
    assert earlier is not None
    calibration = dataclasses.replace(
        calibration,
        classes=rows.examples.classes,
        dtype=rows.signature.dtype,
        settings=settings,
        cross_fitted=False,
        detector=None if detector is None else detector.scaled_on(rows.evidence),
    )
    outputs = score(calibration, rows)
    fitted_on, has_copy = _fingerprints(rows)
    kept = KeptRows(_scored_rows(outputs), earlier.fit_set, np.union1d(calibration.fitted_on, fitted_on), has_copy)
    calibration = set_rules(dataclasses.replace(calibration, kept=kept), settings.guarantees)
    return Calibrated(calibration, decided_again(calibration, outputs))


def without_rows(calibration: Calibration, rows: LabelledEvidence, fit: np.ndarray, unseen: np.ndarray) -> Calibration:
    """The calibration whose calibrator in use is fitted again, without the groups of the `unseen` rows."""
    calibrator = calibration.flexible_calibrators.get(calibration.method)
    others = fit[~np.isin(rows.groups[fit], rows.groups[unseen])]
    if calibrator is None or not len(fit) / 2 < len(others) < min(len(fit), _MAX_ROWS_TO_FIT_AGAIN):
        return calibration
    fitted = fit_calibrator(calibrator, rows[others], calibration.settings.seed)
    return dataclasses.replace(calibration, calibrators={**calibration.calibrators, fitted.name: fitted})


def set_rules(calibration: Calibration, guarantees: Guarantees) -> Calibration:
    """The calibration with these rules in place of any that it has. They come from its kept rows, so no model runs."""
    kept = calibration.kept
    assert kept is not None
    assert kept.fit_set is not None
    request = Request.of(guarantees, calibration, follows_scores=calibration.cross_fitted)
    rules = fit_rules(request, kept.fit_set, kept.held_out)

    warnings = [warning for warning in calibration.warnings if warning.kind in FIT_WARNINGS]
    warnings += filter(None, (rule.shortfall(calibration.classes) for rule in rules))
    row_counts = {purpose: count for purpose, count in calibration.row_counts.items() if purpose != "rules"}
    if rules:
        row_counts["rules"] = len(kept.held_out)
    # How the rows were used cannot change any more.
    guarantees = dataclasses.replace(guarantees, exact=calibration.settings.guarantees.exact)
    settings = dataclasses.replace(calibration.settings, guarantees=guarantees)
    return dataclasses.replace(
        calibration, settings=settings, rules=rules, row_counts=row_counts, warnings=tuple(warnings)
    )


def _without_ruled_out_labels(rows: LabelledEvidence, split: Split) -> Split:
    """The split, with no row in its fit set whose true label is masked. A few of those would set the temperature."""
    if rows.signature.has_features or rows.signature.link != SOFTMAX:
        return split
    usable = split.fit[~are_ruled_out(rows.evidence.logits, rows.labels)[split.fit]]
    is_enough = len(usable) > 0 and not any(np.isin(usable, fold).all() for fold in split.folds)
    return split._replace(fit=usable) if is_enough else split


def _scored_rows(outputs: Outputs) -> ScoredRows:
    examples, decisions = outputs.examples, outputs.decisions
    return ScoredRows.of(decisions["probabilities"], examples.labels, decisions.get("novelty"), examples.groups)


def _scored_apart(calibration: Calibration, rows: LabelledEvidence, split: Split) -> tuple[Calibration, Outputs]:
    """The calibration with its detector, and the outputs of a calibration set that has fitted nothing."""
    assert split.calibration is not None
    detector = fit_detector(rows[split.fit])
    calibration_set = rows[split.calibration]
    if detector is not None:
        calibration = dataclasses.replace(calibration, detector=detector.scaled_on(calibration_set.evidence))
    return calibration, score(calibration, calibration_set)


def _scored_out_of_fold(
    calibration: Calibration, rows: LabelledEvidence, split: Split, logits: Mapping[str, np.ndarray]
) -> tuple[Calibration, Outputs]:
    """The calibration with its detector, and the outputs of all the rows, from their out-of-fold logits."""
    ood_scores = {}
    if cross_fitted := cross_fit_detector(rows, split.fit, calibration.settings.seed):
        detector, distances = cross_fitted
        calibration = dataclasses.replace(calibration, detector=detector)
        ood_scores["novelty"] = detector.score(distances)
    decisions = calibration.decide_from(logits[calibration.method], ood_scores)
    return calibration, Outputs(rows.examples, logits, decisions, rows.truncated)


def _with_drift_reference(
    calibration: Calibration, all_rows: LabelledEvidence, rows: LabelledEvidence, scores: ScoredRows
) -> Calibration:
    """The calibration with some of the scored `rows` for `monitor` to compare with, as it has no calibration set.

    One half of them fits the out-of-distribution detector, and the other half is kept.
    """
    if len(np.unique(rows.groups)) < 2:
        return calibration
    first_half, second_half = cut(rows.groups, (0.5, 0.5), calibration.settings.seed, rows.labels)
    reference = rows[second_half]
    if detector := fit_detector(rows[first_half]):
        calibration = dataclasses.replace(calibration, detector=detector.scaled_on(reference.evidence))
    novelty = calibration.ood_scores(reference.evidence).get("novelty")
    held_out = dataclasses.replace(scores[second_half], novelty=novelty, groups=reference.groups)
    fitted_on, has_copy = _fingerprints(all_rows)
    has_copy = np.isin(reference.examples.rows, all_rows.examples.rows[has_copy])
    return dataclasses.replace(calibration, kept=KeptRows(held_out, None, fitted_on, has_copy))


def _fingerprints(rows: LabelledEvidence) -> tuple[np.ndarray, np.ndarray]:
    """The rows' sorted fingerprints, and whether each row shares one with another."""
    if rows.examples.has_texts:
        by_row = fingerprints.of_rows(rows.examples.texts, with_edits=len(rows) <= _MAX_ROWS_WITH_EDITS)
    elif tied_logits(rows.evidence.logits, rows.labels) is not None:
        by_row = list(map(fingerprints.of_logits, rows.evidence.logits))
    else:
        by_row = [fingerprints.NONE] * len(rows)
    return fingerprints.merged(by_row), fingerprints.are_shared(by_row)
