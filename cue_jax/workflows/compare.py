"""`cue-jax compare`: two models side by side, on fresh rows or on the test rows that two runs have kept."""

import os
from typing import Any

from cue_jax import files
from cue_jax.api.model import ModelLike, open_predictor
from cue_jax.calibration.calibrators.base import RAW
from cue_jax.calibration.fitted import Calibration
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows
from cue_jax.data.slices import By
from cue_jax.data.writing import write_rows
from cue_jax.errors import InputError, require
from cue_jax.metrics.paired import Side, measure_pair
from cue_jax.models.links import Link
from cue_jax.notices import keeping_warnings, kept_warnings, warn
from cue_jax.prediction.predictor import Predictor
from cue_jax.records import Json
from cue_jax.report.comparison import Compared, ComparedRun, Comparison
from cue_jax.runs import run_folder
from cue_jax.runs.identity import logits_fingerprint
from cue_jax.runs.stored_results import read_method
from cue_jax.spelling import flag
from cue_jax.sweeps.cells import model_of_cell
from cue_jax.workflows.compare_on_rows import FreshRows, compare_on_rows


def compare(
    first: ModelLike,
    second: ModelLike,
    data: Rows = None,
    *,
    out: files.PathLike | None = None,
    logits: Rows = None,
    second_logits: Rows = None,
    labels: Any = None,
    by: By = None,
    raw: bool = False,
    seed: int = 0,
    reading: ReadOptions | None = None,
) -> Json:
    """Put two models side by side on the same rows, and say whether to switch from the first to the second.

    Rows that fitted either are left out. Without labels, it finds the rows whose decision changes. Without any rows,
    it compares the probabilities of two runs on the test rows that they share.

    Args:
        first: The model in use: a run folder, a Hugging Face folder, a hub name, a sweep's cell or a `Model`.
        second: Another. Differences are this one's figure less the first's.
        data: Fresh rows, with labels or without: a file's path, a table in memory, or a list of texts.
        out: A folder for `compare.json`, `report.html` and `parted_rows.csv`.
        logits: In place of `data`: saved logits, with any labels.
        second_logits: The second model's logits for the same rows, if they are not the first's.
        labels: One label a row, for rows in memory that have no label column.
        by: As in `evaluate`.
        raw: Compare the models as they were trained, without their calibrators and rules.
        seed: Fixes the resamples behind the intervals.
        reading: Settles what the rows leave open, such as which column holds the label.

    Returns:
        The "verdict" in words and, with rows, whether to "switch", which is None if they do not tell. Under "splits",
        for "test" and any "ood": the figures of "first" and of "second", their "differences" with paired 95%
        intervals, and under "parted" the rows that get different labels. Without labels, "changed" has the rows.

    Example:
        >>> import cue_jax
        >>> for name in ("temperature", "matrix"):
        ...     _ = cue_jax.calibrate("my-model", "labelled.csv", calibrator=name, out=name)
        >>> sorted(cue_jax.compare("temperature", "matrix")["splits"]["test"]["differences"]["nll"])
        ['difference', 'interval']
    """
    rows = FreshRows.of(data, logits, second_logits, labels, reading or ReadOptions(), by)
    return compare_models(first, second, rows, out=out, raw=raw, seed=seed).to_json()


@keeping_warnings()
def compare_models(
    first: ModelLike, second: ModelLike, rows: FreshRows | None, *, out: files.PathLike | None, raw: bool, seed: int
) -> Compared:
    """`compare`, with a typed result."""
    require(seed >= 0, f"{flag('--seed')} must not be negative.")
    comparison: Compared
    if rows is None:
        comparison = _compare_kept_rows(first, second, raw=raw, seed=seed)
    else:
        predictors = _predictor(first, raw=raw), _predictor(second, raw=raw)
        _require_one_link(*(predictor.calibration.link for predictor in predictors))
        comparison = compare_on_rows(*predictors, rows, seed)
    if out is None:
        return comparison

    run_identity = {"raw": raw, "seed": seed, **comparison.identity}
    inputs = [] if rows is None else [rows.data, *(rows.logits or ())]
    claimed = run_folder.claim(out, "compare", run_identity, inputs=inputs)
    with claimed as folder, run_folder.writing_results(folder) as scratch:
        write_rows(scratch / run_folder.PARTED_ROWS, comparison.row_cells())
        if comparison.slice_grids():
            write_rows(scratch / run_folder.SLICES, comparison.slice_cells())
        else:
            run_folder.drop_slices(folder)
        files.write_text(scratch / run_folder.REPORT, comparison.page())
        files.write_json(scratch / run_folder.COMPARED, comparison.to_json(with_texts=False))
    return comparison


def _predictor(model: ModelLike, *, raw: bool) -> Predictor:
    if isinstance(model, str | os.PathLike):
        model = model_of_cell(files.as_path(model)) or model
    predictor = open_predictor(model)
    if not raw:
        return predictor
    given = predictor.calibration
    # It still knows the rows that fitted it.
    return predictor.with_calibration(Calibration(classes=given.classes, link=given.link, kept=given.kept))


def _require_one_link(first: Link, second: Link) -> None:
    require(first == second, "Only one of the two is multi-label, so they cannot be compared.")


def _compare_kept_rows(first: ModelLike, second: ModelLike, *, raw: bool, seed: int) -> Comparison:
    """No model is loaded."""
    first_run, link, first_splits = _open(first, raw=raw)
    second_run, second_link, second_splits = _open(second, raw=raw)
    _require_one_link(link, second_link)

    splits = {}
    for name in first_splits | second_splits:
        paired = None
        if name in first_splits and name in second_splits:
            paired = measure_pair(name, first_splits[name], second_splits[name], seed)
        if paired is not None:
            splits[name] = paired
            continue
        require(
            name != "test",
            f"{first} and {second} share no test row. Pass fresh rows with {flag('--data')}.",
        )
        warn(f"The runs share no {name} row, so that split is left out.", kind="split_not_shared", split=name)
    identity = {
        "first": logits_fingerprint(first_splits["test"].logits),
        "second": logits_fingerprint(second_splits["test"].logits),
    }
    return Comparison(
        link=link, first=first_run, second=second_run, identity=identity, splits=splits, warnings=kept_warnings()
    )


def _open(run: ModelLike, *, raw: bool) -> tuple[ComparedRun, Link, dict[str, Side]]:
    if not (isinstance(run, str | os.PathLike) and run_folder.is_run(files.as_path(run))):
        raise InputError(
            f"{run if files.is_path(run) else type(run).__name__} is not a run folder, so it has no test rows of its "
            f"own. Pass rows with {flag('--data')}."
        )
    calibration = Predictor.open(run).calibration
    compared = ComparedRun(os.fspath(run), RAW if raw else calibration.method)
    splits = read_method(files.as_path(run), compared.method, calibration.link)
    sides = {name: Side(compared.run, examples, logits) for name, (examples, logits) in splits.items()}
    return compared, calibration.link, sides
