"""Paths that may be local or in a bucket, and writes that appear whole or not at all."""

import contextlib
import errno
import importlib.util
import itertools
import json
import os
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Any

import psutil
from etils import epath

from cue_jax.errors import require

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NUMBERS = re.compile(r"\[\n([-+.,\de\s]+)\]")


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
    paths = as_path(first), as_path(second)
    if any(map(is_remote, paths)):
        return paths[0] == paths[1]
    return all(path.exists() for path in paths) and pathlib.Path(paths[0]).samefile(os.fspath(paths[1]))


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[epath.Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}-{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield scratch
        if is_remote(path) and scratch.is_dir():
            remove(path)  # A bucket moves a folder file by file, so a part of an earlier try may be there.
        scratch.replace(path)
    except OSError as error:
        if error.errno not in _NO_ROOM and os.fspath(scratch) not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        remove(scratch)


def _remove_leftovers(path: epath.Path) -> None:
    """The scratch copies of this path that killed processes left. In a container, one may have had our own number."""
    pattern = re.compile(rf"\.{re.escape(path.name)}\.(?:(\d{{1,9}})-)?[0-9a-f]{{8}}{re.escape(PARTIAL)}")
    # In a bucket, a folder exists only once it holds something.
    for sibling in path.parent.iterdir() if path.parent.exists() else ():
        if match := pattern.fullmatch(sibling.name):
            writer = int(match[1] or os.getpid())
            if writer == os.getpid() or not psutil.pid_exists(writer):
                remove(sibling)


def set_aside(path: epath.Path, wanted: epath.Path) -> epath.Path:
    """Move something damaged out of the way, to a name like `wanted` that replaces nothing."""
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    free = next(each for each in itertools.chain([wanted], numbered) if not each.exists())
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
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    return _NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", text) + "\n"


def write_json(path: epath.Path, content: Any) -> None:
    write_text(path, as_json(content))
