"""Reads any model's saved logits, from JSON Lines, `.npz` or memory."""

import dataclasses
import functools
import itertools
import json
import logging
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from cue_jax import files
from cue_jax.data import review_files
from cue_jax.data.entries import counted
from cue_jax.data.formats import memory
from cue_jax.data.formats.input_file import InputFile
from cue_jax.data.formats.json import records
from cue_jax.data.labels import are_nameless, label_text
from cue_jax.data.named_logits import NamedColumns, classes_named
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.reading import Rows, end_to_end, open_file, open_table, parts_of, source_name
from cue_jax.data.table import Row, Table, as_text, require_within, simplified
from cue_jax.data.usual_titles import LOGITS_COLUMN, OWN_PREFIX
from cue_jax.data.writing import fitted_to
from cue_jax.errors import InputError, cause_of, listing, require
from cue_jax.notices import warn
from cue_jax.records import Json

logger = logging.getLogger(__name__)

# `true` comes first: files that have it use `label` for the prediction.
_LABEL_KEYS = ("true", "label", "labels")
_LOGITS_A_PART = 16_384
# Every row has the same few keys.
_simplified_key = functools.lru_cache(256)(simplified)


class SavedLogits(NamedTuple):
    """Rows of logits, of shape (rows, classes), with what was saved beside each."""

    table: Table
    logits: np.ndarray
    lines: list[int]
    # As they were saved, or None.
    labels: list[Any]
    texts: list[tuple[str, ...]]
    classes: tuple[str, ...]
    # Each record's `row`, where it has one.
    numbers: Sequence[Any] = ()


class _Record(NamedTuple):
    line: int
    logits: np.ndarray
    label: Any
    texts: tuple[str, ...]
    number: Any


# Reads the rows from the start, in parts of bounded size. A part has the class names that were found up to its end.
_Parts = Callable[[], Iterator[SavedLogits]]


def read_logits(
    given: Rows, options: ReadOptions, labels: Any = None, *, known: Sequence[str] = (), announce: bool = True
) -> SavedLogits:
    """All the rows, checked. `labels`, one a row, take the place of any that come with the logits.

    `known` has a model's classes, for rows that name only a few.
    """
    sources = parts_of(given, "`logits`").values()
    of_sources = [_joined(list(_parts(source, options, known)())) for source in sources]
    saved = of_sources[0] if len(of_sources) == 1 else _as_one(source_name(given, "`logits`"), of_sources, options)
    if labels is not None:
        saved = saved._replace(labels=memory.column(labels, "`labels`"))
        require(
            len(saved.labels) == len(saved.logits),
            f"{saved.table.name} has {len(saved.logits):,} rows, but `labels` has {len(saved.labels):,}.",
        )
    return _checked([saved], announce=announce and files.is_path(given))


def stream_logits(given: Rows, options: ReadOptions, known: Sequence[str]) -> tuple[SavedLogits, Iterator[SavedLogits]]:
    """The last part, which names the classes, and all the parts again. Every row is checked before any is drawn."""
    parts = _parts(given, options, known)
    return _checked(parts(), announce=files.is_path(given)), parts()


def _joined(parts: Sequence[SavedLogits]) -> SavedLogits:
    chained = itertools.chain.from_iterable
    return parts[-1]._replace(
        logits=np.concatenate([part.logits for part in parts]),
        lines=list(chained(part.lines for part in parts)),
        labels=list(chained(part.labels for part in parts)),
        texts=list(chained(part.texts for part in parts)),
        numbers=list(chained(part.numbers for part in parts)),
    )


def _as_one(name: str, sources: Sequence[SavedLogits], options: ReadOptions) -> SavedLogits:
    """The rows of several files, with their other columns side by side and their rows counted through."""
    sources = [_checked([saved], announce=False) for saved in sources]
    named = next((saved for saved in sources if not are_nameless(saved.classes)), sources[0])
    for saved in sources:
        require(
            saved.classes == named.classes
            or (are_nameless(saved.classes) and len(saved.classes) == len(named.classes)),
            f"{saved.table.name} has logits for {listing(saved.classes)}, but {named.table.name} for "
            f"{listing(named.classes)}, so they cannot be read as one.",
        )
    table = end_to_end(name, [_other_columns(saved, options) for saved in sources], by_title=True)
    joined = _joined(sources)
    return joined._replace(table=table, lines=list(range(1, len(joined.lines) + 1)), classes=named.classes, numbers=())


def _other_columns(saved: SavedLogits, options: ReadOptions) -> Table:
    """The table without the texts, the labels and what we added, and with a row for each row of logits."""
    table, layout = saved.table, review_files.layout_of(saved.table)
    used = {"text", "texts", *_label_keys(options), *map(simplified, (*layout.texts, *layout.choices, *layout.labels))}
    kept = [
        index
        for index, title in enumerate(table.header)
        if simplified(title) not in used and not title.startswith(OWN_PREFIX)
    ]

    def rows() -> Iterator[Row]:
        for line, cells in table.rows() if table.header else ((line, ()) for line in saved.lines):
            whole = fitted_to(table.header, cells)
            yield Row(line, [whole[index] for index in kept])

    return dataclasses.replace(table, header=[table.header[index] for index in kept], rows=rows)


def _checked(parts: Iterable[SavedLogits], *, announce: bool) -> SavedLogits:
    """The last part, with a name for each class, after checks on every part."""
    rows = 0
    first_label = None
    are_probabilities = True
    for saved in parts:
        logits = saved.logits
        name = saved.table.name
        require(len(logits), f"{name} has no rows.")
        count = logits.shape[1]
        require(
            count > 1,
            f"{name} has one logit a row, and needs one for each class: write z as [0, z], and name both classes.",
        )
        # Minus infinity is a class that is ruled out, so it passes while another is left.
        unusable = np.flatnonzero(~np.isfinite(logits.max(-1)))
        if len(unusable):
            place = saved.table.place(saved.lines[unusable[0]])
            raise InputError(f"{place} has a logit that is NaN, infinite or missing.")
        are_probabilities &= bool((logits >= 0).all()) and np.allclose(logits.sum(-1), 1, atol=_rounding(count))
        if not rows:
            first_label = saved.labels[0]
        rows += len(logits)

    classes = saved.classes or tuple(f"LABEL_{index}" for index in range(count))
    require(
        len(classes) == count, f"{name} names {len(classes)} classes, {listing(classes)}, for {count} logits a row."
    )
    require(len(set(classes)) == count, f"{name} has class names that repeat: {listing(classes)}.")
    if announce:
        example = "" if first_label is None else f" Label: as in {label_text(first_label)!r:.40}."
        form = saved.table.form
        logger.info("%s: read as %s, %s. Logits: for %s.%s", name, form, counted(rows), listing(classes, 5), example)
    if are_probabilities and rows > 9:
        warn(
            f"{name} looks like probabilities, but is read as logits. If so, save their logarithms.",
            kind="probabilities_as_logits",
            rows=rows,
        )
    return saved._replace(classes=classes)


def _rounding(count: int) -> float:
    """How far from 1 probabilities can sum that were saved with two decimals."""
    return min(0.005 * count, 0.05) + 1e-6


def _no_rows() -> Iterator[Any]:
    return iter(())


def _parts(given: Rows, options: ReadOptions, known: Sequence[str]) -> _Parts:
    if not files.is_path(given):
        return _from_memory(given, options, known)
    file = open_file(given, options.size_limit)
    if review_files.has_logits(file.start(1 << 16)):
        return _from_our_file(given, options, known)
    if not file.start().startswith(b"PK"):
        return functools.partial(_from_json, file.decoded(options.encoding), options, known)
    try:
        with file.binary() as stream, np.load(stream, allow_pickle=False) as archive:
            unpacked = sum(member.file_size for member in archive.zip.infolist())
            require_within(file.size_limit, file.name, size=unpacked)
            arrays = {key: archive[key] for key in archive.files}
    except InputError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file.name} is damaged, or holds more than plain arrays: {error}. Save names with `.astype(str)`."
        ) from error
    return _from_arrays(file.name, arrays, options, first_row=1)


def _from_our_file(given: Rows, options: ReadOptions, known: Sequence[str]) -> _Parts:
    """The parts of a review or a sample, as a file or as a data frame of one."""
    table = open_table(given, options, labelled=True, name="`logits`")
    return lambda: _from_records(table, lambda: review_files.logit_records(table), ReadOptions(), known)


def _from_json(file: InputFile, options: ReadOptions, known: Sequence[str]) -> Iterator[SavedLogits]:
    """The parts of a JSON file. Their table has the user's other keys, which are read again only if wanted."""
    read_records = functools.partial(records, file, options, json.JSONDecoder(strict=False))
    keys: dict[str, None] = {}

    def noting_keys() -> Iterator[tuple[int, Json]]:
        for line, record in read_records():
            keys.update(dict.fromkeys(record))
            yield line, record

    def rows(header: Sequence[str]) -> Iterator[Row]:
        return (Row(line, list(map(record.get, header))) for line, record in read_records())

    table = Table(file.name, (), _no_rows, form=file.described("JSON Lines"))
    for part in _from_records(table, noting_keys, options, known):
        header = [key for key in keys if simplified(key) not in ("logits", "probabilities", "classes")]
        other_columns = dataclasses.replace(table, header=header, rows=functools.partial(rows, header))
        yield part._replace(table=other_columns)


def _from_memory(given: Any, options: ReadOptions, known: Sequence[str]) -> _Parts:
    if isinstance(given, list) and given and isinstance(given[0], Mapping):
        return _from_objects(given, options, known)
    if isinstance(given, Mapping):
        return _from_arrays("`logits`", given, options, first_row=0)
    if not memory.has_columns(given):
        return _from_arrays("`logits`", {"logits": given}, options, first_row=0)
    table = memory.read(given, "`logits`")
    if LOGITS_COLUMN in table.header:
        return _from_our_file(table, options, known)
    require(
        "logits" in map(simplified, table.header),
        f"`logits` has no column named logits; it has {listing(table.header)}. "
        "If each class has a column, pass an array of only those.",
    )

    def as_records() -> Iterator[tuple[int, Json]]:
        for line, cells in table.rows():
            yield line, dict(zip(table.header, cells, strict=True))

    return lambda: _from_records(table, as_records, options, known)


def _from_objects(given: Sequence[Any], options: ReadOptions, known: Sequence[str]) -> _Parts:
    """The parts of a list of dictionaries: records, or each row's log-probabilities by class name."""
    require(
        all(isinstance(row, Mapping) for row in given), "`logits` should have a dictionary in every row, or in none."
    )
    are_records = "logits" in (simplified(str(key)) for key in given[0])
    objects = [{str(key): value for key, value in row.items()} if are_records else {"logits": row} for row in given]
    header = list(dict.fromkeys(itertools.chain.from_iterable(objects)))

    def rows() -> Iterator[Row]:
        return (Row(line, list(map(record.get, header))) for line, record in enumerate(objects))

    table = Table("`logits`", header, rows, "row", in_memory=True)
    return lambda: _from_records(table, lambda: enumerate(objects), options, known)


def _from_records(
    table: Table, objects: Callable[[], Iterable[tuple[int, Json]]], options: ReadOptions, known: Sequence[str]
) -> Iterator[SavedLogits]:
    """The parts of JSON objects that each hold one row, and come with their lines."""
    pending: list[_Record] = []
    classes: tuple[str, ...] = ()
    width = None
    named_columns = None
    for line, as_saved in objects():
        if width and len(pending) * width >= _LOGITS_A_PART:
            yield _as_part(table, pending, classes)
            pending = []
        place = table.place(line)
        fields = _fields(as_saved)
        require("logits" in fields, f"{place} has no `logits`; its keys are {listing(fields)}.")
        values = fields["logits"]
        if isinstance(values, Mapping):
            if named_columns is None:
                classes = classes or _classes_in(fields) or _named_classes(table, objects(), options, known)
                named_columns = NamedColumns(classes, options.label_map)
            values = named_columns.row(values, place)
        logits = _numbers(values, place)
        if width is None:
            width = logits.size
        require(logits.shape == (width,), f"{place}: `logits` should be a list of numbers, as long in every row.")
        pending.append(_Record(line, logits, _label_in(fields, options), _texts_in(fields), fields.get("row")))

        names = _classes_in(fields)
        classes = classes or names
        if names and names != classes:
            raise InputError(f"{place} has the classes {listing(names)}, after {listing(classes)}.")
    yield _as_part(table, pending, classes)


def _fields(record: Json) -> Json:
    return {_simplified_key(key): value for key, value in record.items()}


def _named_classes(
    table: Table, objects: Iterable[tuple[int, Json]], options: ReadOptions, known: Sequence[str]
) -> tuple[str, ...]:
    """The classes of rows that each name only a few. Finding them takes a pass over all the rows."""
    rows = ((fields.get("logits"), _label_in(fields, options)) for fields in (_fields(record) for _, record in objects))
    return classes_named(rows, known, options.label_map, table.name)


def _as_part(table: Table, rows: Sequence[_Record], classes: tuple[str, ...]) -> SavedLogits:
    return SavedLogits(
        table=table,
        logits=np.array([row.logits for row in rows]),
        lines=[row.line for row in rows],
        labels=[row.label for row in rows],
        texts=[row.texts for row in rows],
        classes=classes,
        numbers=[row.number for row in rows],
    )


def _label_keys(options: ReadOptions) -> tuple[str, ...]:
    return (simplified(options.label_column),) if options.label_column else _LABEL_KEYS


def _label_in(fields: Json, options: ReadOptions) -> Any:
    keys = _label_keys(options)
    if "abstain" in fields:  # In the output of `predict`, `label` is never the gold label.
        keys = keys[:1]
    return next((fields[key] for key in keys if key in fields), None)


def _texts_in(fields: Json) -> tuple[str, ...]:
    texts = fields.get("texts")
    if not isinstance(texts, list):
        texts = [fields.get("text")]
    return tuple(as_text(text) for text in texts if text is not None)


def _classes_in(fields: Json) -> tuple[str, ...]:
    names = fields.get("probabilities")
    if not isinstance(names, dict):
        names = fields.get("classes")
    return tuple(map(as_text, names)) if isinstance(names, dict | list) else ()


def _from_arrays(name: str, given: Mapping[str, npt.ArrayLike], options: ReadOptions, *, first_row: int) -> _Parts:
    """The parts of named arrays. A file's rows count from 1, and those in memory from 0."""
    arrays = {simplified(str(key)): values for key, values in given.items()}
    require("logits" in arrays, f"{name} has no array `logits`; it holds {listing(arrays)}.")
    logits = _numbers(arrays["logits"], name)
    require(logits.ndim == 2, f"{name}: the logits have shape {logits.shape}, not (rows, classes).")
    label_keys = [key for key in _label_keys(options) if key in arrays]
    labels = np.asarray(arrays[label_keys[0]]) if label_keys else np.full(len(logits), None)
    is_indicators = labels.shape == logits.shape and logits.shape[1] > 1
    require(
        labels.size == len(logits) or is_indicators,
        f"{name}: the labels have shape {labels.shape}, but there are {len(logits):,} rows of logits.",
    )
    if not is_indicators:
        labels = labels.ravel()
    classes = tuple(map(as_text, np.ravel(arrays.get("classes", ())).tolist()))
    # Any other array with an entry for each row is a column, which may name the rows' groups.
    others = {key: np.asarray(arrays[key]) for key in arrays if key not in ("logits", "classes", *label_keys)}
    columns = {key: values.tolist() for key, values in others.items() if values.shape == (len(logits),)}

    def rows() -> Iterator[Row]:
        return itertools.starmap(Row, enumerate(zip(*columns.values(), strict=True), first_row))

    table = Table(name, list(columns), rows, "row", in_memory=not first_row, form="NumPy arrays")
    size = max(_LOGITS_A_PART // max(logits.shape[1], 1), 1)

    def part(start: int) -> SavedLogits:
        span = slice(start, start + size)
        lines = list(range(first_row, first_row + len(logits))[span])
        return SavedLogits(table, logits[span], lines, memory.column(labels[span], name), [()] * len(lines), classes)

    return lambda: map(part, range(0, max(len(logits), 1), size))


def _numbers(values: Any, place: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float32)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{place}: the logits should be only numbers, as many in every row ({cause_of(error)})."
        ) from error
