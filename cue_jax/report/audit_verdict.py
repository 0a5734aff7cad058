"""What to do about a run with a limit: the audit's verdict in words, or else how to get one."""

from cue_jax.calibration.audit import LEVEL, labels_to_catch, risk_limit
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.measurement import SplitMetrics
from cue_jax.data.labels import PASSED_OVER
from cue_jax.errors import listing
from cue_jax.models.links import SIGMOID
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding
from cue_jax.spelling import command, flag

_REPEATABLE = f"You may look again after any number of labels: a verdict is wrong at most {LEVEL:.0%} of the time."


def audit_finding(test: SplitMetrics, calibration: Calibration, *, set_the_rule: bool) -> Finding:
    rule, audit = risk_limit(calibration), test.audit
    assert rule is not None
    assert audit is not None
    limit = f"{rule.max_risk * 100:g}%"
    answers = "yeses" if calibration.link == SIGMOID else "answers"
    figures = audit.to_json()

    if audit.audit == "broken":
        in_words = [f"{percent(error, 0)} for {name!r}" for name, error in audit.broken_classes.items()]
        cause = f"The error among the {answers} is above {limit}, beyond chance."
        if in_words:
            cause = f"The error among the {answers} is {listing(in_words, 6)}, above the limit beyond chance."
        detail = (
            f"{cause} Do not rely on this run for such rows. Run {command('calibrate')} or {command('fit')} again with "
            f"them, and then {command('compare')} the two runs on fresh rows."
        )
        return Finding("audit", "Audit: the limit is broken", detail, figures, alarms=True)
    if audit.audit == "holds":
        detail = f"If these rows are a random sample, the error among the {answers} is within {limit}. {_REPEATABLE}"
        return Finding("audit", "Audit: the limit holds", detail, figures)
    if set_the_rule:
        detail = f"These rows set the threshold, so they cannot test it. Pass fresh ones with {flag('--data')}."
        return Finding("audit", "Audit: inconclusive", detail, figures)

    if passed_over := test.skipped_by_reason.get(PASSED_OVER):
        detail = (
            f"First fill in the {passed_over:,} blank label(s) that stand above filled ones. The figures leave those "
            "rows out, but they may be the hard ones, so the audit counts them as errors before it says that the "
            "limit holds."
        )
    elif audit.labels_to_settle is None:
        detail = "The error is so near the limit, or some answers are so rare, that more labels would hardly settle it."
    else:
        detail = (
            f"At this error, about {audit.labels_to_settle:,} more labelled rows would settle it. {_REPEATABLE} That "
            "takes more evidence than the 95% interval does."
        )
    return Finding("audit", "Audit: inconclusive", detail, figures)


def next_step(calibration: Calibration) -> Finding:
    detail = (
        f"{command('predict')} answers new rows, or abstains and leaves them to a person. {command('monitor')} then "
        f"looks for a shift, and draws a sample to label. {size_of_audit(calibration)}"
    )
    return Finding("next_step", "Next: put it to work, and audit it", detail.strip())


def size_of_audit(calibration: Calibration) -> str:
    """A sentence on how many labels an audit needs, or nothing if the run has no limit that it could audit."""
    labels = labels_to_catch(calibration)
    if labels is None:
        return ""
    return f"A useful audit takes about {labels:,} labels, which catch an error of twice the limit four times in five."
