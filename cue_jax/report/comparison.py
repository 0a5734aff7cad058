"""The result of `compare`: two runs side by side, as JSON, in words, as a page and as a table of rows."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cue_jax.calibration.head_to_head import Advice, HeadToHead, SlicedHeadToHead, better_side
from cue_jax.data.columns import text_titles
from cue_jax.data.writing import fitted_to
from cue_jax.metrics.intervals import Difference
from cue_jax.metrics.paired import PairedSplit
from cue_jax.models.links import Link
from cue_jax.records import Json
from cue_jax.rendering import render
from cue_jax.report import switching
from cue_jax.report.findings import SHOWN_LINES, Finding, Grid
from cue_jax.report.glossary import glossary_of
from cue_jax.runs import run_folder

HEADER = ("Metric", "First", "Second", "Second less first", "95% interval", "Better")
# Of the rows where the runs part, by which run is right.
GROUP_TITLES = {
    "second": "Only the second run is right",
    "first": "Only the first run is right",
    "neither": "Both are wrong",
}
_SPLIT_TITLES = {"test": "Test rows", "ood": "Out-of-domain rows"}
_DECISION_COLUMNS = {"answered": "Answered", "error": "Error among the answers"}
SHOWN_ROWS = 20
_PARTED_COLUMNS = (
    "true",
    "right",
    "first_label",
    "second_label",
    "first_probability_of_true",
    "second_probability_of_true",
)


class ComparedRun(NamedTuple):
    run: str
    method: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compared(abc.ABC):
    """What a comparison has, with labels or without."""

    link: Link
    first: ComparedRun
    second: ComparedRun
    # Hashes of what was compared, so that another comparison cannot take its folder.
    identity: Mapping[str, str]
    warnings: Sequence[str]

    @abc.abstractmethod
    def to_json(self, *, with_texts: bool = True) -> Json:
        """Without texts, as `compare.json` is, the rows where the models part are only counted."""

    @abc.abstractmethod
    def verdict(self) -> list[Finding]: ...

    @abc.abstractmethod
    def page(self) -> str: ...

    @abc.abstractmethod
    def row_cells(self) -> Iterator[list[object]]:
        """The header and the rows of `parted_rows.csv`."""

    @abc.abstractmethod
    def slice_grids(self) -> list[Grid]: ...

    @abc.abstractmethod
    def slice_cells(self) -> Iterator[list[object]]:
        """The header and the rows of `slices.csv`."""

    def titles(self) -> list[str]:
        title = glossary_of(self.link).title
        runs = {"First": self.first, "Second": self.second}
        return [f"{side}: {run} ({title(method)})" for side, (run, method) in runs.items()]

    def _json(self, splits: Json, **others: object) -> Json:
        content = {
            "command": "compare",
            "link": self.link.name,
            "first": self.first._asdict(),
            "second": self.second._asdict(),
            "splits": splits,
            **others,
            "verdict": [finding.to_json() for finding in self.verdict()],
            "warnings": list(self.warnings),
        }
        return run_folder.with_format(content)


class OnFreshRows(NamedTuple):
    """What two models' decisions add to a comparison. Runs' own test rows may have set their rules, and cannot."""

    whole: HeadToHead
    advice: Advice
    slices: Sequence[SlicedHeadToHead]
    passed_over: int
    limit: float | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison(Compared):
    splits: Mapping[str, PairedSplit]
    fresh: OnFreshRows | None = None

    def to_json(self, *, with_texts: bool = True) -> Json:
        splits = {name: split.to_json(with_texts=with_texts) for name, split in self.splits.items()}
        if self.fresh is None:
            return self._json(splits)
        test, of_decisions = splits["test"], self.fresh.whole.to_json()
        for key in ("first", "second", "differences"):
            test[key] = of_decisions[key] | test[key]
        if self.fresh.slices:
            test["slices"] = {
                column.column: {name: each.to_json() for name, each in column.slices.items()}
                for column in self.fresh.slices
            }
        return self._json(splits, switch=self.fresh.advice.switch)

    def table(self, split: PairedSplit) -> Iterator[list[str]]:
        """The cells under `HEADER`, a metric at a time."""
        if self.fresh is not None:
            first, second, differences = self.fresh.whole
            for metric, heading in _DECISION_COLUMNS.items():
                if metric in differences:
                    yield _line(metric, heading, (first, second), differences[metric])
        for metric, heading in glossary_of(self.link).columns.items():
            yield _line(metric, heading, (split.first, split.second), split.differences[metric])

    def verdict(self) -> list[Finding]:
        test = self.splits["test"]
        on_scores = [self._better_run(test), _parted_rows(test)]
        if self.fresh is None:
            return on_scores
        on_slices = filter(None, map(switching.slice_finding, self.fresh.slices))
        return [
            switching.switch_finding(self.fresh.advice, self.fresh.whole, self.fresh.passed_over),
            *on_slices,
            *on_scores,
        ]

    def page(self) -> str:
        plots = [switching.slice_plot(column, self.fresh.limit) for column in self.fresh.slices] if self.fresh else []
        pieces = render(
            "two_runs.html",
            comparison=self,
            header=HEADER,
            sliced=zip(self.slice_grids(), plots, strict=True),
            shown=SHOWN_LINES,
            shown_rows=SHOWN_ROWS,
            split_titles=_SPLIT_TITLES,
            group_titles=GROUP_TITLES,
        )
        return "".join(pieces)

    def row_cells(self) -> Iterator[list[object]]:
        rows = [(name, row) for name, split in self.splits.items() for row in split.parted]
        titles = text_titles(max((len(row.texts) for _, row in rows), default=1))
        yield ["split", "row", *titles, *_PARTED_COLUMNS]
        for name, row in rows:
            yield [name, row.row, *fitted_to(titles, row.texts), *(getattr(row, column) for column in _PARTED_COLUMNS)]

    def slice_grids(self) -> list[Grid]:
        return [switching.slice_grid(column) for column in self.fresh.slices] if self.fresh else []

    def slice_cells(self) -> Iterator[list[object]]:
        return switching.slice_cells(self.fresh.slices if self.fresh else ())

    def _better_run(self, test: PairedSplit) -> Finding:
        columns = glossary_of(self.link).columns
        sides = {metric: better_side(metric, test.differences[metric]) for metric in columns}
        better = sides["nll"]
        # The headline goes by log loss, and must not hide a metric that says otherwise.
        dissent = {metric: side for metric, side in sides.items() if side not in ("unclear", better)}

        subject = "Neither run has clearly" if better == "unclear" else f"The {better} run has"
        detail = f"Log loss (NLL) is {test.first.nll:.4f} for the first and {test.second.nll:.4f} for the second."
        for metric, side in dissent.items():
            detail += f" {columns[metric]} is clearly better for the {side}."
        detail += (
            " The intervals are paired over rows, except ECE's, which is wide and seldom clear. They leave out the "
            "luck of training, so it takes several seeds to show that a method is better."
        )
        return Finding("better_run", f"{subject} better probabilities", detail, {"better": better, "dissent": dissent})


def _parted_rows(test: PairedSplit) -> Finding:
    counts = test.parted_counts
    return Finding(
        "parted_rows",
        f"They part on {len(test.parted):,} of {test.rows:,} test rows",
        f"Of those, only the first is right on {counts['first']:,}, only the second on {counts['second']:,}, and "
        f"neither on {counts['neither']:,}.",
        counts,
    )


def _line(metric: str, heading: str, sides: Sequence[object], gap: Difference) -> list[str]:
    figures = [f"{getattr(side, metric):.4f}" for side in sides]
    interval = "{:+.4f} to {:+.4f}".format(*gap.interval)
    return [heading, *figures, f"{gap.difference:+.4f}", interval, better_side(metric, gap)]
