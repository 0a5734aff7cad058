"""The report on a run: its verdict, its table in a notebook, and `report.html`, which needs no network or script."""

from collections.abc import Mapping

from cue_jax.calibration.measurement import MultiLabelSplit
from cue_jax.calibration.rules import RULES
from cue_jax.calibration.rules.selective import ClassSelectiveRule
from cue_jax.explanation.explanations import TEMPLATE_FUNCTIONS
from cue_jax.metrics.single_label import ClassMetrics
from cue_jax.models.links import SIGMOID
from cue_jax.rendering import render
from cue_jax.report.fit_verdict import fit_verdict
from cue_jax.report.glossary import glossary_of
from cue_jax.report.highlights import Highlights
from cue_jax.report.multi_label_verdict import multi_label_verdict
from cue_jax.report.verdict import Finding, single_label_verdict, worst_first
from cue_jax.runs.stored_results import RunMetrics

# More classes than this are folded away, and their confusion matrix becomes a list.
_SHOWN_CLASSES = 12


def verdict_of(metrics: RunMetrics) -> list[Finding]:
    """The findings on the run's test split."""
    test = metrics.splits["test"]
    if isinstance(test, MultiLabelSplit):
        findings = multi_label_verdict(test, metrics.calibration, metrics.not_held_out)
    else:
        findings = single_label_verdict(
            test, metrics.calibration, metrics.not_held_out, made_by_fit=metrics.fit is not None
        )
    return findings if metrics.fit is None else findings + fit_verdict(metrics.fit, metrics.calibration)


def report_page(metrics: RunMetrics, highlights: Highlights) -> str:
    from cue_jax.report import plots  # Commands that draw nothing do not wait for matplotlib.

    calibration = metrics.calibration
    return _page(
        "report.html",
        metrics,
        split_template="report_labels.html" if calibration.link == SIGMOID else "report_split.html",
        rules={kind.key: None for kind in RULES} | {rule.key: rule for rule in calibration.rules},
        class_rule=calibration.rule(ClassSelectiveRule),
        highlights=highlights,
        plots=plots,
        shown_classes=_SHOWN_CLASSES,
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
