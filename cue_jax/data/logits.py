"""Reads any model's saved logits, from JSON Lines, `.npz` or memory."""

import dataclasses
import functools
import json
import logging
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cue_jax import files
from cue_jax.data.entries import counted
from cue_jax.data.formats import memory
from cue_jax.data.formats.json import records
from cue_jax.data.formats.source import Source
from cue_jax.data.labels import label_text
from cue_jax.data.options import ReadOptions
from cue_jax.data.reading import Rows, open_source
from cue_jax.data.table import Row, Table, as_text, require_within, simplified
from cue_jax.errors import InputError, listing, require
from cue_jax.notices import warn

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
    is_file = files.is_path(given)
    saved = _from_file(open_source(given, options.size_limit), options) if is_file else _from_memory(given, options)
    logits, name, place = saved.logits, saved.table.name, saved.table.place
    if labels is not None:
        saved = saved._replace(labels=memory.column(labels, "`labels`"))
        require(
            len(saved.labels) == len(logits),
            f"{name} has {len(logits):,} rows, but `labels` has {len(saved.labels):,}.",
        )
    require(len(logits), f"{name} has no rows.")
    count = logits.shape[1]
    require(
        count > 1,
        f"{name} has one logit a row, and needs one for each class: write z as [0, z], and name both classes.",
    )
    # Minus infinity is a class that is ruled out, so it passes while another is left.
    unusable = np.flatnonzero(~np.isfinite(logits.max(-1)))
    if len(unusable):
        raise InputError(f"{place(saved.lines[unusable[0]])} has a logit that is NaN, infinite or missing.")
    classes = saved.classes or tuple(f"LABEL_{index}" for index in range(count))
    require(
        len(classes) == count, f"{name} names {len(classes)} classes, {listing(classes)}, for {count} logits a row."
    )
    require(len(set(classes)) == count, f"{name} has class names that repeat: {listing(classes)}.")
    if is_file:
        logger.info("%s: read as %s", name, _described(saved, classes))
    if (logits >= 0).all() and np.allclose(logits.sum(-1), 1, atol=_rounding(count)) and len(logits) > 9:
        warn(f"{name} looks like probabilities, but is read as logits. If so, save their logarithms.")
    return saved._replace(classes=classes)


def _rounding(count: int) -> float:
    """How far from 1 probabilities can sum that were saved with two decimals."""
    return min(0.005 * count, 0.05) + 1e-6


def _described(saved: SavedLogits, classes: Sequence[str]) -> str:
    label = "" if saved.labels[0] is None else f" Label: as in {label_text(saved.labels[0])!r:.40}."
    return f"{saved.table.form}, {counted(len(saved.logits))}. Logits: for {listing(classes, 5)}.{label}"


def _no_rows() -> Iterator[Any]:
    return iter(())


def _from_file(source: Source, options: ReadOptions) -> SavedLogits:
    if not source.start().startswith(b"PK"):
        return _from_json(source.decoded(options.encoding), options)
    try:
        with source.binary() as stream, np.load(stream, allow_pickle=False) as archive:
            require_within(source.size_limit, source.name, size=sum(own.file_size for own in archive.zip.infolist()))
            arrays = {key: archive[key] for key in archive.files}
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.name} is damaged, or holds more than plain arrays: {error}. Save names with `.astype(str)`."
        ) from error
    return _from_arrays(source.name, arrays, options, first_row=1)


def _from_json(source: Source, options: ReadOptions) -> SavedLogits:
    """Its table has the user's other keys, which are read again only if they are wanted."""
    found, keys = functools.partial(records, source, options, json.JSONDecoder(strict=False)), dict[str, None]()

    def noted() -> Iterator[tuple[int, dict[str, Any]]]:
        for line, record in found():
            keys.update(dict.fromkeys(record))
            yield line, record

    saved = _from_records(Table(source.name, (), _no_rows, form="JSON Lines"), noted(), options)
    header = [key for key in keys if simplified(key) not in ("logits", "probabilities", "classes")]

    def rows() -> Iterator[Row]:
        return (Row(line, list(map(record.get, header))) for line, record in found())

    return saved._replace(table=dataclasses.replace(saved.table, header=header, rows=rows))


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
        names = record.get("probabilities") if isinstance(record.get("probabilities"), dict) else record.get("classes")
        if names and isinstance(names, dict | list):
            own = tuple(map(as_text, names))
            classes = classes or own
            if own != classes:
                raise InputError(f"{table.place(line)} has the classes {listing(own)}, after {listing(classes)}.")
    return SavedLogits(table, np.array(logits), lines, labels, texts, classes, numbers)


def _from_arrays(name: str, given: Mapping[str, Any], options: ReadOptions, *, first_row: int) -> SavedLogits:
    arrays = {simplified(str(key)): values for key, values in given.items()}
    require("logits" in arrays, f"{name} has no array `logits`; it holds {listing(arrays)}.")
    logits = _numbers(arrays["logits"], name)
    require(logits.ndim == 2, f"{name}: the logits have shape {logits.shape}, not (rows, classes).")
    keys = (simplified(options.label_column),) if options.label_column else _LABEL_KEYS
    labels = np.asarray(next((arrays[key] for key in keys if key in arrays), np.full(len(logits), None)))
    is_indicators = labels.shape == logits.shape and logits.shape[1] > 1
    require(
        labels.size == len(logits) or is_indicators,
        f"{name}: the labels have shape {labels.shape}, but there are {len(logits):,} rows of logits.",
    )
    classes = tuple(map(as_text, np.ravel(arrays.get("classes", ())).tolist()))
    lines, cells = (
        list(range(first_row, first_row + len(logits))),
        memory.column(labels if is_indicators else labels.ravel(), name),
    )
    return SavedLogits(
        Table(name, (), _no_rows, "row", in_memory=not first_row, form="NumPy arrays"),
        logits,
        lines,
        cells,
        [()] * len(logits),
        classes,
    )


def _numbers(values: Any, place: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{place}: the logits should be only numbers, as many in every row ({error!s:.100})."
        ) from error
