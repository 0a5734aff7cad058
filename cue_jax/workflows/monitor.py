"""`cue-jax monitor`: whether unlabelled rows are still like those that the guarantee was set on."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from etils import epath

from cue_jax import files
from cue_jax.api.model import Model, ModelLike, open_predictor
from cue_jax.data import groups
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.data.slices import By, slices_of_table
from cue_jax.data.table import Table
from cue_jax.data.unfit_rows import report_fitted_rows
from cue_jax.data.writing import write_rows
from cue_jax.devices import hosts
from cue_jax.errors import require
from cue_jax.metrics.effective_size import Design
from cue_jax.monitoring.drift import Histograms
from cue_jax.monitoring.reference import Reference
from cue_jax.monitoring.sample import sample_of_logits, sample_of_texts
from cue_jax.monitoring.slices import drift_by_slice
from cue_jax.monitoring.tally import ROWS_FOR_WORDS, Tally, newly_common, words_of
from cue_jax.notices import keeping_warnings, kept_warnings, warn
from cue_jax.prediction.outcomes import OUTCOMES, SKIPPED
from cue_jax.prediction.predictor import Predictor
from cue_jax.prediction.sources import require_one_source
from cue_jax.prediction.streaming import predict_rows
from cue_jax.records import Json
from cue_jax.report.monitor import DriftReport, Sample
from cue_jax.runs import guard, run_folder
from cue_jax.runs.run_folder import MONITORED, SAMPLE
from cue_jax.runs.stored_results import SavedRow, read_splits, saved_rows
from cue_jax.spelling import command, flag

# The groups of this many rows stand for those of a longer stream, which keeps the memory bounded.
_ROWS_FOR_GROUPS = 200_000


def monitor(
    model: ModelLike,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    sample: int = 200,
    by: By = None,
    seed: int = 0,
    dtype: str | None = None,
    reading: ReadOptions | None = None,
) -> Json:
    """Test whether new rows have shifted away from the calibration rows. It needs no labels, and streams the rows.

    Rows that fitted the run, and their near-copies, are left out and counted. Finding no shift proves nothing about
    the error, which only labels can show.

    Args:
        model: A calibrated model: a run folder, an export or a `Model`.
        data: A file's path, a table in memory, or a list of texts.
        out: A folder for `monitor.json`, `report.html` and `to_label.csv`, a random sample of the rows to label.
        logits: In place of `data`: saved logits, which have no novelty and so show fewer shifts.
        sample: How many rows `to_label.csv` holds at most.
        by: Also test each value of this column, or each period of a column of dates, as in `evaluate`.
        seed: Fixes the sample and the tests.
        dtype: As in `load`.
        reading: Settles what `data` leaves open, such as which column holds the text.

    Returns:
        What `monitor.json` holds: whether the rows have "shifted", the "verdict" in words, and each of the "signals".

    Example:
        >>> import cue_jax
        >>> model = cue_jax.calibrate("my-model", "labelled.csv", calibrator="temperature").model
        >>> cue_jax.monitor(model, ["zzz qqq xxx"] * 200)["shifted"]
        True
    """
    report = check_drift(
        model, data, out=out, logits=logits, sample=sample, by=by, seed=seed, dtype=dtype, reading=reading
    )
    return report.to_json()


@keeping_warnings()
def check_drift(
    model: ModelLike,
    data: Rows,
    *,
    out: files.PathLike | None,
    logits: Rows,
    sample: int,
    by: By,
    seed: int,
    dtype: str | None,
    reading: ReadOptions | None,
) -> DriftReport:
    """`monitor`, with a typed result."""
    require_one_source(model, data, logits)
    require(seed >= 0, f"{flag('--seed')} must not be negative.")
    require(sample > 0, f"{flag('--sample')} must be at least 1.")
    predictor = open_predictor(model, dtype)
    calibration = predictor.calibration
    folder = None if out is None else files.as_path(out)
    require(
        calibration.kept or predictor.run,
        f"{predictor.name} holds no calibration rows to compare with. Pass a run folder, or run "
        f"{command('calibrate')}.",
    )
    first_rows = itertools.islice(_saved_test_rows(predictor), ROWS_FOR_WORDS)
    usual_words = [words_of(tuple(row.texts)) for row in first_rows if any(row.texts)]
    if folder is not None:
        hosts.on_primary(lambda: run_folder.require_free_for_monitor(folder, [data, logits]))

    reading = reading or ReadOptions()
    predicted = predict_rows(predictor, data, logits, reading)
    table = predicted.saved_table or predicted.table
    columns = slices_of_table(table, by)
    tally = Tally(calibration, predictor.fitted_on, sample, seed, columns)
    tally.add(predicted.rows)
    histograms, outcomes = tally.whole.histograms, tally.whole.outcomes
    usable_rows = histograms.rows + tally.fitted_rows
    require(usable_rows, f"{table.name} has no usable row.")
    report_fitted_rows(table.name, tally.fitted_rows, usable_rows, predictor.name)

    group, burst = _groups_of(table, reading, tally.fitted_rows + outcomes.total())
    reference_among = _references_of(predictor, tally.fitted_rows / usable_rows, seed)
    reference = reference_among(None)
    categories = _kept_categories(model, predictor) if columns else {}
    counted = list(zip(columns, tally.slices, strict=True))

    report = DriftReport(
        model=predictor.name,
        source=table.name,
        calibration=calibration,
        reference=reference.histograms,
        new=histograms,
        signals=reference.signals(calibration, histograms, seed, burst),
        slices=drift_by_slice(calibration, reference_among, categories, counted, seed, burst),
        fitted_rows=tally.fitted_rows,
        outcomes={name: outcomes[name] for name in (*OUTCOMES, SKIPPED)},
        warnings=kept_warnings(),
    )
    if folder is None:
        return report

    sampled = tally.sample.items()
    if logits is None:
        rows_to_label = sample_of_texts(table, sampled, group)
    else:
        rows_to_label = sample_of_logits(table, sampled, group, calibration.classes)
    report.sample = Sample(file=os.fspath(folder / SAMPLE), rows=len(sampled))

    def write() -> None:
        words = newly_common(usual_words, tally.words.items()) if logits is None and usual_words else None
        page = report.page(tally.strangest.items(), words)
        run_folder.require_free_for_monitor(folder, [data, logits])
        _write(folder, report, page, rows_to_label)

    hosts.on_primary(write)
    return report


def _groups_of(table: Table, reading: ReadOptions, count: int) -> tuple[str | None, float]:
    """The column that names the rows' groups, if one does, and how many rows then come with a random one."""
    rows = np.arange(min(count, _ROWS_FOR_GROUPS))
    column = groups.group_column(table, reading.group_column, rows, taken=())
    if column is None:
        return None, 1.0
    return table.header[column], Design(groups.values_of(table, column, rows)).usual_burst()


def _write(folder: epath.Path, report: DriftReport, page: str, rows_to_label: Iterable[Sequence[object]]) -> None:
    """Write the files, and note the sample's digest in the report."""
    with guard.writing_into(folder, guard.IfEdited.REFUSE, last=[MONITORED]) as scratch:
        assert report.sample is not None
        write_rows(scratch / SAMPLE, rows_to_label)
        report.sample = report.sample.model_copy(update={"sha256": files.digest(scratch / SAMPLE)[:16]})
        if report.slices:
            write_rows(scratch / run_folder.SLICES, report.slice_cells())
        else:
            run_folder.drop_slices(folder)
        files.write_json(scratch / MONITORED, report.to_json())
        files.write_text(scratch / run_folder.REPORT, page)


def _references_of(predictor: Predictor, share_left_out: float, seed: int) -> Callable[[np.ndarray | None], Reference]:
    """A function that gives the reference among the calibration rows of a mask, or among all."""
    if predictor.calibration.kept is not None:
        return functools.partial(Reference.of, predictor.calibration, share_left_out, seed)

    classes = len(predictor.calibration.leading_names)
    warn(
        f"{predictor.name} is an older run with no novelty, the keenest sign of a shift. Calibrate it again for that.",
        kind="reference_without_novelty",
    )
    probabilities = [list(row.probabilities.values()) for row in _saved_test_rows(predictor)]
    require(set(map(len, probabilities)) == {classes}, f"The saved rows of {predictor.name} do not fit its classes.")
    reference = Reference(Histograms.of(np.argmax(probabilities, -1), np.max(probabilities, -1), None, classes))
    return lambda _: reference


def _kept_categories(model: ModelLike, predictor: Predictor) -> dict[str, list[str]]:
    """The calibration rows' cells in the user's columns that the run kept. `train` keeps only its test rows'."""
    if "report" not in predictor.calibration.row_counts:
        return {}
    if isinstance(model, Model) and model._reported:
        examples = model._reported["test"].examples
    elif predictor.run is not None:
        examples = read_splits(predictor.run, predictor.calibration.link).examples["test"]
    else:
        return {}
    return {title: [cells[row] for row in examples.rows.tolist()] for title, cells in examples.categories.items()}


def _saved_test_rows(predictor: Predictor) -> Iterable[SavedRow]:
    return () if predictor.run is None else saved_rows(predictor.run, "test")
