"""Reads several labelled files as one, although each has its own columns, as `to_label.csv` and a first file do."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cue_jax.data import review_files
from cue_jax.data.columns import Columns, find_columns, text_titles
from cue_jax.data.entries import BROKEN, Entry, checked_entries
from cue_jax.data.labels import label_key, label_text, parse_label_map, with_class_names
from cue_jax.data.multi_label import label_lists
from cue_jax.data.read_options import DETECT, ReadOptions
from cue_jax.data.reading import Rows, end_to_end, open_tables, source_name
from cue_jax.data.table import Row, Table
from cue_jax.data.usual_titles import LABELS, NOTE_COLUMN, OWN_PREFIX, ROW_COLUMN, key_of
from cue_jax.data.writing import fitted_to
from cue_jax.errors import require
from cue_jax.models.links import SIGMOID, Link
from cue_jax.spelling import flag

_LABEL_COLUMN = "label"
_COLUMN_OPTIONS = ("text_column", "pair_column", "label_column")


class _Part(NamedTuple):
    """One of the files, as it is read by itself."""

    table: Table
    entries: Sequence[Entry]
    # One for each entry.
    labels: Sequence[Any]
    # The columns that gave the texts and the labels.
    used: Sequence[int]

    @property
    def texts_per_row(self) -> int:
        return max(len(entry.texts) for entry in self.entries)


def open_labelled(data: Rows, options: ReadOptions, link: Link, classes: Sequence[str]) -> tuple[Table, ReadOptions]:
    """The table of labelled rows, and the options to read it with."""
    tables = open_tables(data, options, labelled=True, classes=classes)
    first = tables[0]
    if all(_is_alike(table, first) for table in tables):
        return end_to_end(source_name(data), tables), options

    parts = [_read(table, _options_for(table, tables, options), link, classes) for table in tables]
    for part in parts:
        _require_one_mapping(part.table, options)
        require(
            part.texts_per_row == parts[0].texts_per_row,
            f"{part.table.name} has {part.texts_per_row} text(s) a row, but {first.name} has {parts[0].texts_per_row}.",
        )
    titles = text_titles(parts[0].texts_per_row)
    table = end_to_end(source_name(data), [_with_usual_titles(part, titles) for part in parts], by_title=True)

    recorded_groups = filter(None, (review_files.layout_of(each).group for each in tables))
    options = dataclasses.replace(
        options,
        text_column=titles[0],
        pair_column=titles[1] if len(titles) == 2 else None,
        label_column=_LABEL_COLUMN,
        group_column=next(recorded_groups, DETECT) if options.group_column == DETECT else options.group_column,
    )
    return table, options


def _is_alike(table: Table, other: Table) -> bool:
    return (
        list(table.header) == list(other.header)
        and table.class_names == other.class_names
        and review_files.layout_of(table) == review_files.layout_of(other)
    )


def _options_for(table: Table, tables: Sequence[Table], options: ReadOptions) -> ReadOptions:
    """The options without the names of another file's columns. A file that we wrote says itself which it uses."""

    def has(each: Table, name: str) -> bool:
        return key_of(name.split(",")[0]) in map(key_of, each.header)

    is_ours = bool(review_files.layout_of(table).texts)
    unset: dict[str, Any] = {}
    for option in _COLUMN_OPTIONS:
        name = getattr(options, option)
        if name and (is_ours or (not has(table, name) and any(has(each, name) for each in tables))):
            unset[option] = None
    return dataclasses.replace(options, **unset)


def _read(table: Table, options: ReadOptions, link: Link, classes: Sequence[str]) -> _Part:
    if link == SIGMOID:
        lists = label_lists(table, options, classes)
        return _Part(table, lists.entries, lists.names, (*lists.columns.of_texts, *lists.indices))
    columns = find_columns(table, options, labelled=True)
    assert columns.label is not None
    entries = list(checked_entries(table, columns))
    return _Part(table, entries, _label_cells(table, entries, columns), (*columns.of_texts, columns.label))


def _label_cells(table: Table, entries: Sequence[Entry], columns: Columns) -> list[Any]:
    assert columns.label is not None
    cells = [fitted_to(table.header, entry.row.cells)[columns.label] for entry in entries]
    names = table.class_names.get(table.header[columns.label])
    if not names or columns.choices:
        return cells
    # Hugging Face's data sets write -1 for a row with no label.
    return ["" if label_text(cell) == "-1" else with_class_names(cell, names) for cell in cells]


def _require_one_mapping(table: Table, options: ReadOptions) -> None:
    """Refuse a map that the other files need, and that would change a review's labels a second time."""
    mapped_to = set(map(label_key, review_files.layout_of(table).label_map.values()))
    for label, target in parse_label_map(options.label_map).items():
        require(
            label_key(label) not in mapped_to or label_key(label) == label_key(target),
            f"The labels of {table.name} have been through a map, and {flag('--label-map')} would change "
            f"{label!r} again. Give the other files the model's labels, and leave the map out.",
        )


def _with_usual_titles(part: _Part, titles: Sequence[str]) -> Table:
    """The part's texts and labels under the same titles as every other part's, and then the user's other columns."""
    table = part.table
    reserved = (*titles, *LABELS[0])
    renamed = review_files.distinct_titles(table.header, (), reserved)
    others = [
        index for index, title in enumerate(table.header) if index not in part.used and not title.startswith(OWN_PREFIX)
    ]
    header = [*titles, _LABEL_COLUMN, *(renamed[index] for index in others)]
    sampled_answers = set(review_files.sampled_answers(table))
    if sampled_answers:
        header += [ROW_COLUMN, NOTE_COLUMN]

    def rows() -> Iterator[Row]:
        for number, entry, label in zip(itertools.count(), part.entries, part.labels):
            line, cells = entry.row
            if entry.problem == BROKEN:
                yield Row(line, [*fitted_to(header, ()), *cells])
                continue
            cells = fitted_to(table.header, cells)
            marks = [number, review_files.NOT_RANKED + review_files.SAMPLED_ANSWER] if number in sampled_answers else []
            kept = [*fitted_to(titles, entry.texts), label, *(cells[index] for index in others), *marks]
            yield Row(line, fitted_to(header, kept))

    return dataclasses.replace(table, header=header, rows=rows, class_names={}, label_column=None, separator=None)
