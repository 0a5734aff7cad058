"""Splits lines into cells, so that one stray quote spoils no line but its own."""

import csv
import enum
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from cue_jax.data.table import MAX_CELL, MAX_LINE, Row

# Starts a pass over a file's numbered lines.
Lines = Callable[[], Iterator[tuple[int, str]]]

QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')


class Quotes(enum.Enum):
    ARE_TEXT = enum.auto()
    WITHIN_A_LINE = enum.auto()
    ACROSS_LINES = enum.auto()


def split(lines: Iterable[tuple[int, str]], separator: str, quotes: Quotes, width: int | None = None) -> Iterator[Row]:
    """The rows. With `width`, a cell spans lines only if that gives its row no more cells than that."""
    # The module's own limit is lower than ours, and can only be set for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = iter(lines)
    while (numbered := next(lines, None)) is not None:
        number, line = numbered
        bare = line.rstrip("\r\n")
        if quotes is Quotes.ARE_TEXT or '"' not in bare:
            yield Row(number, bare.split(separator))
            continue
        lines, ahead = itertools.tee(lines)
        following = (text for _, text in ahead) if quotes is Quotes.ACROSS_LINES else ()
        reader = csv.reader(itertools.chain([line], following), delimiter=separator, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        too_long = cells is not None and max(map(len, cells)) > MAX_CELL
        spaced = f'{separator} "' in bare and reader.line_num == 1
        if cells is None or (not too_long and width and len(cells) > width and (spaced or reader.line_num > 1)):
            cells = _split_loosely(bare, separator)
        else:
            for _ in range(reader.line_num - 1):
                next(lines)
        del ahead, following, reader
        yield Row(number, cells)


def _split_loosely(line: str, separator: str) -> list[str]:
    """Unquote the cells that are well quoted, spaces around them aside, and keep the others as typed."""
    cell = re.compile(f" *+({QUOTED_CELL.pattern}) *+(?={re.escape(separator)}|$)|[^{re.escape(separator)}]*")
    cells, position = [], 0
    while position <= len(line) and (found := cell.match(line, position)):
        cells.append(found[0] if found[1] is None else found[1][1:-1].replace('""', '"'))
        position = found.end() + 1
    return cells
