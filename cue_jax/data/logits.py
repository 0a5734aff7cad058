"""Reads any model's saved logits, from JSON Lines, `.npz` or memory."""

import json
import logging
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cue_jax import files
from cue_jax.data import labels as labelling
from cue_jax.data.examples import Examples, report_skipped
from cue_jax.data.formats import memory
from cue_jax.data.formats.json import records
from cue_jax.data.formats.source import Source
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import Rows, open_source
from cue_jax.data.table import Table, as_text, simplified
from cue_jax.errors import InputError, listing, require

logger = logging.getLogger(__name__)

# `true` comes first: files that have it use `label` for the prediction.
_LABEL_KEYS = ("true", "label", "labels")


class SavedLogits(NamedTuple):
    table: Table
    logits: np.ndarray
    lines: list[int]
    labels: list[Any]
    texts: list[tuple[str, ...]]
    classes: tuple[str, ...]
    # Each record's `row`, where it has one.
    numbers: Sequence[Any] = ()


def read_logits(given: Rows, options: ReadOptions, labels: Any = None) -> SavedLogits:
    """`labels`, one a row, take the place of any that come with the logits."""
    saved = _from_file(open_source(given), options) if files.is_path(given) else _from_memory(given, options)
    logits, name, place = saved.logits, saved.table.name, saved.table.place
    if labels is not None:
        saved = saved._replace(labels=memory.column(labels, "`labels`"))
        require(
            len(saved.labels) == len(logits),
            f"{name} has {len(logits):,} rows, but `labels` has {len(saved.labels):,}.",
        )
    require(len(logits), f"{name} has no rows.")
    require(logits.shape[1] > 1, f"{name} has one logit a row, and needs one for each class: write z as [0, z].")
    unusable = np.flatnonzero(~np.isfinite(logits).all(-1))
    if len(unusable):
        raise InputError(f"{place(saved.lines[unusable[0]])} has a logit that is NaN, infinite or missing.")
    if len(logits) > 9 and (logits >= 0).all() and np.allclose(logits.sum(-1), 1, atol=1e-3):
        logger.warning("%s looks like probabilities, but is read as logits. If so, save their logarithms.", name)
    nameless = tuple(f"LABEL_{index}" for index in range(logits.shape[1]))
    return saved._replace(classes=saved.classes if len(saved.classes) == len(nameless) else nameless)


def labelled_logits(
    saved: SavedLogits, options: ReadOptions, classes: tuple[str, ...] | None = None
) -> tuple[Examples, np.ndarray]:
    """The rows that have a gold label, and their logits."""
    table = saved.table
    require(
        any(label is not None for label in saved.labels),
        f"{table.name} has no gold labels; "
        + (
            "pass `labels`."
            if table.in_memory
            else "each row needs `label` or `true` (in the output of `predict`, `true`)."
        ),
    )
    classes = classes or labelling.named_classes(saved.classes, options.label_map)
    matcher = labelling.Matcher(classes, options.label_map)
    known: dict[Any, int] = {}
    labels = np.empty(len(saved.labels), int)
    for row, cell in enumerate(saved.labels):
        key = str(cell)
        if key not in known:
            try:
                index = matcher.index(labelling.label_text(cell))
            except InputError as error:
                raise InputError(f"{table.place(saved.lines[row])}: {error}") from None
            known[key] = -1 if index is None else index
        labels[row] = known[key]
    rows, missing = np.flatnonzero(labels >= 0), [saved.lines[row] for row in np.flatnonzero(labels < 0)]
    require(len(rows), f"{table.name} has no usable row: none has a gold label.")
    skipped = {labelling.NO_LABEL: missing} if missing else {}
    report_skipped(table, skipped, len(labels))
    by_number = not options.label_map and all(key.lstrip("-").isdecimal() for key in known)
    texts = [saved.texts[row] for row in rows]
    return Examples(table.name, texts, labels[rows], rows, classes, skipped, by_number), saved.logits[rows]


def _no_rows() -> Iterator[Any]:
    return iter(())


def _from_file(source: Source, options: ReadOptions) -> SavedLogits:
    if not source.start().startswith(b"PK"):
        found = records(source.decoded(options.encoding), json.JSONDecoder(strict=False))
        return _from_records(Table(source.name, (), _no_rows), found, options)
    try:
        with source.binary() as stream, np.load(stream, allow_pickle=False) as archive:
            arrays = {key: archive[key] for key in archive.files}
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{source.name} is damaged, or holds more than plain arrays: {error}.") from error
    return _from_arrays(source.name, arrays, options, first_row=1)


def _from_memory(given: Any, options: ReadOptions) -> SavedLogits:
    if isinstance(given, Mapping):
        return _from_arrays("`logits`", given, options, first_row=0)
    if not memory.has_columns(given):
        return _from_arrays("`logits`", {"logits": given}, options, first_row=0)
    table = memory.read(given, "`logits`")
    require(
        "logits" in map(simplified, table.header),
        f"`logits` has no column named logits; it has {listing(table.header)}. "
        "If each class has a column, pass an array of only those.",
    )
    found = ((row.line, dict(zip(table.header, row.cells, strict=True))) for row in table.rows())
    return _from_records(table, found, options)


def _from_records(table: Table, found: Iterable[tuple[int, dict[str, Any]]], options: ReadOptions) -> SavedLogits:
    keys = (simplified(options.label_column),) if options.label_column else _LABEL_KEYS
    logits: list[np.ndarray] = []
    lines, labels, texts, numbers = [], [], [], []
    classes: tuple[str, ...] = ()
    for line, record in found:
        record = {simplified(key): value for key, value in record.items()}
        require("logits" in record, f"{table.place(line)} has no `logits`; its keys are {listing(record)}.")
        logits.append(_numbers(record["logits"], table.place(line)))
        require(
            logits[-1].ndim == 1 and len(logits[-1]) == len(logits[0]),
            f"{table.place(line)}: `logits` should be a list of numbers, as long in every row.",
        )
        is_prediction = "abstain" in record and not options.label_column
        labels.append(next((record[key] for key in keys[: 1 if is_prediction else None] if key in record), None))
        fields = record.get("texts") if isinstance(record.get("texts"), list) else [record.get("text")]
        texts.append(tuple(as_text(field) for field in fields or () if field is not None))
        lines.append(line)
        numbers.append(record.get("row"))
        if not classes and isinstance(record.get("probabilities"), dict):
            classes = tuple(record["probabilities"])
    return SavedLogits(table, np.array(logits), lines, labels, texts, classes, numbers)


def _from_arrays(name: str, given: Mapping[str, Any], options: ReadOptions, *, first_row: int) -> SavedLogits:
    arrays = {simplified(str(key)): values for key, values in given.items()}
    require("logits" in arrays, f"{name} has no array `logits`; it holds {listing(arrays)}.")
    logits = _numbers(arrays["logits"], name)
    require(logits.ndim == 2, f"{name}: the logits have shape {logits.shape}, not (rows, classes).")
    keys = (simplified(options.label_column),) if options.label_column else _LABEL_KEYS
    labels = np.asarray(next((arrays[key] for key in keys if key in arrays), np.full(len(logits), None)))
    require(
        labels.size == len(logits),
        f"{name}: the labels have shape {labels.shape}, but there are {len(logits):,} rows of logits.",
    )
    classes = tuple(map(as_text, np.ravel(arrays.get("classes", ())).tolist()))
    lines, cells = list(range(first_row, first_row + len(logits))), memory.column(labels.ravel(), name)
    return SavedLogits(
        Table(name, (), _no_rows, "row", in_memory=not first_row), logits, lines, cells, [()] * len(logits), classes
    )


def _numbers(values: Any, place: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{place}: the logits should be only numbers, as many in every row ({error!s:.100})."
        ) from error
