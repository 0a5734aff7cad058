"""Labelled examples from a table, with an account of every row that was left out."""

import collections
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cue_jax.data import labels as labelling
from cue_jax.data.columns import Columns, Texts, find_columns
from cue_jax.data.options import ReadOptions
from cue_jax.data.table import MAX_CELL, Row, Table, is_blank
from cue_jax.errors import InputError, listing, require

logger = logging.getLogger(__name__)

BROKEN, NO_TEXT = "wrong number of cells", "no text"


class Entry(NamedTuple):
    """A row's texts, or the reason that it has none to use."""

    row: Row
    texts: Texts
    problem: str | None


@dataclasses.dataclass(frozen=True)
class Examples:
    source: str
    texts: Sequence[Texts]
    labels: np.ndarray
    # Each example's number among the source's rows, from 0.
    rows: np.ndarray
    classes: tuple[str, ...]
    # The lines that were left out of the whole source, by reason.
    skipped: Mapping[str, Sequence[int]]
    labelled_by_number: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray) -> "Examples":
        texts = [self.texts[index] for index in indices]
        return dataclasses.replace(self, texts=texts, labels=self.labels[indices], rows=self.rows[indices])

    @property
    def multiple_choice(self) -> bool:
        return len(self.texts[0]) > 2

    def fingerprint(self) -> str:
        content = json.dumps([self.texts, self.labels.tolist(), self.classes])
        return f"{len(self):,} rows, sha256 {hashlib.sha256(content.encode()).hexdigest()[:16]}"


def entries(table: Table, columns: Columns) -> Iterator[Entry]:
    width, count, short = len(table.header), None, []
    for row in table.rows():
        if len(row.cells) < columns.reach or not is_blank(row.cells[width:]):
            yield Entry(row, (), BROKEN)
            continue
        if len(row.cells) < width and not is_blank(table.header[len(row.cells) :]):
            short.append(row.line)
        texts = columns.read(row.cells)
        if max(map(len, texts)) > MAX_CELL and not table.in_memory:
            raise InputError(f"{table.place(row.line)} has a cell over the limit of {MAX_CELL:,} characters.")
        if not all(text.strip() for text in texts):
            yield Entry(row, texts, NO_TEXT)
            continue
        count = count or len(texts)
        if columns.choices and (len(texts) != count or count < 3):
            raise InputError(
                f"{table.place(row.line)} has {len(texts) - 1} choices; all rows need as many, and two or more."
            )
        yield Entry(row, texts, None)
    if short:
        logger.warning("%s: the last cells are missing, and taken as empty, on %s.", table.name, _lines(table, short))


def report_truncated(count: int, total: int, source: str, max_length: int) -> None:
    if count:
        logger.warning(
            "%s: %s of %s rows are longer than %d tokens and were truncated.",
            source,
            f"{count:,}",
            f"{total:,}",
            max_length,
        )


def report_skipped(table: Table, skipped: Mapping[str, Sequence[int]], total: int) -> None:
    """Warn of the rows left out, and refuse a file whose lines mostly do not fit its header."""
    broken = skipped.get(BROKEN, ())
    require(
        len(broken) <= max(total / 10, 2) and len(broken) < max(total, 1),
        f"{table.name}: {len(broken):,} of {total:,} rows do not have the header's {len(table.header)} cells "
        f"({_lines(table, broken)}). Quote the cells that hold the separator, or set --separator or --quoting.",
    )
    for reason, lines in skipped.items():
        logger.warning(
            "%s: skipped %s of %s rows: %s (%s).",
            table.name,
            f"{len(lines):,}",
            f"{total:,}",
            reason,
            _lines(table, lines),
        )


def read_examples(table: Table, options: ReadOptions, classes: Sequence[str] | None) -> Examples:
    """Every usable row. With no `classes`, they are the file's own; for multiple choice, the choices' numbers."""
    columns = find_columns(table, options, labelled=True)
    assert columns.label is not None
    column, skipped, kept, total = table.header[columns.label], collections.defaultdict(list), [], 0
    for total, (row, texts, problem) in enumerate(entries(table, columns), 1):
        cell: Any = row.cells[columns.label] if columns.label < len(row.cells) else None
        label, problem = ("", problem) if problem else labelling.gold_label(cell, column)
        if problem:
            skipped[problem].append(row.line)
        else:
            kept.append((total - 1, row.line, texts, label))
    require(total, f"{table.name} has a header but no rows.")

    names = () if columns.choices else table.class_names.get(column, ())
    if options.label_map or not (classes and labelling.are_nameless(classes)):
        # The file's own names for its numbers, unless the user has mapped the numbers.
        mapped = labelling.parse_label_map(options.label_map)
        named = {str(index): name for index, name in enumerate(names) if str(index) not in mapped}
        kept = [(number, line, texts, named.get(label, label)) for number, line, texts, label in kept]
    if columns.choices and kept:
        classes = [str(choice) for choice in range(len(kept[0][2]) - 1)]
    elif not classes and names and not options.label_map:
        classes = names
    elif not classes:
        classes = _own_classes(table, column, [label for *_, label in kept], options)

    match, usable = functools.cache(labelling.Matcher(classes, options.label_map).index), []
    for number, line, texts, label in kept:
        try:
            index = match(label)
        except InputError as error:
            raise InputError(f"{table.place(line)}: {error}") from None
        if index is None:
            skipped[labelling.NO_LABEL].append(line)
        else:
            usable.append((number, texts, index, label.isdecimal()))
    reasons = listing(f"{len(lines):,} with {reason}" for reason, lines in skipped.items())
    require(usable or BROKEN in skipped, f"{table.name} has no usable row: {reasons}.")
    report_skipped(table, skipped, total)
    require(usable, f"{table.name} has no usable row: {reasons}.")
    rows, all_texts, labels, numeric = zip(*usable, strict=True)
    by_number = all(numeric) and not options.label_map and not columns.choices
    return Examples(table.name, all_texts, np.array(labels), np.array(rows), tuple(classes), dict(skipped), by_number)


def _own_classes(table: Table, column: str, labels: Sequence[str], options: ReadOptions) -> Sequence[str]:
    classes = labelling.infer_classes(labels, options.label_map)
    require(
        len(classes) > 1,
        f"{table.name}: training needs two classes, but {column!r} holds {listing(classes) or 'none'}.",
    )
    require(
        len(classes) <= max(50, len(labels) / 2),
        f"{table.name}: {column!r} has {len(classes):,} different values in {len(labels):,} rows, so it "
        "does not look like the label. Name the label's column with --label-column.",
    )
    return classes


def _lines(table: Table, lines: Sequence[int]) -> str:
    return f"{table.unit}{'s' * (len(lines) > 1)} {listing(sorted(lines), 5)}"
