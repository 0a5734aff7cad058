"""The verdict on a classifier that picks one label: a few findings, in plain words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.measurement import SingleLabelSplit, SplitMetrics
from cue_jax.calibration.rules.ood import OODRejection, RejectionMetrics
from cue_jax.calibration.rules.prediction_sets import ClassPredictionSets, PredictionSets, SetMetrics
from cue_jax.calibration.rules.selective import Abstention, ClassSelectiveRule, SelectiveMetrics, SelectiveRule
from cue_jax.errors import listing
from cue_jax.metrics.effective_size import CLEARLY_FEWER
from cue_jax.metrics.single_label import BASELINE, ClassMetrics, Metrics
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding
from cue_jax.report.glossary import SINGLE_LABEL
from cue_jax.spelling import command, flag


class Verdict(NamedTuple):
    """The findings on a split, by what they are about. One that does not apply is None."""

    on_limit: Finding | None
    on_rules: Sequence[Finding | None]
    on_scores: Sequence[Finding | None]


def single_label_verdict(
    test: SingleLabelSplit, calibration: Calibration, not_held_out: Sequence[str], *, made_by_fit: bool = False
) -> Verdict:
    """The findings on a split. `not_held_out` has the keys of the rules that its rows set."""
    on_rules = []
    # A sample of answers lacks the rows that these two are about.
    if not test.answers_only:
        on_rules += [_neglected_classes(test, calibration), ood_finding(test, calibration)]
    on_rules.append(_prediction_sets(test, calibration, not_held_out))

    on_scores: list[Finding | None]
    if made_by_fit or calibration.zero_shot:
        on_scores = [_accuracy(test, calibration.method)]
    else:
        on_scores = [_overconfidence(test), _calibrator(test, calibration), _changed_labels(test, calibration.method)]
    return Verdict(_selective_risk(test, calibration, not_held_out), on_rules, on_scores)


def related_rows(test: SplitMetrics) -> Finding | None:
    """What the rows are worth, if that is clearly less than their number."""
    if test.independent_rows > CLEARLY_FEWER * test.n:
        return None
    return Finding(
        "related_rows",
        f"These {test.n:,} rows are worth about {test.independent_rows:,} independent ones",
        "Some are copies or near-copies of others, or belong to one group. Every test and interval allows for that. "
        "A group counts for more than one row only if its rows are not right or wrong together.",
        {"rows": test.n, "independent_rows": test.independent_rows},
    )


def ood_finding(test: SplitMetrics, calibration: Calibration) -> Finding | None:
    """How many rows were rejected as out-of-distribution, by either kind of classifier."""
    rule = calibration.rule(OODRejection)
    if rule is None or rule.max_novelty is None:
        return None
    measured = test.rules[rule.key]
    assert isinstance(measured, RejectionMetrics)
    if measured.share is None:
        return None
    return Finding(
        "ood_rejection",
        f"Refuses {percent(measured.share)} of rows as unfamiliar",
        f"It abstains on texts that are stranger than {100 - rule.share * 100:g}% of ordinary ones, however sure "
        f"it is. That stops gibberish, but not a mild shift in the data, which {command('monitor')} looks for.",
        {"share": measured.share},
    )


def worst_first(by_class: Mapping[str, ClassMetrics]) -> list[str]:
    """The classes, by the share of their rows that get a right answer. Those with no row come last."""

    def rank(name: str) -> tuple[bool, float, int]:
        measured = by_class[name]
        return measured.rows == 0, measured.served or 0, -measured.rows

    return sorted(by_class, key=rank)


def _accuracy(test: SingleLabelSplit, method: str) -> Finding:
    """For a classifier that `fit` made, whose uncalibrated scores its user never had."""
    in_use = test.methods[method]
    low, high = in_use.intervals["accuracy"]
    commonest = max(measured.rows for measured in test.by_class.values()) / test.n
    return Finding(
        "accuracy",
        f"Right on {percent(in_use.accuracy)} of {test.n:,} rows",
        f"Each was scored by a fit that had not seen it. The 95% interval is {percent(low)} to {percent(high)}, and "
        f"always giving the commonest label would be right on {percent(commonest)}. The mean gap between confidence "
        f"and accuracy is {percent(in_use.ece)}. {_noise_floor(in_use)}",
        {"accuracy": in_use.accuracy},
    )


def _overconfidence(test: SingleLabelSplit) -> Finding:
    raw = test.methods[RAW]
    gap = raw.confidence - raw.accuracy
    figures = {"gap": gap}
    detail = (
        f"Uncalibrated, the model is {percent(raw.confidence)} sure on average, "
        f"and right on {percent(raw.accuracy)} of {test.n:,} rows."
    )
    low, high = test.accuracy_bounds
    if low <= raw.confidence <= high:
        detail += " A gap of that size can be chance."
        return Finding("no_clear_overconfidence", "No clear overconfidence", detail, figures)
    kind = "overconfident" if gap > 0 else "underconfident"
    return Finding(kind, f"{kind.capitalize()} by {abs(gap) * 100:.1f} points", detail, figures)


def _calibrator(test: SingleLabelSplit, calibration: Calibration) -> Finding:
    """What the calibrator in use gains."""
    raw = test.methods[RAW]
    if calibration.method == RAW:
        return Finding(
            "not_calibrated",
            "Not calibrated yet",
            f"The mean gap between confidence and accuracy is {percent(raw.ece)}. {_noise_floor(raw)} "
            f"{command('calibrate')} fits a correction.",
        )
    if calibration.method == BASELINE:
        return _temperature_against_raw(raw, test.methods[BASELINE], calibration)
    return _against_temperature(test, calibration.method)


def _temperature_against_raw(raw: Metrics, scaled: Metrics, calibration: Calibration) -> Finding:
    # The differences are the raw model's less the temperature's, so they are the temperature's gains.
    least_gain, most_gain = raw.differences["nll"].interval
    least_ece_gain, _ = raw.differences["ece"].interval

    if calibration.temperature == 1:
        detail = "The fitting rows give no firm reason to rescale the logits, so the temperature is 1."
    else:
        detail = f"Dividing the logits by {calibration.temperature:g} takes {_change_in_ece(raw, scaled)}."
    detail += f" {_noise_floor(scaled)}"
    if rivals := [SINGLE_LABEL.name(method) for method in calibration.choice if method != BASELINE]:
        detail += f" It changes no label, and on the fitting rows it was not clearly beaten by {' or '.join(rivals)}."
    if calibration.temperature != 1:
        detail += (
            f" Log loss, which punishes confident errors, goes from {raw.nll:.3f} to {scaled.nll:.3f} "
            f"(a change of {-most_gain:+.3f} to {-least_gain:+.3f}, 95% interval)."
        )

    # Out of fold, the temperatures differ from the final one.
    if calibration.temperature == 1:
        least_gain = most_gain = 0
    if most_gain < 0:
        return Finding("temperature_harms", "Temperature scaling does harm", detail)
    if least_gain <= 0:
        return Finding("temperature_no_clear_gain", "Temperature scaling shows no clear gain", detail)
    # ECE also moves as rows change bins, so only a paired interval counts as a gain.
    if least_ece_gain <= 0:
        gain = 1 - scaled.nll / raw.nll
        headline = f"Temperature scaling cuts log loss by {percent(gain, 0)}"
        return Finding("temperature_cuts_log_loss", headline, detail, {"gain": gain})
    headline = f"Temperature scaling cuts the gap to {percent(scaled.ece)}"
    return Finding("temperature_cuts_ece", headline, detail, {"ece": scaled.ece})


def _against_temperature(test: SingleLabelSplit, method: str) -> Finding:
    raw, scaled, in_use = test.methods[RAW], test.methods[BASELINE], test.methods[method]
    low, high = in_use.differences["nll"].interval
    name = SINGLE_LABEL.name(method)
    detail = (
        f"Log loss, which punishes confident errors, is {raw.nll:.3f} uncalibrated, {scaled.nll:.3f} with temperature "
        f"scaling and {in_use.nll:.3f} with {name} (a change of {low:+.3f} to {high:+.3f}, 95% interval; lower is "
        f"better). It takes {_change_in_ece(raw, in_use)}."
    )
    # A user's name for a calibrator is left as it is.
    subject = name[0].upper() + name[1:] if method in SINGLE_LABEL.names else name
    figures = {"method": method}
    if high < 0:
        headline = f"{subject} beats temperature scaling by {percent(1 - in_use.nll / scaled.nll, 0)}"
        return Finding("calibrator_better", headline, detail, figures)
    if low > 0:
        return Finding("calibrator_worse", f"{subject} does worse than temperature scaling", detail, figures)
    return Finding("calibrator_no_clear_gain", f"{subject} does not clearly beat temperature scaling", detail, figures)


def _change_in_ece(raw: Metrics, calibrated: Metrics) -> str:
    return f"the mean gap between confidence and accuracy from {percent(raw.ece)} to {percent(calibrated.ece)}"


def _noise_floor(measured: Metrics) -> str:
    return f"A perfectly calibrated model would show about {percent(measured.ece_noise_floor)} on this many rows."


def _changed_labels(test: SingleLabelSplit, method: str) -> Finding | None:
    if method in (RAW, BASELINE):
        return None
    raw, in_use = test.methods[RAW], test.methods[method]
    assert in_use.labels_kept is not None
    changed = round((1 - in_use.labels_kept) * test.n)
    low, high = in_use.differences["accuracy"].interval
    return Finding(
        "labels_changed",
        f"It changes {changed:,} of {test.n:,} labels",
        f"Accuracy goes from {percent(raw.accuracy)} to {percent(in_use.accuracy)} ({100 * low:+.1f} to "
        f"{100 * high:+.1f} points, 95% interval). {flag('--calibrator', 'temperature')} changes none.",
        {"changed": changed, "rows": test.n, "raw_accuracy": raw.accuracy, "accuracy": in_use.accuracy},
    )


def _selective_risk(test: SingleLabelSplit, calibration: Calibration, not_held_out: Sequence[str]) -> Finding | None:
    rule = calibration.rule(SelectiveRule) or calibration.rule(ClassSelectiveRule)
    if rule is None:
        return None
    thresholds = rule.class_thresholds if isinstance(rule, ClassSelectiveRule) else [rule.threshold]
    if all(threshold is None for threshold in thresholds):
        return _risk_out_of_reach(rule)

    measured = test.rules[rule.key]
    assert isinstance(measured, SelectiveMetrics)
    detail = _promise(rule, calibration.classes)
    if measured.error is None:
        return Finding("no_answers", "Answers none of these rows", detail)

    held_out = rule.key not in not_held_out
    low, high = measured.error_interval
    if held_out:
        detail += f" Here the error was {percent(low)} to {percent(high)} (95% interval)."
    else:
        detail += " These rows chose the threshold, so the error above is not held out: rely on the limit."

    figures = {"coverage": measured.coverage, "error": measured.error, "held_out": held_out}
    if test.answers_only:
        return Finding("sampled_risk", f"{percent(measured.error)} of the sampled answers are wrong", detail, figures)
    headline = f"Answers {percent(measured.coverage, 0)} of rows at {percent(measured.error)} error"
    return Finding("selective_risk", headline, detail, figures)


def _risk_out_of_reach(rule: SelectiveRule | ClassSelectiveRule) -> Finding:
    if isinstance(rule, ClassSelectiveRule):
        advice = "One limit for all classes needs fewer rows, and the report's table shows what other limits give."
    elif rule.reachable_risk is None or rule.reachable_coverage is None:
        advice = "More labelled rows or a better model would help."
    else:
        advice = (
            f"Within reach: {rule.reachable_risk * 100:g}% error, answering about "
            f"{percent(rule.reachable_coverage, 0)} of rows. {command('calibrate')} on this run, with another "
            f"{flag('--max-risk')} and no {flag('--data')}, sets that in seconds."
        )
    return Finding(
        "risk_out_of_reach",
        f"{rule.max_risk * 100:g}% error is out of reach",
        f"The {rule.rows:,} independent rows that choose the threshold support none, so every row abstains. {advice}",
        {"max_risk": rule.max_risk, "rows": rule.rows},
    )


def _promise(rule: Abstention, classes: Sequence[str]) -> str:
    """The rule's guarantee, in words."""
    when = f"when it is at least {percent(rule.threshold)} sure" if rule.threshold else "at any confidence"
    scope = ""
    if isinstance(rule, ClassSelectiveRule):
        with_threshold = sum(threshold is not None for threshold in rule.class_thresholds)
        when = f"above its predicted class's threshold, which {with_threshold:,} of {len(classes):,} classes have"
        if rule.per_class:
            scope += " in each class, all at once"
        limits = zip(classes, rule.class_risk, strict=True)
        if stricter := [f"{limit * 100:g}% for {name!r}" for name, limit in limits if limit]:
            scope += f" ({listing(stricter, 5)})"
    return (
        f"Let it answer {when}. With {rule.assurance * 100:g}% assurance, at most {rule.max_risk * 100:g}% of those "
        f"answers are wrong{scope}, as long as the data does not shift."
    )


def _neglected_classes(test: SingleLabelSplit, calibration: Calibration) -> Finding | None:
    by_class = test.by_class
    order = worst_first(by_class)
    never_predicted = [name for name in order if by_class[name].rows and not by_class[name].predicted]
    never_answered = []
    # If nothing is answered, another finding says so.
    if any(measured.answered for measured in by_class.values()):
        never_answered = [name for name in order if by_class[name].answered == 0]
    count = len(never_predicted) + len(never_answered)
    if count == 0 or calibration.multiple_choice:
        return None

    sentences = []
    if never_predicted:
        weights = "" if calibration.zero_shot else f", or {flag('--class-weights')} in {command('train')},"
        sentences.append(
            f"No row is predicted as {listing(map(repr, never_predicted), 6)}. More training rows of those{weights} "
            "may help."
        )
    if never_answered:
        sentences.append(f"Every row predicted as {listing(map(repr, never_answered), 6)} abstains.")
        rule = calibration.rule(ClassSelectiveRule)
        if rule is not None and rule.per_class:
            sentences.append("More labelled rows or a higher limit may help.")
        else:
            sentences.append(f"{flag('--per-class')} gives each its own threshold.")
    verb = "are" if count > 1 else "is"
    return Finding(
        "classes_neglected",
        f"{count:,} of {len(by_class):,} classes {verb} never {'answered' if never_answered else 'predicted'}",
        " ".join(sentences),
        {"never_predicted": never_predicted, "never_answered": never_answered},
    )


def _prediction_sets(test: SingleLabelSplit, calibration: Calibration, not_held_out: Sequence[str]) -> Finding | None:
    rule = calibration.rule(PredictionSets) or calibration.rule(ClassPredictionSets)
    if rule is None:
        return None
    measured = test.rules[rule.key]
    assert isinstance(measured, SetMetrics)
    scope = " of each class" if isinstance(rule, ClassPredictionSets) else ""
    detail = (
        f"They were asked for {rule.coverage * 100:g}%{scope}, which holds on average as long as the data does not "
        f"shift. A set has {measured.mean_size:.2f} labels on average."
    )
    held_out = rule.key not in not_held_out
    if not held_out:
        detail += " These rows set the cut-off, so the rate above is not held out."
    headline = f"Label sets hold the truth on {percent(measured.coverage, 0)} of rows"
    return Finding("prediction_sets", headline, detail, {"coverage": measured.coverage, "held_out": held_out})
