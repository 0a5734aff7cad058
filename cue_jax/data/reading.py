"""Opens rows in any supported form. A file's format is told by its content first and its name second."""

import atexit
import os
import shutil
import tempfile
from typing import Any

from etils import epath

from cue_jax import files
from cue_jax.data.formats import delimited, json, memory
from cue_jax.data.formats.source import Source
from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Table
from cue_jax.errors import InputError, require

# A file's path, a pandas or Polars DataFrame, a Hugging Face Dataset, a dict of columns, a list of dicts or of texts.
Rows = Any

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (.xls) or an encrypted one; save it as .xlsx or CSV",
    b"%PDF": "a PDF, not a table",
    b"\xfd7zXZ": "compressed with xz; only gzip is read",
    b"BZh91AY": "compressed with bzip2; only gzip is read",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; only gzip is read",
}


def open_source(name: files.PathLike) -> Source:
    path, name = files.as_path(name), os.fspath(name)
    require(name and path.exists(), f"There is no file {name}.")
    require(not path.is_dir(), f"{name} is a folder, not a data file.")
    if files.is_remote(path) or os.path.isfile(path):  # noqa: PTH113
        return Source(path, name)
    # A pipe can be read only once, and a file is read several times.
    with path.open("rb") as pipe, tempfile.NamedTemporaryFile(delete=False) as copy:
        atexit.register(os.unlink, copy.name)
        shutil.copyfileobj(pipe, copy)
    return Source(epath.Path(copy.name), name)


def open_table(data: Rows, options: ReadOptions, *, labelled: bool, name: str = "`data`") -> Table:
    """Unless labels are needed, a text file with no sign of columns has a row a line. `name` is for rows in memory."""
    if isinstance(data, Table):
        return data
    return _open_file(data, options, labelled) if files.is_path(data) else memory.read(data, name)


def _open_file(name: files.PathLike, options: ReadOptions, labelled: bool) -> Table:
    source = open_source(name)
    start = source.start()
    for magic, kind in _UNSUPPORTED.items():
        require(not start.startswith(magic), f"{name} is {kind}.")
    if start.startswith(b"PAR1"):
        from cue_jax.data.formats import parquet

        return parquet.read(source)
    if start.startswith(b"PK\x03\x04"):
        from cue_jax.data.formats import xlsx

        return xlsx.read(source, options)
    source = source.decoded(options.encoding)
    if source.suffix in json.SUFFIXES or _starts_with_a_record(source):
        return json.read(source)
    return delimited.read(source, options, labelled=labelled)


def _starts_with_a_record(source: Source) -> bool:
    with source.text() as stream:
        start = "".join(stream.read(256).split()).lstrip("\ufeff")
    try:
        return start.startswith(('{"', '[{"')) and bool(next(json.records(source)))
    except InputError:
        return False
