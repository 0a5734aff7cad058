"""`cue-jax calibrate` where it only sets new rules: from the rows that a run kept, or for a head that `fit` made."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from cue_jax import files
from cue_jax.api.model import Model
from cue_jax.api.results import Results
from cue_jax.calibration import pipeline
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.measurement import Outputs, decided_again
from cue_jax.calibration.rules.base import Request
from cue_jax.calibration.rules.multi_label import USUAL_COVERAGE
from cue_jax.calibration.settings import AUTO, Guarantees, Settings
from cue_jax.calibration.splitting import Split
from cue_jax.data.examples import Examples
from cue_jax.data.slices import By, require_slices
from cue_jax.devices import hosts
from cue_jax.errors import InputError, require
from cue_jax.models.links import SIGMOID
from cue_jax.notices import warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import Source, fresh_rows, usable_for_calibration
from cue_jax.report import label_review
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_calibration import calibration_json, finished_calibration, keep_calibration, kept_rows_checksum
from cue_jax.runs.stored_model import copy_model
from cue_jax.runs.stored_results import read_outputs
from cue_jax.spelling import command, flag
from cue_jax.workflows.evaluate import earlier_results
from cue_jax.workflows.reporting import kept_in, report, report_on_calibration_set

logger = logging.getLogger(__name__)


def new_rules(model: Model, out: files.PathLike | None, settings: Settings, by: By) -> Results:
    predictor = model._predictor
    old, network = predictor.calibration, predictor.optional_network
    splits = _reported_rows(model, predictor)
    require_slices(splits["test"].examples, by)
    require(
        getattr(settings.calibrator, "name", settings.calibrator) in (AUTO, old.method),
        f"{predictor.name} uses the calibrator {old.method!r}, and another needs the rows again. {_give_rows()}",
    )
    require(
        network is None or network.dtype == old.calibrated_in,
        f"{predictor.name} was calibrated in {old.calibrated_in}, and another dtype needs the rows again. "
        f"Give {flag('--data')} too.",
    )
    require(
        not (settings.guarantees.exact and old.cross_fitted),
        f"All rows of {predictor.name} fitted its calibrator, so {flag('--exact')} needs them again. {_give_rows()}",
    )
    require(
        out is None or predictor.run is None or not files.are_same(out, predictor.run),
        f"A run never changes its answers, so new rules need another {flag('--out')} than {out}.",
    )
    calibration = pipeline.set_rules(old, settings.guarantees)
    _warn_of_dropped_options(predictor.name, old, settings.guarantees)

    assert old.kept is not None
    rows = identity.of_kept_rows(kept_rows_checksum(old.kept))
    run_identity = identity.of_settings(dataclasses.replace(settings, calibrator=AUTO), rows)
    if out is not None and run_folder.holds_earlier_result(out, "calibrate", run_identity):
        return earlier_results(out, predictor.optional_network, settings.seed, by)

    with run_folder.claim_if_given(out, "calibrate", run_identity) as folder:
        if folder is not None and predictor.optional_network is not None:
            hosts.on_primary(lambda: copy_model(predictor.network, old.classes, folder))
        calibration = finished_calibration(folder, old.classes) or keep_calibration(folder, calibration)
        splits = {name: decided_again(calibration, outputs) for name, outputs in splits.items()}
        # `calibrate` reports on its calibration set, and `train` on a test split.
        not_held_out = [rule.key for rule in calibration.rules] if "report" in old.row_counts else []
        source_model = predictor.origin.model
        predictor = dataclasses.replace(predictor, calibration=calibration, run=folder)
        return report(
            "calibrate",
            predictor,
            splits,
            folder,
            seed=settings.seed,
            not_held_out=not_held_out,
            model_name=source_model,
            explains=False,
            by=by,
        )


def rules_from_fresh_rows(
    predictor: Predictor,
    examples: Examples,
    source: Source,
    out: files.PathLike | None,
    settings: Settings,
    *,
    inputs: Sequence[object],
    by: By,
) -> Results:
    """New rules for a zero-shot model. Its calibrator is all that it has learnt, so that has to stay."""
    old = predictor.calibration
    require(
        settings.calibrator in (AUTO, old.method),
        f"The calibrator of {predictor.name} is all that it has learnt, so no other can take its place. "
        f"Leave {flag('--calibrator')} out.",
    )
    examples = fresh_rows(examples, source, predictor)
    examples = usable_for_calibration(examples, source)
    Request.of(settings.guarantees, source.signature(examples))
    logger.info(f"These rows only set new rules. To learn from them too, run {command('fit')} on all labelled rows.")

    run_identity: identity.Identity = {}
    if out is not None:
        run_identity = identity.of_settings(settings, examples.fingerprint()) | identity.of_groups(examples)
        run_identity |= source.identity(run_folder.conventions_of(out))
        run_identity["calibration"] = identity.of_calibration(calibration_json(old))

    with run_folder.claim_if_given(out, "calibrate", run_identity, inputs=inputs, commits=source.commits) as folder:
        rows = source.evidence(examples)
        rows.warn_of_truncation()
        if folder is not None:
            source.keep_in(folder, examples.classes)
        fitted, outputs = pipeline.with_new_calibration_set(old, rows, settings)
        assert outputs is not None
        calibration, outputs = kept_in(folder, fitted, outputs)
        if folder is not None and label_review.is_wanted(folder):
            label_review.write_review(folder, examples, outputs.decisions["probabilities"])
        split = Split(fit=np.arange(0), calibration=np.arange(len(rows)))
        return report_on_calibration_set("calibrate", source, rows, split, (calibration, outputs), folder, by=by)


def _reported_rows(model: Model, predictor: Predictor) -> Mapping[str, Outputs]:
    name, calibration = predictor.name, predictor.calibration
    in_memory = model._reported
    require(
        in_memory or predictor.run,
        f"{name} is not a run, or is a pickle of one, so it has no rows to set new rules from. "
        f"Pass a run's folder. Or: {_give_rows()}",
    )
    if calibration.kept is None:
        raise InputError(f"{name} is an older run, which kept no rows to set new rules from. {_give_rows()}")
    if calibration.kept.fit_set is None:
        raise InputError(f"{name} was trained with no rules, so it set no rows aside for them. {_give_rows()}")
    if in_memory:
        return in_memory
    assert predictor.run is not None
    return read_outputs(predictor.run, [RAW, *calibration.calibrators], calibration.link)


def _give_rows() -> str:
    return f"Give {flag('--model')} with {flag('--data')}, or {flag('--logits')}."


def _warn_of_dropped_options(name: str, old: Calibration, wanted: Guarantees) -> None:
    """Warn of each option that the old rules had and that is at its default now, as it was probably left out."""
    earlier = old.settings.guarantees
    options = dataclasses.asdict(earlier)
    del options["exact"]
    # These two may have had the value that their default stands for.
    if not old.has_features or earlier.ood_rate == Guarantees(max_risk=earlier.max_risk).ood_rate:
        del options["unfamiliar"]
    if old.link == SIGMOID and earlier.max_risk is not None and earlier.coverage == USUAL_COVERAGE:
        del options["coverage"]

    dropped = {}
    for key, value in options.items():
        default = getattr(Guarantees, key)
        if value != default and getattr(wanted, key) == default:
            shown = ... if key in ("per_class", "class_risk") else value
            dropped[key] = flag(f"--{key.replace('_', '-')}", shown)
    if dropped:
        warn(
            f"{name} had {', '.join(dropped.values())}, which the new rules lack: they follow only the options given "
            "now.",
            kind="options_dropped",
            options=list(dropped),
        )
