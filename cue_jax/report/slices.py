"""Where a run fails: its figures for each slice of the labelled rows, in words, as a table and over time."""

from collections.abc import Iterator, Sequence

from cue_jax.calibration.slice_metrics import SlicedColumn, SliceMetrics
from cue_jax.data.slices import in_time_order
from cue_jax.errors import listing
from cue_jax.rendering import percent
from cue_jax.report.findings import Finding, Grid, Line, Trend

FIGURE_TITLES = ("rows", "accuracy", "answered", "error", "error_low", "error_high", "audit", "labels_to_settle")


def title_of(column: str, period: str | None) -> str:
    return f"By {column!r}" if period is None else f"By {period} of {column!r}"


def error_cell(error: float | None) -> str:
    return "–" if error is None else percent(error)


def slice_finding(column: SlicedColumn, limit: float | None) -> Finding:
    def described(name: str) -> str:
        measured = column.slices[name]
        return f"{error_cell(measured.error)} in {name!r}"

    title, count = title_of(column.column, column.period), len(column.slices)
    broken = [name for name, measured in column.slices.items() if measured.is_broken]
    figures = {"column": column.column, "broken": broken}
    if broken:
        detail = (
            f"The error among the answers is {', '.join(map(described, broken[:6]))}. That is beyond chance, even "
            "among this many slices. Send such rows to a person, or label more of them and fit again."
        )
        headline = f"{title}: the limit is broken in {listing(map(repr, broken), 3)}"
        return Finding("slices", headline, detail, figures, alarms=True)

    worst, measured = next(iter(column.slices.items()))
    low, high = measured.error_interval
    detail = f"The highest error among the answers is {described(worst)} ({percent(low)} to {percent(high)})."
    if measured.audit is None or limit is None:
        return Finding("slices", f"{title}: {worst!r} is the worst of {count:,}", detail, figures)
    if (measured.error or 0) > limit:
        more = measured.audit.labels_to_settle
        detail += " That can still be chance."
        detail += f" About {more:,} more labelled rows of it would tell." if more else " Audit a fresh sample of it."
        return Finding("slices", f"{title}: {worst!r} may be above the limit", detail, figures)
    holding = sum(each.audit is not None and each.audit.audit == "holds" for each in column.slices.values())
    detail += f" The limit is shown to hold in {holding:,} of the {count:,}."
    return Finding("slices", f"{title}: no slice is shown to break the limit", detail, figures)


def slice_grid(column: SlicedColumn) -> Grid:
    header = ["Slice", "Rows", "Accuracy", "Answered", "Error", "95% interval"]
    lines = []
    for name, measured in column.slices.items():
        interval = "–" if measured.error is None else " to ".join(map(percent, measured.error_interval))
        shares = percent(measured.accuracy), percent(measured.answered, 0), error_cell(measured.error)
        audit = [] if measured.audit is None else [measured.audit.audit]
        lines.append(Line([name, f"{measured.rows:,}", *shares, interval, *audit], measured.is_broken))
    return Grid(title_of(column.column, column.period), [*header, "Audit"] if audit else header, lines)


def slice_plot(column: SlicedColumn, limit: float | None) -> str | None:
    """The error and the share answered over time, for a column of dates."""
    dated = in_time_order(column.slices, column.period)
    if not dated:
        return None
    from cue_jax.report.plots import over_time  # Commands that draw nothing do not wait for matplotlib.

    return over_time(list(dated), {"": trend_of(list(dated.values()))}, limit)


def trend_of(slices: Sequence[SliceMetrics]) -> Trend:
    return Trend(
        answered=[each.answered for each in slices],
        alarms=[each.is_broken for each in slices],
        errors=[each.error for each in slices],
        intervals=[each.error_interval for each in slices],
    )


def slice_cells(columns: Sequence[SlicedColumn]) -> Iterator[list[object]]:
    """The header and the rows of `slices.csv`."""
    yield ["column", "value", *FIGURE_TITLES]
    for column in columns:
        for name, measured in column.slices.items():
            yield [column.column, name, *figure_cells(measured)]


def figure_cells(measured: SliceMetrics) -> list[object]:
    """The cells under `FIGURE_TITLES`."""
    shares = [measured.accuracy, measured.answered, measured.error, *measured.error_interval]
    rounded = [None if share is None else round(share, 6) for share in shares]
    audit = [None, None] if measured.audit is None else [measured.audit.audit, measured.audit.labels_to_settle]
    return [measured.rows, *rounded, *audit]
