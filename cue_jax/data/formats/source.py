"""A file's bytes and lines, through gzip and any usual encoding."""

import codecs
import contextlib
import dataclasses
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from typing import IO, cast

from etils import epath

from cue_jax.data.table import MAX_LINE
from cue_jax.errors import InputError, require
from cue_jax.spelling import for_caller

logger = logging.getLogger(__name__)

_BLOCK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# What the "surrogateescape" handler leaves for a byte that it cannot decode.
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")


@dataclasses.dataclass(frozen=True)
class Source:
    path: epath.Path
    name: str
    encoding: str = "utf-8"

    @property
    def suffix(self) -> str:
        return epath.Path(self.name.lower().removesuffix(".gz")).suffix

    @contextlib.contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as stream:
            compressed = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            try:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=stream) if compressed else stream)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{self.name} is damaged or cut short: {error}.") from error

    def start(self, size: int = 4096) -> bytes:
        with self.binary() as stream:
            return stream.read(size)

    @contextlib.contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.binary() as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, newline="")
            except UnicodeError as error:
                raise InputError(f"{self.name} is not {self.encoding} text. Set --encoding.") from error

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines with their ends, which are LF, CRLF or CR and nothing else."""
        with self.text() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise InputError(f"{self.name}, line {number} is over the limit of {MAX_LINE:,} characters.")
                if number == 1:
                    line = line.lstrip("\ufeff")
                # DOS programs end a file with Ctrl-Z.
                if line != "\x1a":
                    yield number, line

    def decoded(self, encoding: str | None) -> "Source":
        """This source with its encoding settled."""
        return dataclasses.replace(self, encoding=encoding or self._detect_encoding())

    def _detect_encoding(self) -> str:
        start = self.start()
        for mark, encoding in _MARKS:
            if start.startswith(mark):
                return encoding
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 10 and min(even, odd) <= max(even, odd) / 10:
            return "utf-16-be" if even > odd else "utf-16-le"
        require(even + odd <= len(start) / 100 + 1, f"{self.name} is not text, nor xlsx or Parquet.")

        first_bad_line, any_utf8, line = 0, False, 1
        with self.binary() as stream:
            for block in codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), "utf-8", "surrogateescape"):
                if not block.isascii():
                    any_utf8 = any_utf8 or bool(_DECODED.search(block))
                    if not first_bad_line and (bad := _UNDECODED.search(block)):
                        first_bad_line = line + block.count("\n", 0, bad.start())
                line += block.count("\n")
        if not first_bad_line:
            return "utf-8"
        require(
            not any_utf8,
            f"{self.name}, line {first_bad_line} is not UTF-8, though other parts of the file are. "
            "Mend that line, or name the file's encoding with --encoding.",
        )
        logger.warning(
            for_caller("%s is not UTF-8, so it is read as Windows-1252. --encoding names another."), self.name
        )
        return "cp1252"
