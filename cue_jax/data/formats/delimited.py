"""CSV, TSV and their kin, and plain text with a row a line."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence

from cue_jax.data.columns import known_names
from cue_jax.data.formats import grid
from cue_jax.data.formats.source import Source
from cue_jax.data.formats.splitting import QUOTED_CELL, Quotes, split
from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Row, Table, is_blank
from cue_jax.errors import require
from cue_jax.spelling import for_caller

logger = logging.getLogger(__name__)

Lines = Callable[[], Iterator[tuple[int, str]]]

_SEPARATORS = "\t,;|"
# For a table of one column, whose commas are text.
_NO_SEPARATOR = "\x1f"


def read(source: Source, options: ReadOptions, *, labelled: bool) -> Table:
    # Excel's way to declare the separator.
    declared = re.fullmatch(r'"?sep=(.)"?\s*', next(source.lines(), (0, ""))[1], re.IGNORECASE)

    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(source.lines(), 1 if declared else 0, None)

    start = list(itertools.islice(((n, line) for n, line in lines() if line.strip()), 2 * grid.SAMPLE_ROWS))
    require(start, f"{source.name} is empty.")
    given = options.delimiter or (declared[1] if declared else None)
    evidence = {each: _evidence(start, each, options) for each in given or _SEPARATORS}
    separator = max(evidence, key=lambda each: evidence[each])
    recognised, regularity, width = evidence[separator]

    told_columns = given or options.header or options.text_column
    if not (recognised or labelled or told_columns or source.suffix in (".csv", ".tsv")):
        return Table(source.name, ["text"], lambda: _one_a_line(lines()))
    alone = known_names([start[0][1].strip().strip('"')], options)
    if not (given or recognised) and (alone or regularity < 0.5):
        separator, width = _NO_SEPARATOR, 1
    quotes = _quoting(source.name, lines, separator, width, options)
    return grid.as_table(source.name, lambda: split(lines(), separator, quotes, width), options)


def _one_a_line(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    return (Row(number, [line.rstrip("\r\n")]) for number, line in lines if line.strip())


def _evidence(start: Sequence[tuple[int, str]], separator: str, options: ReadOptions) -> tuple[int, float, int]:
    """How well a separator reads the file's start: the names it finds, how regular its rows are, their width."""
    readings = []
    for quotes in (Quotes.ACROSS_LINES, Quotes.ARE_TEXT):
        sample = [row for row in split(start, separator, quotes) if not is_blank(row.cells)] or [Row(0, [""])]
        header = grid.header_index(sample, options)
        width = grid.usual_width(sample) if header is None else len(sample[header].cells)
        regularity = sum(len(row.cells) == width for row in sample) / len(sample)
        names = bool(grid.headerless_names(sample)) if header is None else known_names(sample[header].cells, options)
        # One known word can be chance: a sentence may well start with "Review,".
        names = names if names > 1 or regularity >= 0.8 else 0
        readings.append((int(names), regularity, width) if width > 1 else (0, 0.0, 1))
    return max(readings)


def _quoting(name: str, lines: Lines, separator: str, width: int, options: ReadOptions) -> Quotes:
    """Benchmarks' TSV files keep quotes as text and spreadsheets' do not, so the whole file is the evidence."""
    if options.quoting is not None:
        return Quotes.ACROSS_LINES if options.quoting else Quotes.ARE_TEXT
    if not any('"' in line for _, line in lines()):
        return Quotes.ARE_TEXT

    def tally(quotes: Quotes) -> tuple[int, int]:
        rows = broken = 0
        for row in split(lines(), separator, quotes, width):
            if not is_blank(row.cells):
                rows, broken = rows + 1, broken + (len(row.cells) != width)
        return broken, rows

    (broken_across, rows_across), (broken_within, rows_within) = map(tally, (Quotes.ACROSS_LINES, Quotes.WITHIN_A_LINE))
    if broken_across < broken_within:
        return Quotes.ACROSS_LINES
    undecided = broken_across == broken_within and rows_across != rows_within and width > 1
    if separator != "\t":
        if undecided:
            logger.warning(
                for_caller("%s: quoted cells span lines. If those quotes are text, pass --quoting False."), name
            )
        return Quotes.ACROSS_LINES if broken_across == broken_within else Quotes.WITHIN_A_LINE
    if tally(Quotes.ARE_TEXT)[0] > broken_within or _cells_are_quoted(lines, width):
        return Quotes.WITHIN_A_LINE
    if undecided:
        logger.warning(for_caller("%s: quotes are read as text. If they enclose cells, pass --quoting True."), name)
    return Quotes.ARE_TEXT


def _cells_are_quoted(lines: Lines, width: int) -> bool:
    """Whether every quote is where a CSV writer would put it, and the writer had a reason."""
    needed, always_quoted = False, set(range(width))
    for row in split(lines(), "\t", Quotes.ARE_TEXT):
        if len(row.cells) != width or is_blank(row.cells):
            continue
        quoted = {index for index, cell in enumerate(row.cells) if '"' in cell}
        if not all(QUOTED_CELL.fullmatch(row.cells[index]) for index in quoted):
            return False
        needed = needed or any(re.search('[",]', row.cells[index][1:-1]) for index in quoted)
        always_quoted &= quoted
    return needed or bool(always_quoted)
