"""The form that every file format is read into, and the limits on it."""

import dataclasses
import datetime
import functools
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cue_jax.errors import InputError
from cue_jax.spelling import flag

MAX_CELL = 1_000_000
MAX_LINE = 16_000_000
MAX_NESTING = 100
# A short row takes far more memory than its bytes.
_ROWS_A_MEGABYTE = 5_000
# How many rows a guess about a table looks at.
SAMPLE_ROWS = 200
# What a failed formula leaves in a sheet, and in a CSV that is saved from it.
EXCEL_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC)!)")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")


class Row(NamedTuple):
    """One record. `cells` follows the header, but a broken line has more or fewer."""

    line: int
    cells: Sequence[Any]


class Unreadable(str):
    """A stand-in for a value that cannot be had. It is carried along, and refused as a text or a label."""

    # What the cell holds, and the way round.
    problem: str

    def __new__(cls, shown: str, problem: str = "") -> "Unreadable":
        cell = super().__new__(cls, shown)
        cell.problem = problem
        return cell


@dataclasses.dataclass(frozen=True)
class Table:
    """A header, and rows that can be streamed any number of times. A grid's wholly empty rows are left out."""

    name: str
    header: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    # What `Row.line` counts.
    unit: str = "line"
    # The names that the file gives to a column's integers, by the column's title.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # Limits that guard memory do not apply to what is there already.
    in_memory: bool = False
    # A pandas index, which results keep so that they can be joined to the caller's frame.
    index: Any = None
    # How the table was read, for the user to check.
    form: str = ""
    # The character between cells, if they were split from lines.
    separator: str | None = None
    # The label's column, if the format itself says which it is.
    label_column: str | None = None
    # If it is several tables end to end: those.
    parts: Sequence["Table"] = ()

    def place(self, line: int) -> str:
        """A row's place, as a message names it."""
        if self.parts:
            places = ((part, row.line) for part in self.parts for row in part.rows())
            part, line = next(itertools.islice(places, line - 1, None))
            return part.place(line)
        return f"{self.name}, {self.unit} {line}"

    def sample(self, column: int) -> list[Any]:
        """The column's first cells."""
        return [row.cells[column] for row in self._first_rows if column < len(row.cells)]

    @functools.cached_property
    def _first_rows(self) -> list[Row]:
        return list(itertools.islice(self.rows(), SAMPLE_ROWS))


def require_within(size_limit: int | None, name: str, *, size: int = 0, rows: int = 0) -> None:
    """Refuse more bytes or rows than `size_limit`, in MB, allows. None allows any number."""
    if size_limit is not None and (size > size_limit * 1_000_000 or rows > size_limit * _ROWS_A_MEGABYTE):
        raise InputError(
            f"{name} is over the limit of {size_limit:,} MB or {size_limit * _ROWS_A_MEGABYTE:,} rows that are held in "
            f"memory. Pass a sample of it, or raise {flag('--size-limit')}."
        )


def as_text(cell: Any) -> str:
    """A cell as the user would type it. A missing value is empty."""
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float() if math.isnan(cell):
            return ""
        case float():
            return str(int(cell) if cell.is_integer() else cell)
        case bytes():
            return cell.decode(errors="backslashreplace")
        case datetime.datetime() if cell.time() == datetime.time() and cell.tzinfo is None:
            # pandas has years that `date()` cannot hold.
            return cell.isoformat().partition("T")[0]
        case list() | dict():
            return json.dumps(cell, ensure_ascii=False, default=as_text)
    return str(cell)


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(as_text(cell).strip() for cell in cells)


def simplified(name: str) -> str:
    """A column's or a label's name without case, and with spaces, dashes and underscores made alike."""
    plain = unicodedata.normalize("NFKC", name).strip().strip("\ufeff\u200b").casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", plain)
