"""Two models' decisions on the same labelled rows, with paired differences and a verdict on switching."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from cue_jax.calibration.audit import Terms, errors_and_answers, limit_of
from cue_jax.calibration.slice_metrics import Decided, SliceMetrics, measure_rows
from cue_jax.data.slices import Slices
from cue_jax.metrics.intervals import Bootstrap, Difference
from cue_jax.records import Json

Better = Literal["first", "second", "unclear"]
_LOWER_IS_BETTER = ("nll", "brier", "ece", "error")


class HeadToHead(NamedTuple):
    first: SliceMetrics
    second: SliceMetrics
    # The second's less the first's: "accuracy", "answered" and, if both answer any row, "error".
    differences: Mapping[str, Difference]

    def to_json(self) -> Json:
        differences = {metric: gap.to_json() for metric, gap in self.differences.items()}
        sides = {"first": self.first.to_json(), "second": self.second.to_json()}
        return {"rows": self.first.rows, **sides, "differences": differences}


class SlicedHeadToHead(NamedTuple):
    column: str
    period: str | None
    # Those where the second model does worst come first.
    slices: dict[str, HeadToHead]


class Advice(NamedTuple):
    """Whether to replace the first model with the second. None if the rows do not tell."""

    switch: bool | None
    reason: Literal[
        "both_broken", "second_broken", "first_broken", "answers", "scores", "no_limit", "trade_off", "no_difference"
    ]


def head_to_head(first: Decided, second: Decided, terms: Terms, seed: int) -> HeadToHead:
    bootstrap = Bootstrap(first.groups, seed)
    rates = [_rates(decided) for decided in (first, second)]
    differences = {
        metric: _difference(rates[0][metric], rates[1][metric], bootstrap)
        for metric in rates[0]
        if all(of_model[metric][1].any() for of_model in rates)
    }
    return HeadToHead(measure_rows(first, terms), measure_rows(second, terms), differences)


def head_to_head_by_slice(
    first: Decided, second: Decided, columns: Sequence[Slices], terms: Terms, seed: int
) -> list[SlicedHeadToHead]:
    positions = [column.positions() for column in columns]
    terms = terms._replace(shared_by=sum(map(len, positions)))
    measured = []
    for column, by_name in zip(columns, positions, strict=True):
        slices = {name: head_to_head(first.at(rows), second.at(rows), terms, seed) for name, rows in by_name.items()}
        worst_first = sorted(slices.items(), key=lambda item: item[1].second.rank)
        measured.append(SlicedHeadToHead(column.column, column.period, dict(worst_first)))
    return measured


def better_side(metric: str, difference: Difference) -> Better:
    """Which model is clearly better, from the interval of the second's metric less the first's."""
    low, high = difference.interval
    if low <= 0 <= high:
        return "unclear"
    second_is_lower = high < 0
    return "second" if second_is_lower == (metric in _LOWER_IS_BETTER) else "first"


def advice(first: Decided, second: Decided, measured: HeadToHead, log_loss: Difference) -> Advice:
    """A broken limit decides first. Then, under one limit, the share answered. Then accuracy and log loss."""
    better = {metric: better_side(metric, gap) for metric, gap in {**measured.differences, "nll": log_loss}.items()}
    first_limit, second_limit = (limit_of(decided.calibration) for decided in (first, second))
    # Chance may have put it there, so this bars a switch and proves nothing.
    is_over_limit = second_limit is not None and (measured.second.error or 0) > second_limit

    if measured.second.is_broken:
        return Advice(False, "both_broken" if measured.first.is_broken else "second_broken")
    if measured.first.is_broken and second_limit is not None and (not is_over_limit or better.get("error") == "second"):
        return Advice(True, "first_broken") if measured.second.answered else Advice(None, "trade_off")

    if first_limit is not None and first_limit == second_limit and better["answered"] != "unclear":
        if better["answered"] == "second":
            errs_more = is_over_limit and (measured.second.error or 0) > (measured.first.error or 0)
            return Advice(None, "trade_off") if errs_more else Advice(True, "answers")
        errs_more = (measured.first.error or 0) > max(first_limit, measured.second.error or 0)
        return Advice(None, "trade_off") if errs_more else Advice(False, "answers")

    leaders = {better["accuracy"], better["nll"]} - {"unclear"}
    if len(leaders) != 1:
        return Advice(None, "trade_off" if leaders else "no_difference")
    if leaders == {"first"}:
        return Advice(False, "scores")
    if first_limit is not None and second_limit is None:
        return Advice(None, "no_limit")
    return Advice(None, "trade_off") if is_over_limit and better.get("error") == "first" else Advice(True, "scores")


def _rates(decided: Decided) -> dict[str, np.ndarray]:
    """For each metric, every row's events and trials, of shape (2, rows)."""
    ones = np.ones(len(decided.labels))
    return {
        "accuracy": np.array([decided.right, ones]),
        "answered": np.array([decided.answered, ones]),
        "error": np.array(errors_and_answers(decided.decisions, decided.labels), float),
    }


def _difference(first: np.ndarray, second: np.ndarray, bootstrap: Bootstrap) -> Difference:
    def gap(counts: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        (first_events, first_trials), (events, trials) = first[:, rows] @ counts.T, second[:, rows] @ counts.T
        return events / np.maximum(trials, 1) - first_events / np.maximum(first_trials, 1)

    difference = float(gap(np.ones(first.shape[1]), slice(None)))
    resampled = np.concatenate([gap(counts, bootstrap.rows) for counts in bootstrap.counts()])
    return Difference(difference=difference, interval=bootstrap.interval(difference, resampled))
