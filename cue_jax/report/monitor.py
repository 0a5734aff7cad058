"""The result of `monitor`: whether new rows have drifted, as JSON, in plain words and as a page."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.calibration.audit import labels_to_catch
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.ood import OODRejection
from cue_jax.data.slices import in_time_order
from cue_jax.errors import listing
from cue_jax.models.links import NONE_APPLIES, SIGMOID
from cue_jax.monitoring.class_mix import MixSignal
from cue_jax.monitoring.drift import CONFIDENCE_EDGES, Histograms, Signal
from cue_jax.monitoring.slices import DriftByColumn, SliceDrift
from cue_jax.monitoring.tally import NewWord, NumberedRow
from cue_jax.prediction.outcomes import ANSWERED, expected_outcomes, outcome_line
from cue_jax.records import Json, Record
from cue_jax.rendering import percent, render
from cue_jax.report.audit_verdict import size_of_audit
from cue_jax.report.findings import SHOWN_LINES, Finding, Grid, Line, Trend
from cue_jax.report.slices import title_of
from cue_jax.runs import run_folder
from cue_jax.spelling import command, flag

# Each signal's heading and meaning.
_SIGNAL_NAMES = {
    "novelty": ("Novelty", "how strange the texts are to the model"),
    "strangest": ("Very strange rows", "the rise in the share that is stranger than 99% of ordinary rows"),
    "confidence": ("Confidence", "how sure the model is"),
    "classes": ("Mix of classes", "the share of predictions that moved to other classes"),
    "error_under_mix": ("Error under this mix", "how far the estimated mix of classes may raise the error"),
}
_RULES_ON_MISSES = ("label_sets", "no")
_FEW_ROWS = 100
# Where the bars of the confidence's plot start.
_CONFIDENCE_BARS = np.array([0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999])


class Sample(Record):
    """The file of sampled rows that is written for someone to label."""

    file: str
    rows: int
    # Known once it is written.
    sha256: str | None = None


class ClassShare(NamedTuple):
    """The share of the reference rows and of the new ones that are predicted as a class."""

    name: str
    expected: float
    share: float


@dataclasses.dataclass(kw_only=True)
class DriftReport:
    model: str
    source: str
    calibration: Calibration
    reference: Histograms
    new: Histograms
    signals: Mapping[str, Signal]
    slices: Sequence[DriftByColumn]
    # How many of the new rows were answered, or abstained for each reason.
    outcomes: Mapping[str, int]
    # How many rows were left out, as they or their near-copies fitted the run.
    fitted_rows: int
    warnings: Sequence[str]
    sample: Sample | None = None

    @property
    def shifted(self) -> bool:
        """Whether the rows have, as a whole or in any slice."""
        in_slices = any(each.shifted for column in self.slices for each in column.slices.values())
        return in_slices or any(signal.shifted for signal in self.signals.values())

    @functools.cached_property
    def expected_outcomes(self) -> Mapping[str, int]:
        return expected_outcomes(self.calibration)

    def to_json(self) -> Json:
        """What `monitor.json` holds. It has no row's text."""
        content: Json = {
            "command": "monitor",
            "model": self.model,
            "source": self.source,
            "shifted": self.shifted,
            "rows": self.new.rows,
            "fitted_rows": self.fitted_rows,
            "reference_rows": self.reference.rows,
            "signals": {name: signal.to_json() for name, signal in self.signals.items()},
            "outcomes": dict(self.outcomes),
            "expected_outcomes": dict(self.expected_outcomes),
            "classes": {name: {"expected": expected, "share": share} for name, expected, share in self._class_shares()},
            "sample": None if self.sample is None else self.sample.to_json(),
            "labels_for_audit": labels_to_catch(self.calibration),
            "verdict": [finding.to_json() for finding in self.verdict()],
            "warnings": list(self.warnings),
        }
        if self.slices:
            content["slices"] = {
                column.column: {name: each.to_json() for name, each in column.slices.items()} for column in self.slices
            }
        return run_folder.with_format(content)

    def verdict(self) -> list[Finding]:
        # Rejection alone bounds no error.
        has_guarantee = any(not isinstance(rule, OODRejection) for rule in self.calibration.rules)
        promise = "guarantee" if has_guarantee else "calibration"
        drifts = [self._drift(promise), *(_drift_in_slices(column, promise) for column in self.slices)]
        counts = outcome_line(self.outcomes, self.expected_outcomes)
        return [
            *sorted(drifts, key=lambda finding: not finding.alarms),
            Finding("outcomes", "What the model did with them", counts, self.outcomes),
            Finding("labels_needed", "Only labels tell the error", self._advice(promise)),
        ]

    def grids(self) -> list[Grid]:
        return [_grid(column) for column in self.slices]

    def slice_cells(self) -> Iterator[list[object]]:
        """The header and the rows of `slices.csv`."""
        yield ["column", "value", "rows", "answered", "shifted", "signals"]
        for column in self.slices:
            for name, each in column.slices.items():
                yield [column.column, name, each.rows, round(each.answered, 6), each.shifted, " ".join(_shifts(each))]

    def page(self, strangest: Sequence[NumberedRow], words: Sequence[NewWord] | None) -> str:
        """`report.html`. `words` is None if there were no texts to compare."""
        pieces = render(
            "monitor.html",
            report=self,
            signal_names=_SIGNAL_NAMES,
            plots=self._plots(),
            classes=self._most_changed_classes(),
            sliced=zip(self.grids(), map(_plot, self.slices), strict=True),
            shown=SHOWN_LINES,
            strangest=strangest,
            words=words,
        )
        return "".join(pieces)

    def _drift(self, promise: str) -> Finding:
        compared = f"These {self.new.rows:,} rows were compared with {self.reference.rows:,} calibration rows."
        if shifted := [name for name, signal in self.signals.items() if signal.shifted]:
            detail = " ".join([compared, *map(self._change, shifted)])
            headline = f"The data has shifted: do not rely on the {promise}"
            return Finding("drift", headline, detail, {"signals": shifted}, alarms=True)
        if min(self.new.rows, self.reference.rows) < _FEW_ROWS:
            detail = f"{compared} No shift shows, but on so few only a very large one would."
            return Finding("too_few_rows", "Too few rows to tell", detail)
        if self.expected_outcomes.get(ANSWERED) == self.outcomes[ANSWERED] == 0:
            return Finding(
                "no_answers",
                "No shift found, but the model answers no row",
                f"{compared} It abstains on all of both. {command('calibrate')} with a higher {flag('--max-risk')} may "
                "let it answer.",
            )
        tested = [_SIGNAL_NAMES[name][0].lower() for name in self.signals]
        return Finding(
            "no_drift",
            "No shift found in the rows as a whole" if self.slices else "No shift found in what was tested",
            f"{compared} These were tested: {', '.join(tested)}. That does not show that the {promise} holds, as the "
            "right labels can change while the texts stay alike.",
            {"tested": list(self.signals)},
        )

    def _change(self, signal: str) -> str:
        if isinstance(measured := self.signals[signal], MixSignal):
            whose = "" if measured.of_class is None else f" for {measured.of_class!r}"
            what = "the share of true labels that are ruled out" if measured.rule in _RULES_ON_MISSES else "the error"
            passes = "past" if measured.estimated_error > measured.limit else "and may take it past"
            return (
                f"The mix of classes has changed. By estimate, that takes {what}{whose} from "
                f"{percent(measured.error_before)} to {percent(measured.estimated_error)}, {passes} its limit of "
                f"{measured.limit * 100:g}%."
            )
        if signal == "classes":
            changes = [
                f"{name!r} from {percent(expected, 0)} to {percent(share, 0)}"
                for name, expected, share in self._most_changed_classes()[:3]
            ]
            return f"The mix of predicted classes has changed: {listing(changes)}."
        points = f"{self.signals[signal].size * 100:.0f} points"
        if signal == "strangest":
            return f"The share of very strange texts has risen by {points}."
        return f"The distribution of {signal} has moved by {points}."

    def _advice(self, promise: str) -> str:
        sentences = ["Unlabelled rows say nothing about accuracy."]
        if self.sample is None:
            sentences.append(f"With {flag('--out')}, {command('monitor')} writes a random sample of the rows to label.")
        else:
            sentences.append(
                f"Fill in the column `label` of {self.sample.file}, a random sample of {self.sample.rows:,} rows, from "
                f"the top down. Then run {command('evaluate')} on it."
            )
            if self.calibration.link == SIGMOID:
                sentences.append(f"Write {NONE_APPLIES} where no label applies.")
        sentences.append(size_of_audit(self.calibration))
        wanted = labels_to_catch(self.calibration) or 0
        if self.sample is not None and self.sample.rows < min(wanted, self.new.rows):
            sentences.append(f"To draw that many, pass {flag('--sample', wanted)}.")
        if self.shifted:
            sentences.append(f"To restore the {promise}, calibrate again on a random sample of all new rows.")
        return " ".join(filter(None, sentences))

    def _class_shares(self) -> list[ClassShare]:
        expected = (self.reference.classes / self.reference.rows).tolist()
        shares = (self.new.classes / self.new.rows).tolist()
        return [ClassShare(*fields) for fields in zip(self.calibration.leading_names, expected, shares, strict=True)]

    def _most_changed_classes(self) -> list[ClassShare]:
        return sorted(self._class_shares(), key=lambda shares: -abs(shares.share - shares.expected))

    def _plots(self) -> dict[str, str]:
        from cue_jax.report.plots import paired_histograms  # Without a page, nothing waits for matplotlib.

        sides = (self.reference, self.new)
        plots = {}
        if "novelty" in self.signals:
            reference, new = (side.novelty.reshape(10, -1).sum(-1) for side in sides)
            ticks = [f"{tenth / 10:g}" for tenth in range(10)]
            plots["Novelty"] = paired_histograms(ticks, reference, new, "Novelty, from")
        first_bins = np.abs(np.append(0, CONFIDENCE_EDGES) - _CONFIDENCE_BARS[:, None]).argmin(-1)
        reference, new = (np.add.reduceat(side.confidence, first_bins) for side in sides)
        ticks = [f"{start * 100:g}" for start in _CONFIDENCE_BARS]
        plots["Confidence"] = paired_histograms(ticks, reference, new, "Sure, from (%)")
        return plots


def _shifts(drift: SliceDrift) -> list[str]:
    return [name for name, signal in drift.signals.items() if signal.shifted]


def _in_words(signals: Sequence[str]) -> str:
    return ", ".join(_SIGNAL_NAMES[name][0].lower() for name in signals)


def _drift_in_slices(column: DriftByColumn, promise: str) -> Finding:
    title = title_of(column.column, column.period)
    shifted = {name: each for name, each in column.slices.items() if each.shifted}
    figures = {"column": column.column, "shifted": list(shifted)}
    if not shifted:
        detail = f"Each of the {len(column.slices):,} was tested. In a small one, only a large shift would show."
        return Finding("no_drift_in_slices", f"{title}: no shift found in any slice", detail, figures)

    if len(shifted) == len(column.slices) > 1:
        detail = f"All {len(shifted):,} differ from the calibration rows, so this column does not show the cause."
        return Finding("drift_in_slices", f"{title}: every slice has shifted", detail, figures, alarms=True)

    changes = [f"{name!r} in {_in_words(_shifts(each))}" for name, each in shifted.items()]
    detail = f"These differ from the calibration rows: {'; '.join(changes[:4])}. Do not rely on the {promise} for them."
    if column.period is None and not all(each.like_for_like for each in shifted.values()):
        detail += (
            " Without calibration rows of its own value, a slice is compared with all, and may always have differed."
        )
    headline = f"{title}: {listing(map(repr, shifted), 3)} {'has' if len(shifted) == 1 else 'have'} shifted"
    return Finding("drift_in_slices", headline, detail, figures, alarms=True)


def _grid(column: DriftByColumn) -> Grid:
    lines = []
    for name, each in column.slices.items():
        compared = f"{'its own' if each.like_for_like else 'all'} {each.reference_rows:,}"
        cells = [name, f"{each.rows:,}", percent(each.answered, 0), compared, _in_words(_shifts(each)) or "–"]
        lines.append(Line(cells, each.shifted))
    header = ["Slice", "Rows", "Answered", "Calibration rows", "Shifted in"]
    return Grid(title_of(column.column, column.period), header, lines)


def _plot(column: DriftByColumn) -> str | None:
    dated = in_time_order(column.slices, column.period)
    if not dated:
        return None
    from cue_jax.report.plots import over_time

    trend = Trend([each.answered for each in dated.values()], [each.shifted for each in dated.values()])
    return over_time(list(dated), {"": trend}, limit=None)
