"""The form that every file format is read into, and the limits on it."""

import dataclasses
import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

MAX_CELL = 1_000_000
MAX_LINE = 16_000_000
MAX_NESTING = 100


class Row(NamedTuple):
    """One record. `cells` follows the header, but a broken line has more or fewer."""

    line: int
    cells: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Table:
    """A header, and rows that can be streamed any number of times. A file's wholly empty rows are left out."""

    name: str
    header: Sequence[str]
    rows: Callable[[], Iterator[Row]]
    # What `Row.line` counts.
    unit: str = "line"
    # For the columns whose integers the file itself names.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # Limits that guard memory do not apply to what is there already.
    in_memory: bool = False
    # A pandas index, which results keep so that they can be joined to the caller's frame.
    index: Any = None

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"


def as_text(cell: Any) -> str:
    """A cell as the user would type it. A missing value is empty."""
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float():
            return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
        case bytes():
            return cell.decode(errors="backslashreplace")
        case datetime.datetime() if cell.time() == datetime.time() and cell.tzinfo is None:
            return cell.date().isoformat()
        case list() | dict():
            return json.dumps(cell, ensure_ascii=False, default=as_text)
    return str(cell)


def is_blank(cells: Sequence[Any]) -> bool:
    return not any(as_text(cell).strip() for cell in cells)


def simplified(name: str) -> str:
    """A column's or a label's name without case, and with spaces, dashes and underscores made alike."""
    plain = unicodedata.normalize("NFKC", name).strip().strip("\ufeff\u200b").casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", plain)
