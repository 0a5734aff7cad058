"""Paths that may be local or in a bucket, and writes that appear whole or not at all."""

import contextlib
import importlib.util
import json
import os
import pathlib
import re
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from cue_jax.errors import InputError, require

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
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
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield scratch
        if is_remote(path) and scratch.is_dir():
            remove(path)  # A bucket moves a folder file by file, so a part of an earlier try may be there.
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: epath.Path) -> None:
    if path.is_dir():
        path.rmtree()
    elif path.exists():
        path.unlink()


def write_bytes(path: epath.Path, content: bytes) -> None:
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


def read_json(path: epath.Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    if not path.exists():
        raise InputError(f"{path} is missing.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return content
