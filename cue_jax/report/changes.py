"""The result of `compare` on unlabelled rows: those whose decision changes, as JSON, in words and as a page."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.data.columns import text_titles
from cue_jax.data.slices import Slices, in_time_order
from cue_jax.data.writing import fitted_to
from cue_jax.prediction.changes import KINDS, ChangedRow, Changes
from cue_jax.records import Json
from cue_jax.rendering import percent, render
from cue_jax.report.comparison import SHOWN_ROWS, Compared
from cue_jax.report.findings import SHOWN_LINES, Finding, Grid, Line, Trend
from cue_jax.report.slices import title_of
from cue_jax.spelling import command

_KIND_TITLES = {
    "other_answer": "Both answer, and differ",
    "newly_answered": "Only the second answers",
    "newly_abstained": "Only the first answers",
}


class _Shares(NamedTuple):
    rows: int
    first_answered: float
    second_answered: float
    changed: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChangeReport(Compared):
    changes: Changes
    slices: Sequence[Slices]

    def to_json(self, *, with_texts: bool = True) -> Json:
        whole = self._shares(np.arange(len(self.changes.is_compared)))
        test: Json = {
            "rows": whole.rows,
            "fitted_rows": self.changes.fitted_rows,
            "first": {"answered": whole.first_answered},
            "second": {"answered": whole.second_answered},
            "changed": [row._asdict() for row in self.changes.changed] if with_texts else self._counts(),
        }
        if self.slices:
            test["slices"] = {
                column.column: {name: shares._asdict() for name, shares in self._by_slice(column).items()}
                for column in self.slices
            }
        return self._json({"test": test}, switch=None)

    def verdict(self) -> list[Finding]:
        whole, counts = self._shares(np.arange(len(self.changes.is_compared))), self._counts()
        detail = (
            f"The first answers {percent(whole.first_answered, 0)} of them, and the second "
            f"{percent(whole.second_answered, 0)}. Only the second answers {counts['newly_answered']:,}, only the "
            f"first {counts['newly_abstained']:,}, and on {counts['other_answer']:,} they give different answers."
        )
        advice = (
            f"These rows have none. {command('monitor')} draws a random sample to label, and {command('compare')} on "
            "that says whether to switch."
        )
        headline = f"The decision changes on {len(self.changes.changed):,} of {whole.rows:,} rows"
        return [
            Finding("changed_rows", headline, detail, counts),
            Finding("labels_needed", "Only labels tell which is better", advice),
        ]

    def slice_grids(self) -> list[Grid]:
        grids = []
        for column in self.slices:
            lines = [
                Line([name, f"{rows:,}", *(percent(share, 0) for share in shares)])
                for name, (rows, *shares) in self._by_slice(column).items()
            ]
            header = ["Slice", "Rows", "First answers", "Second answers", "Changed"]
            grids.append(Grid(title_of(column.column, column.period), header, lines))
        return grids

    def page(self) -> str:
        changed = {
            title: [row for row in self.changes.changed if row.change == kind] for kind, title in _KIND_TITLES.items()
        }
        sliced = zip(self.slice_grids(), map(self._plot, self.slices), strict=True)
        values = {"changed": changed, "sliced": sliced, "shown": SHOWN_LINES, "shown_rows": SHOWN_ROWS}
        return "".join(render("changed_rows.html", comparison=self, **values))

    def row_cells(self) -> Iterator[list[object]]:
        titles = text_titles(max((len(row.texts) for row in self.changes.changed), default=1))
        yield ["row", *titles, *ChangedRow._fields[2:]]
        for number, texts, *others in self.changes.changed:
            yield [number, *fitted_to(titles, texts), *others]

    def slice_cells(self) -> Iterator[list[object]]:
        yield ["column", "value", *_Shares._fields]
        for column in self.slices:
            for name, shares in self._by_slice(column).items():
                yield [column.column, name, *(round(figure, 6) for figure in shares)]

    def _counts(self) -> dict[str, int]:
        counts = collections.Counter(row.change for row in self.changes.changed)
        return {kind: counts[kind] for kind in KINDS}

    def _shares(self, rows: np.ndarray) -> _Shares:
        changes = self.changes
        rows = rows[changes.is_compared[rows]]
        is_changed = np.isin(rows, [row.row for row in changes.changed])
        flags = changes.first_answered[rows], changes.second_answered[rows], is_changed
        return _Shares(len(rows), *(float(each.sum() / max(len(rows), 1)) for each in flags))

    def _by_slice(self, column: Slices) -> dict[str, _Shares]:
        """The most changed first."""
        shares = {name: self._shares(rows) for name, rows in column.positions().items()}
        most_changed_first = sorted(shares.items(), key=lambda item: -item[1].changed)
        return {name: each for name, each in most_changed_first if each.rows}

    def _plot(self, column: Slices) -> str | None:
        dated = in_time_order(self._by_slice(column), column.period)
        if not dated:
            return None
        from cue_jax.report.plots import over_time

        no_alarms = [False] * len(dated)
        first = Trend([shares.first_answered for shares in dated.values()], no_alarms)
        second = Trend([shares.second_answered for shares in dated.values()], no_alarms)
        return over_time(list(dated), {"First": first, "Second": second}, limit=None)
