"""Every figure, drawn without touching matplotlib's global state."""

import base64
import datetime
import io
import math
from collections.abc import Mapping, Sequence

import matplotlib
import matplotlib.dates
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter

from cue_jax.metrics.reliability import Reliability
from cue_jax.rendering import printable
from cue_jax.report.findings import Trend

_BLUE, _GREY, _RED = "#1f63b5", "#9aa4b2", "#c23b22"
_STYLE = {
    "axes.prop_cycle": cycler(color=[_BLUE]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9.5,
    "legend.frameon": False,
    "svg.hashsalt": "cue_jax",
    "text.parse_math": False,
}
_styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]

# Lists of numbers by name, as the results of a sweep hold them.
Series = Mapping[str, Sequence[float]]


def new_axes() -> Axes:
    """The axes of a new figure, for a user who gave none. Only pyplot's figures show in a notebook."""
    import matplotlib.pyplot

    return matplotlib.pyplot.subplots(figsize=(4.5, 3.6), layout="constrained")[1]


def lowest_confidence(classes: int) -> float:
    """The lower edge of the first bin that a row's confidence can be in."""
    return np.floor(10 / classes) / 10


def draw_reliability(axes: Axes, bins: Reliability, lowest: float, name: str | None = None) -> None:
    count = np.array(bins.count)
    filled = count > 0
    confidence = np.array(bins.confidence)[filled]
    accuracy = np.array(bins.accuracy)[filled]
    sizes = 12 + 90 * np.sqrt(count[filled] / count.sum())
    axes.axline((0, 0), (1, 1), color=_GREY, linestyle="--", linewidth=1)
    dots = axes.scatter(confidence, accuracy, sizes, alpha=0.8, zorder=3, clip_on=False, label=name)
    axes.vlines(confidence, accuracy, confidence, color=dots.get_facecolor(), linewidth=1.2, alpha=0.5)
    axes.set(xlim=(lowest, 1), ylim=(0, 1), xlabel="Sure (confidence)", ylabel="Right (accuracy)")
    _finish(axes, name)


def draw_risk_coverage(axes: Axes, probabilities: np.ndarray, labels: np.ndarray, name: str | None = None) -> None:
    confidence = probabilities.max(-1)
    order = np.argsort(-confidence)
    doubt = -confidence[order]
    errors = np.cumsum((probabilities.argmax(-1) != labels)[order])
    # The first few rows would make the curve jump, and no threshold parts rows that are equally sure.
    wanted = np.ceil(np.linspace(0.02, 1, 400) * len(labels)).astype(int)
    answered = np.unique(np.searchsorted(doubt, doubt[wanted - 1], side="right"))
    coverage = answered / len(labels)
    risk = errors[answered - 1] / answered
    axes.plot(coverage, risk, marker=_marker(coverage), clip_on=False, label=name)
    axes.set(xlim=(0, 1), xlabel="Rows answered, surest first", ylabel="Wrong among the answers")
    axes.set_ylim(0, min(1.25 * max(axes.dataLim.ymax, 0.01), 1))
    _finish(axes, name)


@_styled
def reliability(bins: Reliability, classes: int) -> str:
    figure = Figure((3.3, 3.5), layout="constrained")
    _draw_with_counts(figure, bins, lowest_confidence(classes))
    return _inline(figure)


@_styled
def label_reliability(bins: Reliability) -> str:
    figure = Figure((3.3, 3.5), layout="constrained")
    top, bottom = _draw_with_counts(figure, bins, 0)
    top.set_ylabel("How often the label applies")
    # Nearly all are in the first bin, so that the others would not show on a linear scale.
    bottom.set(yscale="symlog", ylim=(0, max(bins.count) ** 1.5), yticks=[], xlabel="Probability", ylabel="Labels")
    return _inline(figure)


@_styled
def risk_coverage(
    probabilities: np.ndarray, labels: np.ndarray, limit: float | None, chosen: tuple[float, float] | None
) -> str:
    figure = Figure((5.4, 2.9), layout="constrained")
    axes = figure.subplots()
    if limit is not None:
        axes.axhline(limit, color=_RED, linestyle="--", linewidth=1, label="The limit")
    if chosen is not None:
        axes.scatter(*chosen, 45, "black", zorder=3, clip_on=False, label="The chosen threshold")
    draw_risk_coverage(axes, probabilities, labels, "Error among the answers")
    return _inline(figure)


@_styled
def paired_histograms(ticks: Sequence[str], reference: np.ndarray, new: np.ndarray, label: str) -> str:
    """The shares of the calibration rows and of new ones, from their counts in the same bins."""
    figure = Figure((4.6, 2.7), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(ticks))
    axes.bar(places - 0.2, reference / reference.sum(), 0.4, color=_GREY, label="Calibration rows")
    axes.bar(places + 0.2, new / new.sum(), 0.4, color=_BLUE, label="New rows")
    axes.set(xticks=places, xticklabels=[printable(tick) for tick in ticks], xlabel=label, ylabel="Share of rows")
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(loc="outside upper center", ncols=2)
    return _inline(figure)


@_styled
def over_time(days: Sequence[datetime.date], trends: Mapping[str, Trend], limit: float | None) -> str:
    """Each model's share answered in each period and, above it, its error if that is known. Red marks an alarm."""
    has_errors = any(trend.errors for trend in trends.values())
    figure = Figure((5.4, 3.9 if has_errors else 2.5), layout="constrained")
    panels = figure.subplots(1 + has_errors, sharex=True, squeeze=False, height_ratios=[3, 2][-1 - has_errors :])[:, 0]
    top, bottom = panels[0], panels[-1]
    places = matplotlib.dates.date2num(days)

    for (name, trend), colour in zip(trends.items(), [_GREY, _BLUE][-len(trends) :], strict=True):
        bottom.plot(places, trend.answered, color=colour, marker=".", clip_on=False, label=name)
        marked = np.array(trend.errors or trend.answered, float)
        if has_errors:
            low, high = np.where(np.isnan(marked), np.nan, np.array(trend.intervals).T)
            top.plot(places, marked, color=colour, marker=".", clip_on=False)
            top.vlines(places, low, high, color=colour, alpha=0.35, linewidth=2)
        alarms = np.array(trend.alarms)
        if alarms.any():
            label = "Broken" if has_errors else "Shifted"
            top.scatter(places[alarms], marked[alarms], 45, _RED, zorder=3, clip_on=False, label=label)

    if has_errors:
        top.set_ylabel("Wrong among the answers")
        if limit is not None:
            top.axhline(limit, color=_RED, linestyle="--", linewidth=1, label="The limit")
        top.set_ylim(bottom=0)
    bottom.set(ylim=(0, 1), ylabel="Answered")
    locator = matplotlib.dates.AutoDateLocator(minticks=2, maxticks=7)
    bottom.xaxis.set(major_locator=locator, major_formatter=matplotlib.dates.ConciseDateFormatter(locator))
    handles: dict[str, Artist] = {}
    for axes in panels:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        handles |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if handles:
        figure.legend(handles.values(), list(handles), loc="outside upper center", ncols=4)
    return _inline(figure)


@_styled
def reliability_side_by_side(title: str, panels: Mapping[str, Series]) -> bytes:
    """A reliability diagram for each method, as in Figure 1 of CME's paper."""
    figure, cells = _grid(len(panels), (2.9, 3.1), title)
    first_filled = min(np.flatnonzero(bins["count"])[0] for bins in panels.values())
    for cell, (name, bins) in zip(cells, panels.items(), strict=True):
        top, _ = _draw_with_counts(cell, Reliability.model_validate(bins), first_filled / len(bins["count"]))
        top.set_title(printable(name), fontsize=9.5)
    return _encoded(figure, "png")


@_styled
def dimension_removal(title: str, panels: Mapping[str, Series]) -> bytes:
    """The metrics without each tenth of the latent dimensions, as in Figure 3 of CUE's paper."""
    figure, cells = _grid(len(panels), (3.3, 2.7), title)
    colours = {"entropy": _BLUE, "accuracy": "#2e8b57", "macro_f1": _RED}
    for cell, (name, measured) in zip(cells, panels.items(), strict=True):
        tenths = np.arange(1, len(measured["ece"]) + 1)
        axes = cell.subplots()
        bars = axes.bar(tenths, measured["ece"], color="#cdd4de")
        axes.set(
            title=printable(name), xlabel="Tenth removed, most influential first", ylabel="ECE (bars)", xticks=tenths
        )
        twin = axes.twinx()
        twin.set(ylim=(0, 1))
        twin.spines["right"].set_visible(True)
        lines = [twin.plot(tenths, measured[metric], color=colour, marker=".")[0] for metric, colour in colours.items()]
    names = ["ECE (left axis)", "Entropy", "Accuracy", "Macro-F1"]
    figure.legend([bars[0], *lines], names, loc="outside lower center", ncols=4)
    return _encoded(figure, "png")


@_styled
def loss_curves(title: str, curves: Mapping[str, Series]) -> bytes:
    """A panel for each term of the loss with a line for each method, as in CUE's supplementary Figures 2 and 3."""
    terms = list(dict.fromkeys(term for log in curves.values() for term in log if term != "step"))
    figure, cells = _grid(len(terms), (3.1, 2.4), title)
    colours = matplotlib.colormaps["tab20" if len(curves) > 10 else "tab10"]
    lines = {}
    for cell, term in zip(cells, terms, strict=True):
        axes = cell.subplots()
        for index, (name, log) in enumerate(curves.items()):
            if term in log:
                progress = np.array(log["step"]) / log["step"][-1]
                colour = colours(index % colours.N)
                (lines[name],) = axes.plot(progress, log[term], color=colour, linewidth=1.2, marker=_marker(progress))
        axes.set(title=printable(term.replace("_", " ")), xlabel="Share of training")
        values = np.concatenate([log[term] for log in curves.values() if term in log])
        if values.min() > 0 and values.max() > 30 * values.min():
            axes.set_yscale("log")
            # A log axis labels its ticks in mathtext, which is off so that names stay text.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    names = [printable(name) for name in lines]
    figure.legend(lines.values(), names, loc="outside lower center", ncols=min(len(terms), 4))
    return _encoded(figure, "png")


def _draw_with_counts(figure: Figure | SubFigure, bins: Reliability, lowest: float) -> tuple[Axes, Axes]:
    """Draw a reliability diagram above the bars that count its bins' rows."""
    top, bottom = figure.subplots(2, height_ratios=(3.5, 1))
    draw_reliability(top, bins, lowest)
    top.set_xlabel("")
    top.tick_params(labelbottom=False)

    count = np.array(bins.count)
    filled = count > 0
    centres = (np.arange(len(count)) + 0.5) / len(count)
    bars = bottom.bar(centres[filled], count[filled], 0.9 / len(count), color=_GREY)
    labels = [f"{rows / 1000:.0f}k" if rows >= 10_000 else str(rows) for rows in count[filled]]
    bottom.bar_label(bars, labels, fontsize=7.5)
    bottom.set(xlim=(lowest, 1), ylim=(0, count.max() * 1.35), yticks=[], xlabel="Sure", ylabel="Rows")
    bottom.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return top, bottom


def _finish(axes: Axes, name: str | None) -> None:
    """Put both axes in percent, and add a legend if what was drawn has a name."""
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if name is not None:
        for text in axes.legend().get_texts():
            text.set(text=printable(text.get_text()), parse_math=False)


def _marker(points: np.ndarray) -> str:
    """A dot for a curve of one point, whose line would show nothing."""
    return "o" if len(points) == 1 else ""


def _grid(count: int, cell_size: tuple[float, float], title: str) -> tuple[Figure, list[SubFigure]]:
    """A figure with this many cells, at most four to a row."""
    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    width, height = cell_size
    figure = Figure((width * max(columns, 1.5), height * rows + 0.3), layout="constrained")
    figure.suptitle(printable(title), fontweight="bold")
    return figure, list(figure.subfigures(rows, columns, squeeze=False).flat)[:count]


def _inline(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(_encoded(figure, "svg")).decode()


def _encoded(figure: Figure, kind: str) -> bytes:
    """The figure's file, with no date or version in it, so that the same results give the same bytes."""
    metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110, metadata=metadata)
    return buffer.getvalue()
