"""What a calibration's decisions come to on some labelled rows, and on each slice of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pydantic

from cue_jax.calibration.audit import Audit, Terms, audit, errors_and_answers
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.rules.base import Decisions
from cue_jax.data.partitions import renumbered
from cue_jax.data.slices import Slices
from cue_jax.metrics.intervals import Interval, clustered_rate_interval, rate_interval
from cue_jax.models.links import SIGMOID
from cue_jax.records import Json, Record


class Decided(NamedTuple):
    """Labelled rows with a calibration's decisions on them."""

    calibration: Calibration
    decisions: Decisions
    labels: np.ndarray
    groups: np.ndarray

    def at(self, rows: np.ndarray) -> "Decided":
        decisions = {name: values[rows] for name, values in self.decisions.items()}
        return Decided(self.calibration, decisions, self.labels[rows], renumbered(self.groups[rows]))

    @property
    def answered(self) -> np.ndarray:
        return ~self.decisions["abstain"]

    @property
    def right(self) -> np.ndarray:
        return (self.decisions["label"] == self.labels).reshape(len(self.labels), -1).all(-1)


class SliceMetrics(Record):
    rows: int
    # Of all the rows, answered or not.
    accuracy: float
    answered: float
    # Among the answers, or None if there are none.
    error: float | None
    error_interval: Interval
    # None without a limit on risk.
    audit: Audit | None = pydantic.Field(exclude=True)

    @property
    def is_broken(self) -> bool:
        return self.audit is not None and self.audit.audit == "broken"

    @property
    def rank(self) -> tuple[bool, float]:
        """A key that sorts the worst first."""
        return not self.is_broken, -(self.error or 0)

    def to_json(self) -> Json:
        return super().to_json() | ({} if self.audit is None else self.audit.to_json())


class SlicedColumn(NamedTuple):
    column: str
    period: str | None
    # The worst come first.
    slices: dict[str, SliceMetrics]


def measure_rows(decided: Decided, terms: Terms) -> SliceMetrics:
    errors, answers = errors_and_answers(decided.decisions, decided.labels)
    interval_of = clustered_rate_interval if decided.calibration.link == SIGMOID else rate_interval
    return SliceMetrics(
        rows=len(decided.labels),
        accuracy=float(decided.right.mean()),
        answered=float(decided.answered.mean()),
        error=float(errors.sum() / answers.sum()) if answers.any() else None,
        error_interval=interval_of(errors, answers, decided.groups),
        audit=audit(*decided, terms),
    )


def measure_slices(decided: Decided, columns: Sequence[Slices], terms: Terms) -> list[SlicedColumn]:
    """Each slice's figures. The audits of all the slices share one level."""
    positions = [column.positions() for column in columns]
    terms = terms._replace(shared_by=sum(map(len, positions)))
    measured = []
    for column, by_name in zip(columns, positions, strict=True):
        slices = {name: measure_rows(decided.at(rows), terms) for name, rows in by_name.items()}
        worst_first = sorted(slices.items(), key=lambda item: item[1].rank)
        measured.append(SlicedColumn(column.column, column.period, dict(worst_first)))
    return measured
