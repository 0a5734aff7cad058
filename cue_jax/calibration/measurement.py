"""Measures a calibration on labelled rows: every calibrator's metrics, each class's, and how the rules did."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pydantic

from cue_jax.calibration.audit import Audit, Terms, audit, risk_limit
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.calibrators.temperature import fixed_temperature
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.rules import accepted_by, apply_rules
from cue_jax.calibration.rules.base import Decisions, Request
from cue_jax.calibration.slice_metrics import Decided, SlicedColumn, measure_slices
from cue_jax.data.examples import Examples
from cue_jax.data.slices import By, slices_of
from cue_jax.metrics import multi_label, single_label
from cue_jax.metrics.effective_size import independent_rows
from cue_jax.metrics.intervals import Interval, share_interval
from cue_jax.models.links import SIGMOID, SOFTMAX, are_right, probabilities_of
from cue_jax.records import Json, Record

_USUAL_LIMITS = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Labelled rows, with what the classifier and its calibration made of them."""

    examples: Examples
    # By calibrator, the raw ones first.
    logits: Mapping[str, np.ndarray]
    decisions: Decisions
    truncated: np.ndarray


class SplitMetrics(Record):
    """What is measured of one split. `metrics.json` holds it under "splits"."""

    source: str
    n: int
    # What they are worth if the rows of each group are right or wrong together.
    independent_rows: int
    # Whether the rows are a sample of answered ones, and so lack the hard rows.
    answers_only: bool
    skipped: int
    skipped_by_reason: dict[str, int]
    truncated: int
    # Each rule's measurement, by the rule's key.
    rules: dict[str, Record] = pydantic.Field(exclude=True)
    # None without a limit on risk, and in the report on the rows that have just set it.
    audit: Audit | None = pydantic.Field(default=None, exclude=True)
    slices: list[pydantic.InstanceOf[SlicedColumn]] = pydantic.Field(default=[], exclude=True)

    @property
    def is_broken(self) -> bool:
        """Whether its audit, or that of a slice, shows the error to be above a limit."""
        in_slices = any(each.is_broken for column in self.slices for each in column.slices.values())
        return in_slices or (self.audit is not None and self.audit.audit == "broken")

    def to_json(self) -> Json:
        content = super().to_json() | {key: measured.to_json() for key, measured in self.rules.items()}
        if self.audit is not None:
            content |= self.audit.to_json()
        if self.slices:
            content["slices"] = {
                column.column: {name: each.to_json() for name, each in column.slices.items()} for column in self.slices
            }
        return content


class SingleLabelSplit(SplitMetrics):
    methods: dict[str, single_label.Metrics]
    # Of the raw model's accuracy.
    accuracy_bounds: Interval
    by_class: dict[str, single_label.ClassMetrics]


class MultiLabelSplit(SplitMetrics):
    methods: dict[str, multi_label.Metrics]
    labels_a_row: float
    unsure_a_row: float
    answered: float
    by_class: dict[str, multi_label.LabelMetrics]


SomeSplit = TypeVar("SomeSplit", bound=SplitMetrics)


def score(calibration: Calibration, rows: LabelledEvidence, *, out_of_domain: bool = False) -> Outputs:
    """Apply every calibrator to the rows, and the rules to the one in use."""
    logits = calibration.all_logits(rows.evidence)
    if out_of_domain and calibration.ood_temperature is not None:
        logits["ood_temperature"] = fixed_temperature(calibration.ood_temperature).logits(rows.evidence)
    decisions = calibration.decide_from(logits[calibration.method], calibration.ood_scores(rows.evidence))
    return Outputs(rows.examples, logits, decisions, rows.truncated)


def decided_again(calibration: Calibration, outputs: Outputs) -> Outputs:
    """The outputs with this calibration's decisions, from the logits and scores that they have."""
    ood_scores = {"novelty": outputs.decisions["novelty"]} if "novelty" in outputs.decisions else {}
    decisions = calibration.decide_from(outputs.logits[calibration.method], ood_scores)
    return dataclasses.replace(outputs, decisions=decisions)


def measure(calibration: Calibration, outputs: Outputs, seed: int) -> SingleLabelSplit | MultiLabelSplit:
    """Every metric, with its interval. The seed fixes the bootstrap."""
    examples = outputs.examples
    skipped = {reason: len(lines) for reason, lines in examples.skipped.items()}
    shared = SplitMetrics(
        source=examples.source,
        n=len(examples),
        independent_rows=independent_rows(examples.groups),
        answers_only=examples.are_answers,
        skipped=sum(skipped.values()),
        skipped_by_reason=skipped,
        truncated=int(outputs.truncated.sum()),
        rules={
            rule.key: rule.measure(outputs.decisions, examples.labels, examples.groups) for rule in calibration.rules
        },
    )
    if calibration.link == SIGMOID:
        return _measure_multi_label(shared, outputs, seed, calibration.settings.bins)
    return _measure_single_label(shared, outputs, seed, calibration.settings.bins)


def audited(
    measured: SomeSplit, calibration: Calibration, outputs: Outputs, by: By, *, whole: bool, set_the_rule: bool
) -> SomeSplit:
    """The measurement with the figures of each slice and, if asked, the audit of the `whole` split."""
    examples = outputs.examples
    decided = Decided(calibration, outputs.decisions, examples.labels, examples.groups)
    terms = Terms.of(examples)._replace(set_the_rule=set_the_rule)
    slices = measure_slices(decided, slices_of(examples, by), terms)
    return measured.model_copy(update={"audit": audit(*decided, terms) if whole else None, "slices": slices})


def other_limits(calibration: Calibration) -> list[Record]:
    """What the calibration set gives at a few usual limits on risk, with everything else as it is."""
    in_use, kept = risk_limit(calibration), calibration.kept
    if in_use is None or kept is None or kept.fit_set is None:
        return []
    screens = [rule for rule in calibration.rules if rule.screens()]
    accepted = accepted_by(screens, kept.held_out)
    table = []
    for limit in sorted({*_USUAL_LIMITS, in_use.max_risk}):
        rule = in_use.at_limit(Request(max_risk=limit, follows_scores=calibration.cross_fitted), kept.fit_set, accepted)
        decisions = apply_rules([*screens, rule], kept.held_out.decisions)
        table.append(rule.limit_row(decisions, kept.held_out.labels))
    return table


def _measure_single_label(shared: SplitMetrics, outputs: Outputs, seed: int, bins: int) -> SingleLabelSplit:
    labels, groups, decisions = outputs.examples.labels, outputs.examples.groups, outputs.decisions
    raw_labels = SOFTMAX.predicted(probabilities_of(outputs.logits[RAW]))
    methods = single_label.measure_methods(outputs.logits, labels, groups, seed, bins=bins)
    for name, logits in outputs.logits.items():
        methods[name] = methods[name].model_copy(update={"labels_kept": float(are_right(logits, raw_labels).mean())})
    return SingleLabelSplit(
        **dict(shared),
        methods=methods,
        accuracy_bounds=share_interval(raw_labels == labels, groups),
        by_class=single_label.measure_classes(decisions, labels, groups, outputs.examples.classes),
    )


def _measure_multi_label(shared: SplitMetrics, outputs: Outputs, seed: int, bins: int) -> MultiLabelSplit:
    labels, groups, decisions = outputs.examples.labels, outputs.examples.groups, outputs.decisions
    raw_probabilities = probabilities_of(outputs.logits[RAW], SIGMOID)
    raw_labels = SIGMOID.predicted(raw_probabilities)
    methods = multi_label.measure_methods(outputs.logits, labels, groups, seed, bins=bins)
    for name, logits in outputs.logits.items():
        methods[name] = methods[name].model_copy(update={"labels_kept": float(are_right(logits, raw_labels).mean())})
    unsure = decisions["possible"] & ~decisions["yes"]
    return MultiLabelSplit(
        **dict(shared),
        methods=methods,
        labels_a_row=float(labels.sum(-1).mean()),
        unsure_a_row=float(unsure.sum(-1).mean()),
        answered=float(1 - decisions["abstain"].mean()),
        by_class=multi_label.measure_labels(
            decisions, raw_probabilities, labels, groups, outputs.examples.classes, bins
        ),
    )
