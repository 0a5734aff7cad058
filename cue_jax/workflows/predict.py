"""`cue-jax predict`: a label, probabilities and the abstain decision for each row, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cue_jax import files
from cue_jax.data.columns import Texts
from cue_jax.data.examples import Entry, report_truncated
from cue_jax.data.logits import read_logits
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import open_table
from cue_jax.data.table import Row, Table
from cue_jax.data.writing import write_records, write_rows
from cue_jax.devices import hosts
from cue_jax.devices.progress import progress
from cue_jax.errors import require
from cue_jax.methods.mc_dropout import MCDropout
from cue_jax.prediction import inputs
from cue_jax.prediction.predictions import Prediction, calibration_for_logits, predict_logits, predict_texts
from cue_jax.prediction.predictor import Location, Predictor

Result = TypeVar("Result")

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_CSV_SUFFIXES = (".csv", ".tsv")
_ROWS_A_CHUNK = 4096


class Predicted(NamedTuple):
    """The input's header, and each of its rows with a result, or None if it was skipped."""

    header: Sequence[str]
    rows: Iterator[tuple[Entry, Prediction | None]]


def predict(
    model: files.PathLike,
    data: files.PathLike | None = None,
    *,
    out: files.PathLike,
    logits: files.PathLike | None = None,
    mc_dropout: MCDropout | None = None,
    seed: int = 0,
    dtype: str = "float32",
    reading: ReadOptions | None = None,
) -> None:
    """Write a row to `out` for each row of `data`, or of `logits` for a run calibrated from logits.

    `out` is JSON Lines, or CSV with the input's own columns kept. For texts in memory, see `load`.
    """
    inputs.require_one_source(model, data, logits)
    check_output(out, data or logits)
    write_predictions(out, predictions(model, data, logits, mc_dropout, seed, dtype, reading or ReadOptions()))


def check_output(out: files.PathLike, source: files.PathLike | None) -> None:
    inputs.output_path(out, JSON_SUFFIXES + _CSV_SUFFIXES, source)


def predictions(
    model: files.PathLike,
    data: files.PathLike | Table | None,
    logits: files.PathLike | None,
    mc_dropout: MCDropout | None,
    seed: int,
    dtype: str,
    reading: ReadOptions,
) -> Predicted:
    location = Location.open(model)
    require(seed >= 0, "--seed must not be negative.")
    if data is None:
        assert logits is not None
        require(mc_dropout is None, "MC dropout runs the model, so it cannot be used on saved logits.")
        read = read_logits(logits, reading)
        calibration = calibration_for_logits(location, read.logits.shape[1])
        results = predict_logits(
            calibration.scaled(read.logits), calibration, calibration.classes, np.zeros(len(read.logits), bool)
        )
        rows = (
            Entry(Row(line, [number]), texts, None)
            for number, (line, texts) in enumerate(zip(read.lines, read.texts, strict=True))
        )
        return Predicted(["row"], zip(rows, results, strict=True))
    table = data if isinstance(data, Table) else open_table(data, reading, labelled=False)
    predictor = Predictor.load(location, dtype=dtype)
    return Predicted(
        table.header,
        by_row(
            location,
            predictor,
            table,
            reading,
            _ROWS_A_CHUNK,
            lambda texts: predict_texts(predictor, texts, mc_dropout, seed),
        ),
    )


def by_row(
    location: Location,
    predictor: Predictor,
    table: Table,
    reading: ReadOptions,
    size: int,
    run: Callable[[Sequence[Texts]], Sequence[Result]],
) -> Iterator[tuple[Entry, Result | None]]:
    """Apply `run` to the usable rows, a chunk at a time."""
    done = truncated = 0
    with progress("Rows done", None) as update:
        for chunk in inputs.chunks(table, reading, size):
            usable = [entry.texts for entry in chunk if entry.problem is None]
            if usable and not done:
                inputs.warn_of_other_shape(location, usable[0], table.name)
            results: Sequence[Any] = run(usable)
            done, truncated, remaining = (
                done + len(chunk),
                truncated + sum(each.truncated for each in results),
                iter(results),
            )
            yield from ((entry, None if entry.problem else next(remaining)) for entry in chunk)
            update(done)
    report_truncated(truncated, done, table.name, predictor.tokenizer.max_length)


def as_records(rows: Iterable[tuple[Entry, Any]]) -> Iterator[dict[str, Any]]:
    blank = {"label": None, "probabilities": None, "logits": None, "abstain": True}
    for number, (entry, result) in enumerate(rows):
        yield {"row": number, **(blank | {"skipped": entry.problem} if result is None else result.to_json())}


def write_on_primary(rows: Iterable[Any], write: Callable[[], None]) -> None:
    """Every host has to draw the rows, as computing them takes all the devices."""
    if hosts.is_primary():
        write()
    else:
        for _ in rows:
            pass


def write_predictions(out: files.PathLike, predicted: Predicted) -> None:
    path = files.as_path(out)
    if path.suffix.lower() in _CSV_SUFFIXES:
        write_on_primary(predicted.rows, lambda: write_rows(path, _as_cells(predicted)))
    else:
        write_on_primary(predicted.rows, lambda: write_records(path, as_records(predicted.rows)))


def _as_cells(predicted: Predicted) -> Iterator[list[Any]]:
    # The new columns depend on a prediction, and the first rows may all have been skipped.
    start = []
    for row in predicted.rows:
        start.append(row)
        if row[1] is not None:
            break
    ours, theirs = [*_columns(start[-1][1]), "note"], list(predicted.header)
    prefix = ""
    while {prefix + name for name in ours} & set(theirs):
        prefix += "cue_"
    yield theirs + [prefix + name for name in ours]
    for entry, prediction in itertools.chain(start, predicted.rows):
        cells = list(entry.row.cells)
        own, extra = ((cells + [""] * len(theirs))[: len(theirs)], [cell for cell in cells[len(theirs) :] if cell])
        note = f"skipped: {entry.problem}" if prediction is None else "truncated" * prediction.truncated
        values = _columns(prediction) | {
            "note": note + (f"; further cells: {extra}" if prediction is None and extra else "")
        }
        yield own + [values.get(name) for name in ours]


def _columns(prediction: Prediction | None) -> dict[str, Any]:
    if prediction is None:
        return {"predicted_label": None, "confidence": None, "abstain": True}
    columns = {
        "predicted_label": prediction.label,
        "confidence": round(prediction.confidence, 6),
        "abstain": prediction.abstain,
    }
    columns |= {f"probability_{label}": round(value, 6) for label, value in prediction.probabilities.items()}
    if prediction.label_set is not None:
        columns["label_set"] = " | ".join(prediction.label_set)
    scores = prediction.mc_dropout or {}
    return columns | {
        f"mc_dropout_{name}": round(value, 6) for name, value in scores.items() if name != "probabilities"
    }
