"""`cue-jax calibrate`: from a trained classifier and labelled rows to probabilities that can be trusted."""

from collections.abc import Mapping
from typing import Any, Literal

from etils import epath

from cue_jax import files
from cue_jax.api.model import ModelLike, open_model
from cue_jax.api.results import Results
from cue_jax.calibration import pipeline, splitting
from cue_jax.calibration.calibrators.base import Calibrator
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.measurement import Outputs, score
from cue_jax.calibration.model_selection import named_plugin
from cue_jax.calibration.settings import Guarantees, Settings
from cue_jax.data.labels import as_option
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.data.slices import By, require_slices
from cue_jax.errors import require
from cue_jax.methods.plugin import Plugin
from cue_jax.metrics.label_order import warn_of_label_order
from cue_jax.notices import keeping_warnings
from cue_jax.prediction.sources import read_labelled, usable_for_calibration
from cue_jax.report import label_review
from cue_jax.runs import identity, run_folder
from cue_jax.runs.stored_calibration import finished_calibration
from cue_jax.spelling import flag
from cue_jax.training.plugins import trained_plugin
from cue_jax.workflows.evaluate import earlier_results
from cue_jax.workflows.new_rules import new_rules, rules_from_fresh_rows
from cue_jax.workflows.reporting import kept_in, report_on_calibration_set


@keeping_warnings()
def calibrate(
    model: ModelLike | None = None,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    labels: Any = None,
    multi_label: bool = False,
    calibrator: str | Calibrator = "auto",
    max_risk: float | None = 0.05,
    assurance: float = 0.9,
    coverage: float | None = None,
    per_class: bool = False,
    class_risk: str | Mapping[str, float] | None = None,
    unfamiliar: float | Literal["auto"] | None = "auto",
    exact: bool = False,
    by: By = None,
    seed: int = 0,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Results:
    """Calibrate a trained classifier on labelled rows, choose when it abstains, and report on the result.

    All the rows fit the calibrator. The rules and the reported figures come from scores that left each row out, with
    any rows that are related to it. Given a calibrated run and no rows, it sets new rules from the run's own.
    A run of `fit` with a frozen encoder keeps its head, and the rows only set new rules.

    Args:
        model: A fine-tuned classifier: a run folder, a Hugging Face folder, a hub name or a `Model`.
        data: Rows that the model was not trained on: a file's path, a table in memory, or a list of texts.
        out: A folder for the calibrated model and its report. Without it, nothing is written.
        logits: In place of `model` and `data`: any model's logits, as a file or an array of shape (rows, classes).
        labels: One label a row, for rows in memory that have no label column.
        multi_label: With `logits` alone: each stands for an independent label. A model's own config says this.
        calibrator: "auto", "temperature", "matrix", "probe", "curved", "cue", or a `Calibrator` of your own. "auto"
            takes the simplest that no other clearly beats. Only "temperature" is sure to change no label.
        max_risk: Abstain so that at most this share of the answers is wrong. With None, never abstain.
        assurance: The chance, over the draw of the labelled rows, that this limit holds.
        coverage: Also give label sets that hold the true label at this rate, such as 0.9. For a multi-label
            model it is the share of true labels that must not get a no, and is 0.9 unless `max_risk` is None.
        per_class: Hold the limit within each predicted class, and make label sets cover each true class.
        class_risk: Stricter limits for some predicted classes, such as {"fraud": 0.01}.
        unfamiliar: Refuse the strangest texts, at the cost of this share of ordinary rows. None refuses none, and
            "auto" is 0.01 unless `max_risk` is None.
        exact: Fit on one half of the rows and set the rules on the other, so that the guarantee is proved. Otherwise
            it rests on simulation, and more rows are answered.
        by: As in `evaluate`.
        seed: Fixes the split, the folds and the resamples.
        dtype: Of the encoder's matrix products: "float32" or "bfloat16". The result predicts in it too. By default it
            is float32, unless the model was calibrated in the other.
        reading: Settles what the rows leave open, such as which column holds the label, or names groups.

    Returns:
        The `Results`. Their `model` is ready to predict and to save.

    Example:
        >>> import cue_jax, pandas
        >>> results = cue_jax.calibrate("my-model", pandas.read_csv("labelled.csv"), calibrator="temperature")
        >>> results.model
        Model('my-model', labels=('negative', 'positive'), method='temperature')
    """
    guarantees = Guarantees(
        max_risk=max_risk,
        assurance=assurance,
        coverage=coverage,
        per_class=per_class,
        class_risk=as_option(class_risk),
        unfamiliar=unfamiliar,
        exact=exact,
    )
    settings = Settings(calibrator=calibrator, guarantees=guarantees, seed=seed)
    if model is not None and data is None and logits is None and labels is None:
        return new_rules(open_model(model, dtype), out, settings, by)
    require(
        model is None or logits is None or data is not None,
        f"`calibrate` takes {flag('--model')} with {flag('--data')}, or {flag('--logits')} alone.",
    )

    # Read the rows, and refuse what cannot work before the model runs or anything is written.
    given = None if model is None else open_model(model, dtype)._predictor
    examples, source = read_labelled(given, data, logits, labels, reading or ReadOptions(), multi_label=multi_label)
    require_slices(examples, by)
    if given is not None and given.calibration.zero_shot:
        return rules_from_fresh_rows(given, examples, source, out, settings, inputs=[data], by=by)
    examples = usable_for_calibration(examples, source)
    signature = source.signature(examples)
    plugin = named_plugin(calibrator)
    split = splitting.usual_split(examples, settings, trains_plugin=plugin is not None, zero_shot=signature.zero_shot)
    pipeline.check(examples, signature, settings, split, plugin)

    run_identity: identity.Identity = {}
    if out is not None:
        run_identity = identity.of_settings(settings, examples.fingerprint()) | identity.of_groups(examples)
        run_identity |= source.identity(run_folder.conventions_of(out))
        if run_folder.holds_earlier_result(out, "calibrate", run_identity):
            return earlier_results(out, source.network, seed, by)

    with run_folder.claim_if_given(
        out, "calibrate", run_identity, inputs=[data, logits], commits=source.commits
    ) as folder:
        rows = source.evidence(examples)
        rows.warn_of_truncation()
        if folder is not None:
            source.keep_in(folder, examples.classes)

        calibration, outputs = _calibrated(rows, settings, split, plugin, folder)

        if not signature.zero_shot:
            warn_of_label_order(examples, rows.evidence.logits)
        if folder is not None and label_review.is_wanted(folder):
            label_review.write_review(folder, examples, label_review.held_out(calibration, rows, split, outputs))
        return report_on_calibration_set("calibrate", source, rows, split, (calibration, outputs), folder, by=by)


def _calibrated(
    rows: LabelledEvidence, settings: Settings, split: splitting.Split, plugin: Plugin | None, folder: epath.Path | None
) -> tuple[Calibration, Outputs]:
    """The calibration, which is the folder's if it has one, and the outputs of the calibration set."""
    assert split.calibration is not None
    finished = finished_calibration(folder, rows.examples.classes)
    if finished is not None and not split.folds:
        return finished, score(finished, rows[split.calibration])

    # The folds' fits are not stored, so a finished calibration needs them again for its outputs.
    trained = None if plugin is None else trained_plugin(plugin, settings, rows[split.fit], folder=folder)
    fitted, outputs = pipeline.calibrate(rows, settings, split, trained)
    assert outputs is not None

    return kept_in(folder, fitted, outputs)
