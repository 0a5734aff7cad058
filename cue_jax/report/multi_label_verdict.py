"""The verdict on a classifier with independent labels: a few findings, in plain words."""

from collections.abc import Sequence

from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.measurement import MultiLabelSplit
from cue_jax.calibration.rules.multi_label import (
    FalseDiscoveryControl,
    FalseDiscoveryMetrics,
    FalseNegativeControl,
    FalseNegativeMetrics,
)
from cue_jax.errors import listing
from cue_jax.metrics.intervals import Interval
from cue_jax.metrics.single_label import BASELINE
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding
from cue_jax.report.glossary import MULTI_LABEL
from cue_jax.report.verdict import Verdict, ood_finding
from cue_jax.spelling import command, flag


def multi_label_verdict(test: MultiLabelSplit, calibration: Calibration, not_held_out: Sequence[str]) -> Verdict:
    """The findings on a split. `not_held_out` has the keys of the rules that its rows set."""
    yes_rule = calibration.rule(FalseDiscoveryControl)
    no_rule = calibration.rule(FalseNegativeControl)
    on_limit = None
    if yes_rule is not None:
        on_limit = _false_discoveries(test, yes_rule, held_out=yes_rule.key not in not_held_out)

    on_rules = []
    if no_rule is not None:
        on_rules.append(_false_negatives(test, no_rule, held_out=no_rule.key not in not_held_out))
    # A sample of answers lacks the rows that these two are about.
    if not test.answers_only:
        if yes_rule is not None or no_rule is not None:
            on_rules.append(_settled_rows(test))
        on_rules.append(ood_finding(test, calibration))

    on_scores = [None if calibration.zero_shot else _calibrator(test, calibration.method), _f1(test, calibration)]
    return Verdict(on_limit, on_rules, on_scores)


def _calibrator(test: MultiLabelSplit, method: str) -> Finding:
    """What the calibrator in use gains: a temperature over the raw model, and any other over a temperature."""
    raw, in_use = test.methods[RAW], test.methods[method]
    if method == RAW:
        return Finding(
            "not_calibrated",
            "Not calibrated yet",
            f"Log loss, which punishes confident errors, is {raw.nll:.4f}. The model expects "
            f"{raw.labels_a_row:.2f} labels a row, and there are {test.labels_a_row:.2f}. "
            f"{command('calibrate')} fits a correction.",
        )

    detail = f"Log loss, which punishes confident errors, is {raw.nll:.4f} uncalibrated"
    if method == BASELINE:
        rival, against = raw, "the raw model"
        least_gain, most_gain = raw.differences["nll"].interval
        low, high = -most_gain, -least_gain
    else:
        rival, against = test.methods[BASELINE], "one temperature"
        low, high = in_use.differences["nll"].interval
        detail += f", {rival.nll:.4f} with one temperature"
    name = MULTI_LABEL.name(method)
    detail += f" and {in_use.nll:.4f} with {name} (a change of {low:+.4f} to {high:+.4f} from {against}, 95% interval)."

    subject = name[0].upper() + name[1:]
    figures = {"method": method}
    if high < 0:
        headline = f"{subject} beats {against} by {percent(1 - in_use.nll / rival.nll, 0)}"
        return Finding("calibrator_better", headline, detail, figures)
    if low > 0:
        return Finding("calibrator_worse", f"{subject} does worse than {against}", detail, figures)
    return Finding("calibrator_no_clear_gain", f"{subject} does not clearly beat {against}", detail, figures)


def _f1(test: MultiLabelSplit, calibration: Calibration) -> Finding:
    raw, in_use, by_label = test.methods[RAW], test.methods[calibration.method], test.by_class
    detail = f"That takes every label above 50% as given, on {test.n:,} rows."
    if in_use.labels_kept != 1 and not calibration.zero_shot:
        detail += f" Uncalibrated, they are {raw.micro_f1:.3f} and {raw.macro_f1:.3f}."
    never_found = [name for name, measured in by_label.items() if measured.recall == 0]
    never_found.sort(key=lambda name: -by_label[name].rows)
    if never_found:
        names = listing(map(repr, never_found), 6)
        detail += f" {len(never_found):,} of {len(by_label):,} labels are never found: {names}."
    headline = f"Micro-F1 is {in_use.micro_f1:.3f}, and macro-F1 {in_use.macro_f1:.3f}"
    return Finding("f1", headline, detail, {"micro_f1": in_use.micro_f1, "never_found": never_found})


def _false_discoveries(test: MultiLabelSplit, rule: FalseDiscoveryControl, *, held_out: bool) -> Finding:
    limit = f"{rule.max_risk * 100:g}%"
    thresholds = [threshold for threshold in rule.thresholds if threshold is not None]
    if not thresholds:
        return Finding(
            "risk_out_of_reach",
            f"{limit} error among the yeses is out of reach",
            f"The {rule.rows:,} rows that choose the threshold support none, so a likely label stays unsure. "
            f"{command('calibrate')} on this run, with a higher {flag('--max-risk')} and no {flag('--data')}, sets "
            "another limit in seconds. No limit helps a model that puts too few labels above 50%: that takes more "
            "rows or more training.",
            {"max_risk": rule.max_risk, "rows": rule.rows},
        )

    if rule.per_class:
        when = f"above its own threshold, which {len(thresholds):,} of {len(rule.thresholds):,} labels have"
        scope = " for each label, all at once"
    else:
        when = f"from {percent(thresholds[0])} up, for at most {rule.most:,} a row"
        scope = ""
    promise = (
        f"A label gets a yes {when}. With {rule.assurance * 100:g}% assurance, at most {limit} of the yeses are "
        f"wrong{scope}, as long as the data does not shift."
    )
    measured = test.rules[rule.key]
    assert isinstance(measured, FalseDiscoveryMetrics)
    if measured.error is None:
        return Finding("no_yeses", "Says yes to nothing in these rows", promise)
    return Finding(
        "false_discoveries",
        f"Says yes to {percent(measured.found, 0)} of true labels, at {percent(measured.error)} error",
        f"{promise} {_observed(measured.error_interval, held_out=held_out)}",
        {"recall": measured.found, "error": measured.error, "held_out": held_out},
    )


def _false_negatives(test: MultiLabelSplit, rule: FalseNegativeControl, *, held_out: bool) -> Finding | None:
    measured = test.rules[rule.key]
    assert isinstance(measured, FalseNegativeMetrics)
    if measured.missed is None:
        return None
    limit = 1 - rule.coverage
    threshold = "its own threshold" if rule.per_class else percent(rule.thresholds[0])
    scope = ", for each label" if rule.per_class else ""
    observed = _observed(measured.missed_interval, held_out=held_out)
    if held_out and measured.missed_interval[0] > limit:
        observed += " That is above the limit: these rows may differ from those that set it."
    return Finding(
        "false_negatives",
        f"Says no to {percent(measured.missed)} of true labels",
        f"A label gets a no below {threshold}. On average, at most {limit * 100:.4g}% of true labels are missed that "
        f"way{scope}. {observed}",
        {"missed": measured.missed, "held_out": held_out},
    )


def _observed(interval: Interval, *, held_out: bool) -> str:
    if not held_out:
        return "These rows chose the threshold, so the figure above is not held out: rely on the limit."
    low, high = interval
    return f"Here it was {percent(low)} to {percent(high)} (95% interval)."


def _settled_rows(test: MultiLabelSplit) -> Finding:
    return Finding(
        "settled_rows",
        f"Settles every label in {percent(test.answered, 0)} of rows",
        f"Any other row abstains, and lists the labels to check. On average {test.unsure_a_row:.1f} of a row's "
        f"{len(test.by_class):,} labels are unsure. A higher {flag('--max-risk')} or a lower {flag('--coverage')} "
        "leaves fewer.",
        {"answered": test.answered},
    )
