"""What `fit` adds to a verdict: what it tried and kept, and what more labels would probably buy."""

from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.learning_curve import LearningCurve
from cue_jax.models.links import SIGMOID
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding
from cue_jax.runs.stored_results import FinetuningTrial, FitSummary
from cue_jax.spelling import flag

# A smaller gain in accuracy is within the curve's noise.
_LEAST_GAIN = 0.005


def fit_verdict(summary: FitSummary, calibration: Calibration) -> list[Finding]:
    measure = "the share of rows with every label right" if calibration.link == SIGMOID else "accuracy"
    findings = [_untried(summary, calibration) if summary.finetuning is None else _trial(summary.finetuning, measure)]
    if summary.learning_curve is not None:
        assert calibration.kept is not None
        rows = calibration.kept.held_out
        accuracy = float((rows.predicted == rows.labels).reshape(len(rows), -1).all(-1).mean())
        findings.append(_more_labels(summary.learning_curve, accuracy, measure))
    else:
        detail = "The rows are too few, or too closely related, to estimate how much."
        findings.append(Finding("more_labels_unknown", "More labels would probably help", detail))
    return findings


def _untried(summary: FitSummary, calibration: Calibration) -> Finding:
    reason = "There are too few rows to fine-tune the encoder and also judge the result."
    if summary.untried == "turned_off":
        reason = f"{flag('--finetune', 'auto')} also tries fine-tuning it, which helps where it does not know the task."
    if calibration.texts_per_row == 2:
        reason += " Pairs of texts usually need fine-tuning."
    return Finding("finetuning_untried", "Fitted a head on the frozen encoder", reason, {"reason": summary.untried})


def _trial(trial: FinetuningTrial, measure: str) -> Finding:
    detail = (
        f"Fine-tuning the encoder on {trial.training_rows:,} rows was compared with a head on the frozen one. On "
        f"{trial.held_out_rows:,} other rows it takes {measure} from {percent(trial.frozen_accuracy)} to "
        f"{percent(trial.accuracy)}, and log loss from {trial.frozen_nll:.3f} to {trial.nll:.3f}."
    )
    figures = trial.to_json()
    if not trial.kept:
        detail += " That is too little to give up rows for, as rows that fine-tune a model cannot set its rules."
        return Finding(
            "finetuning_dropped", "Kept the frozen encoder, as fine-tuning was not clearly better", detail, figures
        )
    detail += (
        f" Only rows that did not fine-tune it set its rules. {flag('--finetune', False)} keeps them all for that, "
        "which on a small file may answer more."
    )
    reason = "as asked" if trial.forced else "which was clearly better"
    return Finding("finetuning_kept", f"Kept the fine-tuned encoder, {reason}", detail, figures)


def _more_labels(curve: LearningCurve, accuracy: float, measure: str) -> Finding:
    expected = 1 - (1 - accuracy) * curve.error_factor
    points = " and ".join(f"{percent(point.accuracy)} from {point.rows:,} rows" for point in curve.points)
    detail = f"With the frozen encoder, {measure} is {points}."
    figures = {"accuracy": accuracy, "expected_accuracy": expected}
    if expected - accuracy < _LEAST_GAIN:
        headline = "Twice the labels would probably make it no more accurate"
    else:
        headline = f"Twice the labels would probably add about {100 * (expected - accuracy):.1f} points"
        detail += f" At that rate, twice the labels would take it from {percent(accuracy)} to {percent(expected)}."
    detail += " More labels also let the rules answer closer to their limit."
    return Finding("more_labels", headline, detail, figures)
