"""The report on a run: its verdict, its table in a notebook, and `report.html`, which needs no network or script."""

from collections.abc import Mapping

from cue_jax.calibration.audit import limit_of
from cue_jax.calibration.measurement import MultiLabelSplit
from cue_jax.calibration.rules import RULES
from cue_jax.calibration.rules.selective import ClassSelectiveRule
from cue_jax.explanation.explanations import TEMPLATE_FUNCTIONS
from cue_jax.metrics.single_label import ClassMetrics
from cue_jax.models.links import SIGMOID
from cue_jax.rendering import render
from cue_jax.report.audit_verdict import audit_finding, next_step
from cue_jax.report.findings import SHOWN_LINES, Finding
from cue_jax.report.fit_verdict import fit_verdict
from cue_jax.report.glossary import glossary_of
from cue_jax.report.highlights import Highlights
from cue_jax.report.multi_label_verdict import multi_label_verdict
from cue_jax.report.slices import slice_finding, slice_grid, slice_plot
from cue_jax.report.verdict import related_rows, single_label_verdict, worst_first
from cue_jax.runs.stored_results import RunMetrics

# The templates of a split's sections. The first is about the scores, and the others about the decisions.
_SINGLE_LABEL_SECTIONS = ("report_scores.html", "report_abstaining.html", "report_classes.html")
_MULTI_LABEL_SECTIONS = ("report_label_scores.html", "report_labels.html")
_SLICES = "report_slices.html"


def verdict_of(metrics: RunMetrics) -> list[Finding]:
    """The findings on the run's test split. With a limit, the decision comes first, and otherwise the scores."""
    test, calibration = metrics.splits["test"], metrics.calibration
    if isinstance(test, MultiLabelSplit):
        verdict = multi_label_verdict(test, calibration, metrics.not_held_out)
    else:
        verdict = single_label_verdict(test, calibration, metrics.not_held_out, made_by_fit=metrics.fit is not None)
    on_slices = [slice_finding(column, limit_of(calibration)) for column in test.slices]
    on_fit = [] if metrics.fit is None else fit_verdict(metrics.fit, calibration)

    if verdict.on_limit is None:
        findings = [related_rows(test), *verdict.on_scores, *on_slices, *verdict.on_rules]
    else:
        # Where no threshold was found, that finding says what to do.
        advice = None if verdict.on_limit.kind == "risk_out_of_reach" else _what_to_do(metrics)
        findings = [verdict.on_limit, advice, *on_slices, related_rows(test), *verdict.on_rules, *verdict.on_scores]
    return [*filter(None, findings), *on_fit]


def leads_with_decision(metrics: RunMetrics) -> bool:
    return limit_of(metrics.calibration) is not None


def _what_to_do(metrics: RunMetrics) -> Finding:
    test = metrics.splits["test"]
    if test.audit is not None and (metrics.command == "evaluate" or test.audit.audit == "broken"):
        return audit_finding(test, metrics.calibration, set_the_rule=bool(metrics.not_held_out))
    return next_step(metrics.calibration)


def report_page(metrics: RunMetrics, highlights: Highlights) -> str:
    from cue_jax.report import plots  # Commands that draw nothing do not wait for matplotlib.

    calibration = metrics.calibration
    limit = limit_of(calibration)
    scores, *decisions = _MULTI_LABEL_SECTIONS if calibration.link == SIGMOID else _SINGLE_LABEL_SECTIONS
    return _page(
        "report.html",
        metrics,
        sections=[_SLICES, *decisions, scores] if leads_with_decision(metrics) else [scores, _SLICES, *decisions],
        sliced=lambda split: [(slice_grid(column), slice_plot(column, limit)) for column in split.slices],
        rules={kind.key: None for kind in RULES} | {rule.key: rule for rule in calibration.rules},
        class_rule=calibration.rule(ClassSelectiveRule),
        highlights=highlights,
        plots=plots,
        shown=SHOWN_LINES,
        worst_first=worst_first,
        confusions=_confusions,
        **TEMPLATE_FUNCTIONS,
    )


def notebook_page(metrics: RunMetrics) -> str:
    return _page("notebook_results.html", metrics)


def _page(template: str, metrics: RunMetrics, **values: object) -> str:
    calibration = metrics.calibration
    pieces = render(
        template,
        metrics=metrics,
        calibration=calibration,
        glossary=glossary_of(calibration.link, zero_shot=calibration.zero_shot),
        verdict=verdict_of(metrics),
        warnings=[*(warning.message for warning in calibration.warnings), *metrics.warnings],
        **values,
    )
    return "".join(pieces)


def _confusions(by_class: Mapping[str, ClassMetrics]) -> list[tuple[str, str, int]]:
    """The true class, the predicted one and the number of rows, the commonest first."""
    confusions = []
    for true, measured in by_class.items():
        confusions += [
            (true, predicted, rows) for predicted, rows in measured.predicted_as.items() if predicted != true
        ]
    return sorted(confusions, key=lambda confusion: -confusion[2])
