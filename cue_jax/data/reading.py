"""Opens rows in any supported form. A file's format is told by its content first and its name second."""

import atexit
import dataclasses
import functools
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from cue_jax import files
from cue_jax.data.formats import annotation_tools, delimited, json, memory
from cue_jax.data.formats.input_file import InputFile
from cue_jax.data.read_options import PLAIN_TEXT, ReadOptions
from cue_jax.data.table import Row, Table, require_within
from cue_jax.errors import InputError, listing, require

# A file's path, a pandas or Polars DataFrame, a Hugging Face Dataset, a dict of columns, a list of dicts or of texts.
Rows = Any

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (.xls) or an encrypted one; save it as .xlsx or CSV",
    b"%PDF": "a PDF, not a table",
    b"\xfd7zXZ": "compressed with xz; only gzip is read",
    b"BZh91AY": "compressed with bzip2; only gzip is read",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; only gzip is read",
}


def open_table(
    data: Rows, options: ReadOptions, *, labelled: bool, name: str = "`data`", classes: Sequence[str] = ()
) -> Table:
    """The table in a file, in the files that match a pattern, or in memory.

    Unless it is `labelled`, a text file with no sign of columns has a row a line. `name` is for rows in memory.
    The model's `classes` tell a column of labels where there is no header.
    """
    return end_to_end(
        source_name(data, name), open_tables(data, options, labelled=labelled, name=name, classes=classes)
    )


def open_tables(
    data: Rows, options: ReadOptions, *, labelled: bool, name: str = "`data`", classes: Sequence[str] = ()
) -> list[Table]:
    """The same, with a table for each file that matches a pattern, or for each path or data frame of a list."""
    tables = []
    for part_name, part in parts_of(data, name).items():
        if isinstance(part, Table):
            table = part
        elif files.is_path(part):
            table = _read_file(part, options, classes, labelled=labelled)
        else:
            table = memory.read(part, part_name)
        table = _with_named_fields(table, options)
        tables.append(annotation_tools.as_plain_table(table, options, classes, labelled=labelled))
    return tables


def parts_of(data: Rows, name: str) -> dict[str, Rows]:
    """The one or more sources that `data` stands for, each under a name for messages. A string in a list is a text."""
    if files.is_path(data):
        parts = files.matching(data)
    elif isinstance(data, list | tuple) and all(
        isinstance(part, os.PathLike) or memory.is_table(part) for part in data
    ):
        parts = list(data)
    else:
        parts = []
    return {f"part {number} of {name}": part for number, part in enumerate(parts, 1)} or {name: data}


def source_name(data: Rows, name: str = "`data`") -> str:
    return os.fspath(data) if files.is_path(data) else name


def open_file(given: files.PathLike, size_limit: int | None) -> InputFile:
    """The file at a path, which can be read any number of times even if it is a pipe."""
    path = files.as_path(given)
    name = os.fspath(given)
    require(name and path.exists(), f"There is no file {name}.")
    require(not path.is_dir(), f"{name} is a folder, not a data file.")
    if files.is_remote(path) or os.path.isfile(path):  # noqa: PTH113
        require_within(size_limit, name, size=path.stat().length)
        return InputFile(path, name, size_limit=size_limit)
    # A pipe can be read only once, and a file is read several times.
    with path.open("rb") as pipe, tempfile.NamedTemporaryFile(delete=False) as copy:
        atexit.register(os.unlink, copy.name)
        while copy.write(pipe.read(1 << 20)):
            require_within(size_limit, name, size=copy.tell())
    return InputFile(epath.Path(copy.name), name, size_limit=size_limit)


def end_to_end(name: str, tables: Sequence[Table], *, by_title: bool = False) -> Table:
    """The tables as one, with the rows counted through. Only JSON records may differ in their columns by default."""
    first = tables[0]
    if len(tables) == 1:
        return first
    header = list(dict.fromkeys(title for table in tables for title in table.header))
    for table in tables:
        is_alike = list(table.header) == list(first.header) or "JSON" in table.form
        require(
            by_title or (is_alike and table.class_names == first.class_names),
            f"{table.name} and {first.name} differ in their columns, so they cannot be read as one.",
        )
    are_same = all(list(table.header) == list(first.header) for table in tables)

    def cells() -> Iterator[Sequence[Any]]:
        for table in tables:
            for row in table.rows():
                if are_same:
                    yield row.cells
                else:
                    record = dict(zip(table.header, row.cells, strict=False))
                    # A broken line keeps its extra cells, and so stays broken.
                    yield [*map(record.get, header), *row.cells[len(table.header) :]]

    forms = listing(dict.fromkeys(filter(None, (table.form for table in tables))))
    return dataclasses.replace(
        first,
        name=name,
        header=first.header if are_same else header,
        rows=lambda: itertools.starmap(Row, enumerate(cells(), 1)),
        unit="row",
        in_memory=all(table.in_memory for table in tables),
        index=None,
        parts=tables,
        form=forms and f"{len(tables):,} files of {forms}",
    )


def _read_file(name: files.PathLike, options: ReadOptions, classes: Sequence[str], *, labelled: bool) -> Table:
    file = open_file(name, options.size_limit if labelled else None)
    start = file.start()
    for magic, kind in _UNSUPPORTED.items():
        require(not start.startswith(magic), f"{name} is {kind}.")
    if start.startswith(b"PAR1"):
        from cue_jax.data.formats import parquet

        return parquet.read(file)
    if start.startswith(b"PK\x03\x04"):
        from cue_jax.data.formats import xlsx

        return xlsx.read(file, options, classes)
    file = file.decoded(options.encoding)
    if options.separator != PLAIN_TEXT and (file.suffix in json.SUFFIXES or _starts_with_a_record(file, options)):
        table = json.read(file, options)
    else:
        table = delimited.read(file, options, classes, labelled=labelled)
    return dataclasses.replace(table, form=file.described(table.form))


def _starts_with_a_record(file: InputFile, options: ReadOptions) -> bool:
    with file.text() as stream:
        start = "".join(stream.read(256).split()).lstrip("\ufeff")
    try:
        return start.startswith(('{"', '[{"')) and bool(next(json.records(file, options)))
    except InputError:
        return False


def _with_named_fields(table: Table, options: ReadOptions) -> Table:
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
