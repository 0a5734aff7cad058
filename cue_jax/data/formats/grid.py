"""Finds the header in rows of cells: under a title, or missing as in several benchmarks' files."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from cue_jax.data.columns import known_names
from cue_jax.data.options import ReadOptions
from cue_jax.data.table import Row, Table, is_blank
from cue_jax.errors import require

SAMPLE_ROWS = 200
_TITLE_ROWS = 30
# Column names, and a pattern for each cell that tells the layout apart.
_HEADERLESS = {
    "CoLA": {"source": r"[\w-]{1,8}", "label": "[01]", "notation": r"[*?]*", "sentence": ".+"},
    "GoEmotions": {"text": ".+", "labels": r"\d+(,\d+)*", "id": r"[a-z0-9]{7}"},
    "TwitterPPDB": {"sentence1": ".+", "sentence2": ".+", "label": r"\([0-6], ?6\)", "url": ".*"},
    "Emotion": {"text": ".+", "label": "sadness|joy|love|anger|fear|surprise"},
}


def as_table(name: str, rows: Callable[[], Iterator[Row]], options: ReadOptions, unit: str = "line") -> Table:
    def filled() -> Iterator[Row]:
        return (row for row in rows() if not is_blank(row.cells))

    sample = list(itertools.islice(filled(), SAMPLE_ROWS))
    require(sample, f"{name} is empty.")
    start = header_index(sample, options)
    names = headerless_names(sample) if start is None and options.header is not True else None
    if options.header is False or names:
        width = usual_width(sample)
        return Table(name, names or [str(number) for number in range(1, width + 1)], filled, unit)
    if start is None:
        widest = usual_width(sample, filled_only=True)
        start = next(index for index, row in enumerate(sample) if _filled(row) >= widest)
    header = sample[start].cells

    def body() -> Iterator[Row]:
        # Files that were joined end to end repeat their header.
        return (row for row in itertools.islice(filled(), start + 1, None) if row.cells != header or len(header) == 1)

    return Table(name, header, body, unit)


def header_index(sample: Sequence[Row], options: ReadOptions) -> int | None:
    """The row that names the most known columns, of those that have only a title above them."""
    if options.header is False:
        return None
    best, most, widest, full_rows = None, 0, usual_width(sample, filled_only=True), 0
    for index, row in enumerate(sample[:_TITLE_ROWS]):
        known = known_names(row.cells, options) if _filled(row) >= min(widest, 2) else 0
        # A title can be as wide as a narrow table ("Exported, May 3"), but then the header must be plain.
        if known > most and (known > 1 or not full_rows):
            best, most = index, known
        full_rows += _filled(row) >= max(widest, 2)
    return best


def headerless_names(sample: Sequence[Row]) -> list[str] | None:
    """Column names, if the first row is plainly data."""
    for layout in _HEADERLESS.values():
        fits = [_fits(row, list(layout.values())) for row in sample]
        if fits[0] and sum(fits) >= 0.95 * len(fits):
            return list(layout)
    if len(sample[0].cells) == 2 and sum(len(row.cells) == 2 for row in sample) >= 0.95 * len(sample):
        columns = zip(*(row.cells for row in sample if len(row.cells) == 2), strict=True)
        repeats = [len(set(column)) <= len(column) / 4 and column[0] in column[1:] for column in columns]
        if sum(repeats) == 1:
            return ["label", "text"] if repeats[0] else ["text", "label"]
    return None


def usual_width(sample: Sequence[Row], *, filled_only: bool = False) -> int:
    counts = collections.Counter(_filled(row) if filled_only else len(row.cells) for row in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _fits(row: Row, patterns: Sequence[str]) -> bool:
    return len(row.cells) == len(patterns) and all(
        re.fullmatch(pattern, cell.strip(), re.DOTALL | re.IGNORECASE)
        for pattern, cell in zip(patterns, row.cells, strict=True)
    )
