"""Rows that a program already holds: data frames, data sets, dicts of columns, lists of dicts, and arrays of texts."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cue_jax.data.columns import text_titles
from cue_jax.data.formats import arrow
from cue_jax.data.table import Row, Table, as_text
from cue_jax.errors import InputError, listing, require

# The column that `with_labels` adds.
GIVEN_LABELS = "labels given apart"

_TitledColumns = list[tuple[str, list[Any]]]


def read(data: Any, name: str) -> Table:
    """The table of these rows. Even an empty row is kept, so that results line up with the caller's."""
    columns = _columns(data, name)
    lengths = {title: len(cells) for title, cells in columns}
    require(
        len(set(lengths.values())) < 2,
        f"The columns of {name} differ in length: {listing(f'{title!r} has {n:,}' for title, n in lengths.items())}.",
    )
    header = [title for title, _ in columns]
    records = zip(*(cells for _, cells in columns), strict=True)
    rows = [Row(number, cells) for number, cells in enumerate(records)]
    # A Hugging Face data set names the integers in its label column.
    kinds = {title: getattr(kind, "feature", kind) for title, kind in _features(data).items()}
    class_names = {title: kind.names for title, kind in kinds.items() if hasattr(kind, "names")}
    index = data.index if _is_pandas(data) else None
    return Table(name, header, rows.__iter__, unit="row", class_names=class_names, in_memory=True, index=index)


def with_labels(table: Table, labels: Any, name: str) -> Table:
    """The table with one more column, `GIVEN_LABELS`. Labels go with rows by position."""
    require(table.in_memory, f"`labels` goes with rows in memory. {table.name} needs its labels in a column.")
    cells = column(labels, name)
    rows = list(table.rows())
    require(len(cells) == len(rows), f"{table.name} has {len(rows):,} rows, but {name} has {len(cells):,}.")
    rows = [Row(row.line, (*row.cells, label)) for row, label in zip(rows, cells, strict=True)]
    return dataclasses.replace(table, header=[*table.header, GIVEN_LABELS], rows=rows.__iter__)


def column(values: Any, name: str) -> list[Any]:
    """A list, an array or a series as a list of Python's own values."""
    is_sequence = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    require(
        is_sequence and not is_table(values) and getattr(values, "ndim", 1) > 0,
        f"{name} should be a list or an array with one value a row, not a {type(values).__name__}.",
    )
    return [_plain(cell) for cell in (values.tolist() if hasattr(values, "tolist") else values)]


def has_columns(data: Any) -> bool:
    """Whether it is a table or a list of dicts, and not a bare array."""
    is_records = isinstance(data, list | tuple) and any(isinstance(row, Mapping) for row in data[:1])
    return is_records or is_table(data)


def is_table(data: Any) -> bool:
    return hasattr(type(data), "columns") or bool(_features(data))


def _is_pandas(data: Any) -> bool:
    return hasattr(type(data), "iloc")


def _features(data: Any) -> Mapping[str, object]:
    """The types of a Hugging Face data set's columns. Anything else has none."""
    return (data.features or {}) if hasattr(type(data), "features") else {}


def _columns(data: Any, name: str) -> _TitledColumns:
    """Each column's title and cells. Tables are told by their methods, so that no library has to be imported."""
    if isinstance(data, Mapping):
        require(not any(map(_features, data.values())), f"{name} holds several splits, {listing(data)}. Pass one.")
        if any(isinstance(value, str) for value in data.values()):
            return _of_records([data])
        return [(str(title), column(cells, f"The column {title!r} of {name}")) for title, cells in data.items()]
    if _is_pandas(data) and data.ndim == 2:
        return [(str(title), column(cells, name)) for title, cells in data.items()]
    if hasattr(type(data), "to_dicts"):
        return [(series.name, _of_polars(series)) for series in data.get_columns()]
    if hasattr(type(data), "with_format") and hasattr(type(data), "num_rows"):
        data = _of_data_set(data)
    if hasattr(type(data), "to_pylist") and hasattr(type(data), "columns"):
        return [(title, column(arrow.cells(data[place]), name)) for place, title in enumerate(data.column_names)]
    if hasattr(type(data), "to_pylist"):
        data = data.to_pylist()
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise InputError(f"{name} should be a file's path, a table or a list of texts, not a {type(data).__name__}.")
    rows = list(data) if _features(data) else column(data, name)
    if not any(isinstance(row, Mapping) for row in rows):
        return _of_texts(rows)
    require(all(isinstance(row, Mapping) for row in rows), f"{name} mixes dicts with other kinds of row.")
    return _of_records(rows)


def _of_polars(series: Any) -> list[Any]:
    try:
        cells = series.to_list()
    except (ArithmeticError, ValueError):
        cells = arrow.cells(series.to_arrow())
    return [_plain(cell) for cell in cells]


def _of_data_set(data: Any) -> Any:
    """A data set's rows, as its own format or transform gives them, or else its Arrow table."""
    try:
        return list(data)
    except (ArithmeticError, ValueError):
        return data.with_format("arrow")[:]


def _of_records(records: Sequence[Mapping[Any, Any]]) -> _TitledColumns:
    titles = {title: None for record in records for title in record}

    def cells(title: Any) -> list[Any]:
        return [_plain(record.get(title)) for record in records]

    return [(str(title), cells(title)) for title in titles]


def _of_texts(given: Sequence[Any]) -> _TitledColumns:
    """The columns of rows that are each a text, a pair, or a context and its choices."""
    rows = [row if isinstance(row, list) else [row] for row in given]
    width = len(rows[0]) if rows else 1
    for number, row in enumerate(rows):
        if not row or not all(isinstance(text, str) or not as_text(text) for text in row):
            raise InputError(f"Row {number} is not a text or a tuple of texts: {given[number]!r:.80}.")
        require(len(row) == width, f"Row {number} has {len(row)} texts, but row 0 has {width}.")
    columns = []
    for place, title in enumerate(text_titles(width)):
        columns.append((title, [row[place] for row in rows]))
    return columns


def _plain(cell: Any) -> Any:
    """A cell as Python's own values. Left alone, pandas' gaps would be read as the text "<NA>"."""
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return [_plain(part) for part in cell] if isinstance(cell, list | tuple) else cell
