"""What each command prints on standard output."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import rich.box
import rich.console
import rich.table

from cue_jax import files
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.errors import listing
from cue_jax.explanation.explanations import in_terminal
from cue_jax.explanation.faithfulness import Faithfulness
from cue_jax.metrics.intervals import Estimate
from cue_jax.metrics.single_label import MethodMetrics
from cue_jax.models.links import SOFTMAX
from cue_jax.prediction.predictions import Prediction
from cue_jax.records import Json
from cue_jax.rendering import percent, printable
from cue_jax.report.comparison import GROUP_TITLES, HEADER, Compared, Comparison
from cue_jax.report.findings import SHOWN_LINES, Finding, Grid
from cue_jax.report.glossary import Glossary, glossary_of
from cue_jax.report.monitor import DriftReport
from cue_jax.report.run_report import leads_with_decision, verdict_of
from cue_jax.report.slices import slice_grid
from cue_jax.runs.run_folder import LABEL_REVIEW, PARTED_ROWS, REPORT
from cue_jax.runs.stored_results import RunMetrics

if TYPE_CHECKING:
    # Importing these would load matplotlib and Orbax for every command.
    from cue_jax.api.results import Results
    from cue_jax.workflows.doctor import Diagnosis

_SHOWN_PARTED_ROWS = 2
_SHOWN_DOUBTS = 3
_SHOWN_CLASSES = 3
_SHOWN_LABELS = 5
_CHECK_TITLES = {
    "hosts": "All hosts take part",
    "float32": "float32 matches the CPU",
    "bfloat16": "bfloat16 is close to it",
    "finetuning": "Fine-tuning learns",
    "plugin": "The plug-in learns",
    "calibration": "Calibration matches float64",
    "resuming": "Resuming holds",
    "speed": "Speed of a training step",
}
_SWEEP_COLUMNS = ("Method", "Objective", "Seeds", "Accuracy", "NLL", "ECE", "")


def console() -> rich.console.Console:
    """A console that never takes users' text for markup."""
    plain = rich.console.Console(markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 120  # A pipe has no width to wrap at.
    return plain


def show_results(results: "Results") -> None:
    metrics = results._run_metrics
    parts = [
        functools.partial(_show_verdict, verdict_of(metrics), map(slice_grid, metrics.splits["test"].slices)),
        functools.partial(_show_methods, metrics),
    ]
    for show in parts if leads_with_decision(metrics) else reversed(parts):
        show()
    _show_files(results.folder)
    if results.least_sure and metrics.command != "evaluate":
        out = console()
        out.print("\nThe least sure test texts, with the words behind the doubt:")
        for explanation in results.least_sure[:_SHOWN_DOUBTS]:
            out.print("", in_terminal(explanation))


def show_drift(report: DriftReport, folder: str | None) -> None:
    _show_verdict(report.verdict(), report.grids())
    _show_files(folder)


def show_comparison(comparison: Compared, folder: str | None) -> None:
    console().print(*map(printable, comparison.titles()), "", sep="\n")
    _show_verdict(comparison.verdict(), comparison.slice_grids())
    if isinstance(comparison, Comparison):
        _show_differences(comparison)
    _show_files(folder)


def _show_verdict(findings: Iterable[Finding], grids: Iterable[Grid]) -> None:
    out = console()
    for finding in findings:
        out.print(printable(finding.headline), style="bold red" if finding.alarms else "bold")
        out.print(printable(finding.detail), end="\n\n")
    for title, header, lines in grids:
        if len(lines) > SHOWN_LINES:
            title += f": the first {SHOWN_LINES} of {len(lines):,}"
        rows = [[_in_one_line([name], 60), *cells] for (name, *cells), _ in lines[:SHOWN_LINES]]
        out.print(_table(header, rows, title))


def _show_files(folder: str | None) -> None:
    """Print where the files that say more are."""
    if not folder:
        return
    for title, name in (("Report", REPORT), ("Likely wrong labels", LABEL_REVIEW), ("Rows that differ", PARTED_ROWS)):
        path = files.as_path(folder) / name
        if path.exists():
            console().print(printable(f"{title}: {path}"), soft_wrap=True)


def _show_methods(metrics: RunMetrics) -> None:
    glossary = glossary_of(metrics.calibration.link, zero_shot=metrics.calibration.zero_shot)
    if metrics.calibration.plugin is not None and metrics.calibration.link == SOFTMAX:
        # It is a column of the CUE paper's table, and what a plug-in sets out to raise.
        glossary = glossary._replace(columns={**glossary.columns, "entropy": "Entropy"})
    for name, split in metrics.splits.items():
        rows = []
        for method, measured in split.methods.items():
            cells = _metric_cells(measured, glossary)
            mark = " (in use)" if method == metrics.calibration.method and method != RAW else ""
            rows.append([glossary.title(method) + mark, *cells.values()])
        title = f"{name}: {split.n:,} rows, {split.skipped:,} skipped, {split.truncated:,} truncated"
        console().print(_table(["Method", *cells], rows, title))


def _show_differences(comparison: Comparison) -> None:
    out = console()
    for name, split in comparison.splits.items():
        out.print(_table(HEADER, comparison.table(split), f"{name}: {split.rows:,} shared rows"))
    for side in ("second", "first"):
        rows = comparison.splits["test"].only_right(side)[:_SHOWN_PARTED_ROWS]
        if rows:
            out.print(f"{GROUP_TITLES[side]}, for example:", style="bold")
        for row in rows:
            first = percent(row.first_probability_of_true, 0)
            second = percent(row.second_probability_of_true, 0)
            out.print(printable(f"  {_in_one_line(row.texts, 200) or f'Row {row.row}'}"))
            out.print(
                printable(f"  The true label, {row.true}, gets {first} from the first and {second} from the second."),
                end="\n\n",
            )


def prediction_line(prediction: Prediction, texts: Sequence[str]) -> str:
    if prediction.skipped:
        return f"skipped: {prediction.skipped}"
    parts = _answer(prediction)
    if prediction.abstain:
        parts.append(f"(abstain: {prediction.reason})")
    if prediction.truncated:
        parts.append("(truncated)")
    if prediction.label_set is not None:
        parts.append("{" + ", ".join(prediction.label_set) + "}")
    if prediction.mc_dropout is not None:
        parts.append("variance {variance:.4f}, BALD {bald:.4f}".format(**prediction.mc_dropout))
    parts.append(_in_one_line(texts, 100))
    return printable("  ".join(parts))


def show_faithfulness(measured: Faithfulness) -> None:
    def cell(estimate: Estimate | None) -> str:
        if estimate is None:
            return "-"
        low, high = estimate.interval
        return f"{estimate.mean:.2f} ({low:.2f} to {high:.2f})"

    header = [
        "Method",
        "Entropy's fall, top word",
        "Top 3 words",
        "Planted word ranked first",
        "In the top 3",
        "ms a row",
    ]
    rows = []
    for name, method in measured.methods.items():
        estimates = (method.top_1_fall, method.top_3_fall, method.planted_in_top_1, method.planted_in_top_3)
        milliseconds = "-" if method.seconds_a_row is None else f"{method.seconds_a_row * 1000:.0f}"
        rows.append([name, *map(cell, estimates), milliseconds])
    title = f"{measured.rows} least sure rows and {measured.planted_rows} with a planted word; 95% intervals"
    console().print(_table(header, rows, title))


def show_diagnosis(diagnosis: "Diagnosis") -> None:
    out = console()
    rows = [
        [_CHECK_TITLES[name], check.status.replace("failed", "FAILED"), check.finding]
        for name, check in diagnosis.checks.items()
    ]
    title = f"{diagnosis.devices}, JAX {diagnosis.versions['jax']}"
    out.print(_table(["Check", "Result", "Finding"], rows, title, text_columns=3))
    if diagnosis.platform == "cpu":
        out.print("JAX found no GPU or TPU. If this machine has one, install the cuda or the tpu extra.")
    failed = [_CHECK_TITLES[name] for name in diagnosis.failed]
    verdict = f"Failed: {listing(failed)}." if failed else f"No check failed, in {diagnosis.seconds:.0f} seconds."
    out.print(verdict, style="bold")


def show_work(work: Sequence[Json], *, shared: bool) -> None:
    """Print a sweep's cells, as `cue_jax.sweep` lists them. `shared` says that there are several workers."""
    columns = ["setting", "method", "objective", "seed"]
    if shared:
        columns.append("worker")
    rows = []
    for cell in work:
        status = "done" if cell["done"] else "to do"
        rows.append([*(str(cell[column]) for column in columns), status])
    title = f"{sum(not cell['done'] for cell in work)} of {len(work)} cells to do"
    console().print(_table([*map(str.capitalize, columns), ""], rows, title, text_columns=3))


def show_work_left(work: Sequence[Json]) -> None:
    workers = [cell["worker"] for cell in work if not cell["done"]]
    console().print(
        f"This worker's cells are done. {len(workers):,} of {len(work):,} are left, for worker(s) "
        f"{listing(sorted(set(workers)))}. The last to finish writes the tables; if one has died, start it again."
    )


def show_sweep(results: Json, folder: str) -> None:
    from cue_jax.sweeps import tables

    out = console()
    for table in tables.tables(results):
        # A terminal has room for the main columns; the files have them all.
        shown = [index for index, name in enumerate(table.header) if name in _SWEEP_COLUMNS]
        header, *rows = (_cells_at(shown, row) for row in (table.header, *table.rows))
        out.print(_table(header, rows, table.title))
    out.print(tables.SPREADS)
    out.print(printable(f"Tables and figures: {folder}"), soft_wrap=True)


def _cells_at(columns: Sequence[int], row: Sequence[str]) -> list[str]:
    return [row[column] for column in columns]


def _metric_cells(measured: MethodMetrics, glossary: Glossary) -> dict[str, str]:
    """One method's cells, by their headings."""
    cells = {}
    for metric, heading in glossary.columns.items():
        cells[heading] = f"{getattr(measured, metric):.4f}"
        if metric == glossary.with_interval:
            cells[f"95% of {heading}"] = "{:.3f}-{:.3f}".format(*measured.intervals[metric])
    return cells


def _answer(prediction: Prediction) -> list[str]:
    """The likeliest classes or, from a multi-label model, the labels that it says yes to and is unsure of."""
    ranked = sorted(prediction.probabilities.items(), key=lambda item: -item[1])
    shown = {label: f"{label} {percent(probability)}" for label, probability in ranked}
    if prediction.decisions is None:
        return [", ".join(list(shown.values())[:_SHOWN_CLASSES])]
    parts = []
    for decision in ("yes", "unsure"):
        labels = [shown[label] for label in shown if prediction.decisions[label] == decision]
        if labels:
            parts.append(f"{decision}: {listing(labels, _SHOWN_LABELS)}")
    return parts or ["no label"]


def _in_one_line(texts: Sequence[str], width: int) -> str:
    line = " | ".join(texts)
    return line if len(line) <= width else f"{line[: width - 1]}…"


def _table(
    header: Sequence[str], rows: Iterable[Sequence[str]], title: str, *, text_columns: int = 1
) -> rich.table.Table:
    table = rich.table.Table(
        title=printable(title), title_justify="left", title_style="bold", box=rich.box.SIMPLE_HEAD, pad_edge=False
    )
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    return table
