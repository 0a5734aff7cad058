"""The last step of `fit`, `train`, `calibrate` and `evaluate`: measure each split, and write the results."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from etils import epath

from cue_jax import files
from cue_jax.api.model import Model
from cue_jax.api.results import Results
from cue_jax.calibration.fitted import Calibration
from cue_jax.calibration.labelled_evidence import LabelledEvidence
from cue_jax.calibration.measurement import (
    MultiLabelSplit,
    Outputs,
    SingleLabelSplit,
    audited,
    decided_again,
    measure,
    other_limits,
)
from cue_jax.calibration.pipeline import without_rows
from cue_jax.calibration.splitting import Split
from cue_jax.data.slices import By, with_categories
from cue_jax.data.writing import write_rows
from cue_jax.devices import hosts
from cue_jax.notices import kept_warnings
from cue_jax.prediction.predictor import Origin, Predictor
from cue_jax.prediction.sources import Source
from cue_jax.report.highlights import Highlights, least_sure_rows
from cue_jax.report.run_report import report_page
from cue_jax.report.slices import slice_cells
from cue_jax.runs import run_folder
from cue_jax.runs.stored_calibration import finished_calibration, keep_calibration
from cue_jax.runs.stored_results import FitSummary, RunMetrics, write_splits


def report(
    command: str,
    predictor: Predictor,
    splits: Mapping[str, Outputs],
    folder: epath.Path | None,
    *,
    seed: int,
    not_held_out: Sequence[str] = (),
    model_name: str | None = None,
    explains: bool = True,
    fit: FitSummary | None = None,
    explained_by: Calibration | None = None,
    by: By = None,
) -> Results:
    """The results, which are also written if there is a folder. `not_held_out` has the rules that the test rows set."""
    calibration = predictor.calibration
    # `evaluate` fits nothing, so the rows and the calibration's warnings are not its own to keep or to give.
    has_fitted = command != "evaluate"
    if has_fitted:
        for warning in calibration.warnings:
            warning.warn(keep=False)

    def measured(outputs: Outputs) -> SingleLabelSplit | MultiLabelSplit:
        set_the_rule = bool(not_held_out)
        whole = not (has_fitted and set_the_rule)
        figures = measure(calibration, outputs, seed)
        return audited(figures, calibration, outputs, by, whole=whole, set_the_rule=set_the_rule)

    metrics = RunMetrics(
        command=command,
        model=model_name or predictor.name,
        calibration=calibration,
        warnings=kept_warnings(),
        not_held_out=not_held_out,
        fit=fit,
        limits=other_limits(calibration),
        splits={name: measured(outputs) for name, outputs in splits.items()},
    )
    highlights = Highlights.of(
        predictor.with_calibration(explained_by or calibration), splits, explains=explains and has_fitted
    )
    kept_splits = {
        name: dataclasses.replace(outputs, examples=with_categories(outputs.examples))
        for name, outputs in splits.items()
        if has_fitted
    }
    if folder is not None:
        hosts.on_primary(lambda: _write(folder, metrics, highlights, kept_splits))
    if has_fitted:
        predictor = dataclasses.replace(predictor, known_origin=Origin(metrics.model, splits["test"].examples.source))
    folder_name = None if folder is None else os.fspath(folder)
    return Results(metrics.to_json(), folder_name, metrics, highlights, Model(predictor, kept_splits))


def kept_in(folder: epath.Path | None, fitted: Calibration, outputs: Outputs) -> tuple[Calibration, Outputs]:
    """Save a calibration whose calibration set is reported on. A folder that has one already goes on with that."""
    fitted = dataclasses.replace(fitted, row_counts={**fitted.row_counts, "report": len(outputs.examples)})
    calibration = finished_calibration(folder, fitted.classes) or keep_calibration(folder, fitted)
    return calibration, decided_again(calibration, outputs)


def report_on_calibration_set(
    command: str,
    source: Source,
    rows: LabelledEvidence,
    split: Split,
    calibrated: tuple[Calibration, Outputs],
    folder: epath.Path | None,
    *,
    by: By,
    fit: FitSummary | None = None,
) -> Results:
    """The report calls that set its "test" split. Only the rules were fitted on its scores."""
    calibration, outputs = calibrated
    explained_by = calibration
    if split.folds and source.network is not None:
        # The final fit has seen the rows that are explained, and would be in no doubt about them.
        explained_by = without_rows(calibration, rows, split.fit, least_sure_rows(outputs))
    return report(
        command,
        Predictor(source.name, calibration, source.network, folder),
        {"test": outputs},
        folder,
        seed=calibration.settings.seed,
        not_held_out=[rule.key for rule in calibration.rules],
        fit=fit,
        explained_by=explained_by,
        by=by,
    )


def _write(folder: epath.Path, metrics: RunMetrics, highlights: Highlights, splits: Mapping[str, Outputs]) -> None:
    with run_folder.writing_results(folder) as scratch:
        write_splits(scratch, splits)
        if slices := metrics.splits["test"].slices:
            write_rows(scratch / run_folder.SLICES, slice_cells(slices))
        else:
            run_folder.drop_slices(folder)
        files.write_text(scratch / run_folder.REPORT, report_page(metrics, highlights))
        files.write_json(scratch / run_folder.METRICS, metrics.to_json())
