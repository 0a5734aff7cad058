"""Dotted column names, which reach into objects: `data.text` is the field `text` of the column `data`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Row, Table


def with_named_fields(table: Table, options: ReadOptions) -> Table:
    """The table with a column for each dotted name that the user gave and that reaches a value."""
    for name in options.columns:
        if name and name not in table.header and name.partition(".")[0] in table.header:
            table = _with_field(table, name)
    return table


def _with_field(table: Table, name: str) -> Table:
    title, *path = name.split(".")
    column = table.header.index(title)

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            yield Row(line, [*cells, functools.reduce(_field, path, cells[column])])

    if all(functools.reduce(_field, path, cell) is None for cell in table.sample(column)):
        return table
    return dataclasses.replace(table, header=[*table.header, name], rows=rows)


def _field(value: Any, key: str) -> Any:
    if isinstance(value, list):
        value = {str(place): part for place, part in enumerate(value)}
    return value.get(key) if isinstance(value, dict) else None
