"""Paths that may be local or in a bucket, and writes that appear whole or not at all."""

import contextlib
import errno
import hashlib
import importlib.util
import io
import itertools
import json
import os
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Any, cast

import psutil
from etils import epath

from cue_jax.errors import require

PathLike = str | os.PathLike[str]

_SCRATCH = re.compile(r"\.(?P<name>.+)\.(?:(?P<process>\d{1,9})-)?[0-9a-f]{8}\.partial")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LIST_OF_NUMBERS = re.compile(r"\[\n([-+.,\de\s]+)\]")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def as_path(path: PathLike) -> epath.Path:
    if not is_remote(path):
        return epath.Path(path).expanduser()
    require(os.fspath(path).startswith("gs://"), f"{path}: only local paths and gs:// are supported.")
    require(importlib.util.find_spec("gcsfs"), f"{path} needs the gcs extra: pip install gcsfs google-cloud-storage")
    return epath.Path(path)


def are_same(first: PathLike, second: PathLike) -> bool:
    """Whether both name one existing file, links included."""
    one, other = as_path(first), as_path(second)
    if is_remote(one) or is_remote(other):
        return one == other
    return one.exists() and other.exists() and pathlib.Path(one).samefile(os.fspath(other))


def is_file(path: epath.Path) -> bool:
    """Whether it is a regular file: not a folder, a pipe or a device."""
    if is_remote(path):
        return path.exists() and not path.is_dir()
    return pathlib.Path(path).is_file()


def digest(path: epath.Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()


def resolved(path: epath.Path) -> epath.Path:
    """The absolute path with its links followed, which the `resolve` of etils leaves undone."""
    return path if is_remote(path) else epath.Path(os.path.realpath(path))


def children(folder: epath.Path) -> list[epath.Path]:
    # In a bucket, a folder exists only once it holds something.
    return list(folder.iterdir()) if folder.is_dir() else []


def matching(pattern: PathLike) -> list[epath.Path]:
    """The files that a name with * stands for, unless a file has that very name. As in a shell, none is hidden."""
    path = as_path(pattern)
    if "*" not in os.fspath(path) or path.exists():
        return []
    start = next(folder for folder in path.parents if "*" not in os.fspath(folder))
    within = path.relative_to(start)

    def is_hidden(match: epath.Path) -> bool:
        parts = zip(match.relative_to(start).parts, within.parts, strict=True)
        return any(found.startswith(".") and not asked.startswith(".") for found, asked in parts)

    return [match for match in sorted(start.glob(within.as_posix())) if not is_hidden(match)]


def named_by(given: object) -> list[epath.Path]:
    """The files that an input stands for. Rows in memory stand for none."""
    if not isinstance(given, str | os.PathLike):
        return []
    return matching(given) or [as_path(given)]


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    with scratch_beside(path, path) as scratch:
        yield scratch
        if is_remote(path) and scratch.is_dir():
            remove(path)  # A bucket moves a folder file by file, so a part of an earlier try may be there.
        scratch.replace(path)


@contextlib.contextmanager
def scratch_beside(path: epath.Path, shown_as: epath.Path) -> Iterator[epath.Path]:
    """Yield a free, hidden name, and remove it afterwards. An error in writing there names `shown_as`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_leftovers(path.parent, path.name)
    scratch = path.with_name(f".{path.name}.{os.getpid()}-{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
    except OSError as error:
        if error.errno not in _NO_ROOM and os.fspath(scratch) not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(shown_as)) from error
    finally:
        remove(scratch)


def is_scratch(path: epath.Path) -> bool:
    return bool(_SCRATCH.fullmatch(path.name))


def remove_leftovers(folder: epath.Path, name: str | None = None) -> None:
    """Delete the scratch copies that killed processes left, of one name or of all."""
    for path in children(folder):
        match = _SCRATCH.fullmatch(path.name)
        if match and name in (None, match["name"]):
            writer = int(match["process"] or os.getpid())
            # In a container, the killed process may have had this one's number.
            if writer == os.getpid() or not psutil.pid_exists(writer):
                remove(path)


def set_aside(path: epath.Path, wanted: epath.Path) -> epath.Path:
    """Move something damaged out of the way, to a name like `wanted` that replaces nothing."""
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    free = next(candidate for candidate in itertools.chain([wanted], numbered) if not candidate.exists())
    path.rename(free)
    return free


def remove(path: epath.Path) -> None:
    if path.is_dir():
        path.rmtree()
    elif path.exists():
        path.unlink()


def write_bytes(path: epath.Path, content: bytes) -> None:
    if is_remote(path):
        # An object appears whole by itself, and writers on other hosts would take a scratch copy for a leftover.
        path.write_bytes(content)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: epath.Path, text: str) -> None:
    # Half a character, which JSON input can hold, becomes the escape that it came as.
    write_bytes(path, text.encode(errors="backslashreplace"))


def as_json(content: Any) -> str:
    """The content as indented JSON, with each list of numbers on one line."""
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    return _LIST_OF_NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", text) + "\n"


def write_json(path: epath.Path, content: Any) -> None:
    write_text(path, as_json(content))
