"""Whether to switch from one model to another, in words, and how the two do on each slice."""

from collections.abc import Iterator, Sequence

from cue_jax.calibration.head_to_head import Advice, HeadToHead, SlicedHeadToHead
from cue_jax.calibration.slice_metrics import SliceMetrics
from cue_jax.data.slices import in_time_order
from cue_jax.errors import listing
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding, Grid, Line
from cue_jax.report.slices import FIGURE_TITLES, error_cell, figure_cells, title_of, trend_of
from cue_jax.spelling import command

_HEADLINES: dict[tuple[bool | None, str], str] = {
    (True, "first_broken"): "Switch to the second: the first breaks its limit on these rows",
    (True, "answers"): "Switch to the second: it answers more rows under the same limit",
    (True, "scores"): "Switch to the second: it is the better classifier",
    (False, "both_broken"): "Use neither: both break their limits on these rows",
    (False, "second_broken"): "Keep the first: the second breaks its limit on these rows",
    (False, "answers"): "Keep the first: it answers more rows under the same limit",
    (False, "scores"): "Keep the first: it is the better classifier",
    (None, "no_limit"): "Do not switch yet: the second is the better classifier, but has no limit",
    (None, "trade_off"): "Do not switch yet: these rows leave it open which is better",
    (None, "no_difference"): "No reason to switch: neither is clearly better on these rows",
}


def switch_finding(advice: Advice, measured: HeadToHead, passed_over: int) -> Finding:
    detail = (
        f"On {measured.first.rows:,} rows that fitted neither, the first {_in_words(measured.first)}, and the second "
        f"{_in_words(measured.second)}."
    )
    if advice.reason in ("no_limit", "both_broken"):
        detail += f" Run {command('calibrate')} on rows like these, and compare again on others."
    elif advice.switch is None:
        detail += " More labels may tell."
    if passed_over:
        detail += (
            f" The {passed_over:,} row(s) that were passed over in the sample are left out, which may flatter both."
        )
    headline = _HEADLINES[advice.switch, advice.reason]
    return Finding("switch", headline, detail, advice._asdict(), alarms=advice.reason == "both_broken")


def slice_finding(column: SlicedHeadToHead) -> Finding | None:
    """The slices in which either model breaks its limit, if there are any."""
    broken = {
        side: [name for name, measured in column.slices.items() if getattr(measured, side).is_broken]
        for side in ("second", "first")
    }
    sentences = [f"The {side} breaks it in {listing(map(repr, names), 6)}." for side, names in broken.items() if names]
    if not sentences:
        return None
    headline = f"{title_of(column.column, column.period)}: a limit is broken in some slices"
    return Finding("slices", headline, " ".join(sentences), broken, alarms=bool(broken["second"]))


def slice_grid(column: SlicedHeadToHead) -> Grid:
    lines = []
    for name, (first, second, _) in column.slices.items():
        cells = [
            name,
            f"{first.rows:,}",
            " → ".join(percent(side.accuracy) for side in (first, second)),
            " → ".join(percent(side.answered, 0) for side in (first, second)),
            " → ".join(error_cell(side.error) for side in (first, second)),
            " → ".join("–" if side.audit is None else side.audit.audit for side in (first, second)),
        ]
        lines.append(Line(cells, second.is_broken))
    header = ["Slice", "Rows", "Accuracy", "Answered", "Error", "Audit"]
    return Grid(f"{title_of(column.column, column.period)}, first → second", header, lines)


def slice_plot(column: SlicedHeadToHead, limit: float | None) -> str | None:
    dated = in_time_order(column.slices, column.period)
    if not dated:
        return None
    from cue_jax.report.plots import over_time

    first = trend_of([measured.first for measured in dated.values()])
    second = trend_of([measured.second for measured in dated.values()])
    return over_time(list(dated), {"First": first, "Second": second}, limit)


def slice_cells(columns: Sequence[SlicedHeadToHead]) -> Iterator[list[object]]:
    yield ["column", "value", "model", *FIGURE_TITLES]
    for column in columns:
        for name, measured in column.slices.items():
            yield [column.column, name, "first", *figure_cells(measured.first)]
            yield [column.column, name, "second", *figure_cells(measured.second)]


def _in_words(measured: SliceMetrics) -> str:
    words = f"answers {percent(measured.answered, 0)}"
    if measured.error is not None:
        words += f" at {percent(measured.error)} error"
    return words if measured.audit is None else f"{words} (audit: {measured.audit.audit})"
