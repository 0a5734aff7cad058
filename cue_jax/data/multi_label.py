"""Examples with any number of labels a row, from columns that name the labels or from a 0/1 column for each."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.data import review_files
from cue_jax.data.columns import Columns, column_named, find_columns, repeats_of
from cue_jax.data.entries import Entry, lines_of
from cue_jax.data.examples import (
    Examples,
    Origin,
    bounded_entries,
    classes_in_file,
    names_of_numbers,
    read_examples,
    usable_and_skipped,
)
from cue_jax.data.groups import copies
from cue_jax.data.label_matching import match_labels
from cue_jax.data.labels import (
    BLANK,
    NO_LABEL,
    SKIP,
    NoGold,
    label_key,
    label_text,
    may_be_a_gap,
    parse_label_map,
    spells_missing,
)
from cue_jax.data.list_cells import FLAGS, Names, names_in_cells
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import NUMBER, Row, Table, is_blank
from cue_jax.data.usual_titles import LABEL_LISTS, LABELS, key_of, repeated_key
from cue_jax.data.writing import fitted_to
from cue_jax.errors import InputError, listing, require
from cue_jax.models.inputs import Texts
from cue_jax.models.links import SIGMOID, SOFTMAX, Link
from cue_jax.notices import warn
from cue_jax.spelling import flag

logger = logging.getLogger(__name__)

# A blank title, or what pandas, Polars and R put in its place.
_UNTITLED = re.compile(r"|Unnamed: \d+|_duplicated_\d+|\.\.\.\d+|X(\.\d+)?")
_FURTHER = ("secondary", "second", "other", "extra", "additional", "more")


class MultiLabelRow(NamedTuple):
    """A row's texts with its labels as the file writes them, before those are matched to classes."""

    line: int
    texts: Texts
    names: Names


class _LabelColumns(NamedTuple):
    """The columns that hold a row's labels."""

    indices: tuple[int, ...]
    # Whether each stands for one label. Otherwise their cells name the labels.
    are_flags: bool


class LabelLists(NamedTuple):
    """Every row of a table with its labels as the file writes them, and where those were found."""

    entries: Sequence[Entry]
    names: Sequence[Names]
    columns: Columns
    # As in `_LabelColumns`.
    indices: tuple[int, ...]
    are_flags: bool
    mapping: review_files.MapToApply


def read_multi_label(
    table: Table,
    options: ReadOptions,
    classes: Sequence[str] | None,
    model_classes: Callable[[], Sequence[str]] = tuple,
) -> Examples:
    """Every usable row of a table that has any number of labels a row. With no `classes`, they are the file's."""
    lists = label_lists(table, options, classes or ())
    classes, label_map = lists.mapping.classes, lists.mapping.pending
    titles = [table.header[index].strip() for index in lists.indices]
    if not classes and not label_map:
        classes = titles if lists.are_flags else table.class_names.get(table.header[lists.indices[0]], ())
    if not classes:
        labels = [name for names in lists.names if not isinstance(names, NoGold) for name in names]
        classes = classes_in_file(table, ", ".join(titles), labels, label_map, model_classes)

    rows = [
        MultiLabelRow(entry.row.line, entry.texts, names)
        for entry, names in zip(lists.entries, lists.names, strict=True)
    ]
    examples = as_multi_label(table, rows, classes, label_map)
    _warn_of_a_row_for_each_label(examples)
    origin = Origin(lists.columns, lists.indices, lists.are_flags, lists.mapping.whole, options.label_separator)
    return dataclasses.replace(examples, origin=origin)


def label_lists(table: Table, options: ReadOptions, classes: Sequence[str]) -> LabelLists:
    columns = find_columns(table, options, labelled=False)
    require(not columns.choices, f"{table.name} holds multiple-choice questions, which have one label each.")
    indices, are_flags = _find_label_columns(table, options, classes, columns.texts)
    titles = [table.header[index].strip() for index in indices]
    mapping = review_files.mapped_once(table, titles, options.label_map, classes)
    options = dataclasses.replace(options, label_map=mapping.pending)
    columns = dataclasses.replace(columns, label=None if are_flags else indices[0])
    entries = list(bounded_entries(table, columns, options))
    kept = [entry.row for entry in entries if not entry.problem]

    if are_flags:
        logger.info("%s: %d labels have a column each: %s.", table.name, len(titles), listing(titles, 50))
        of_kept = iter(_flagged_in(table, indices, kept))
        _require_every_class(table, titles, mapping.classes, options)
    else:
        of_kept = iter(_named_in(table, indices, kept, options, mapping.classes))
    names = [NoGold(entry.problem) if entry.problem else next(of_kept) for entry in entries]
    return LabelLists(entries, names, columns, indices, are_flags, mapping)


# A link's reader takes a table, the options, the classes if they are known, and a way to ask for the model's.
READERS: Mapping[Link, Callable[..., Examples]] = {SOFTMAX: read_examples, SIGMOID: read_multi_label}


def as_multi_label(
    table: Table, rows: Sequence[MultiLabelRow], classes: Sequence[str], label_map: str | None
) -> Examples:
    """The examples among all the rows of a table: those that have gold labels. The rest are reported."""
    first_lines: dict[str, int] = {}
    for row in rows:
        if not isinstance(row.names, NoGold):
            for name in row.names:
                first_lines.setdefault(name, row.line)
    dropped = {label_key(label) for label, target in parse_label_map(label_map).items() if target == SKIP}
    wanted = [name for name in first_lines if label_key(name) not in dropped]
    matches = match_labels(wanted, classes, label_map, lambda name: table.place(first_lines[name]))

    def classes_or_reason(names: Names) -> list[int] | str:
        if isinstance(names, NoGold):
            return str(names)
        row_matches = [matches[name] for name in names if name in matches]
        reasons = [match for match in row_matches if isinstance(match, str)]
        return reasons[0] if reasons else sorted(set(map(int, row_matches)))

    understood = [classes_or_reason(row.names) for row in rows]
    numbers, skipped = usable_and_skipped(table, [row.line for row in rows], understood)
    labels = np.zeros((len(numbers), len(classes)), bool)
    for index, number in enumerate(numbers):
        labels[index, np.array(understood[number], int)] = True
    texts = tuple(rows[number].texts for number in numbers)
    return Examples(
        source=table.name,
        texts=texts,
        labels=labels,
        rows=np.array(numbers),
        groups=copies(texts),
        classes=tuple(classes),
        skipped=skipped,
        table=table,
        understood=understood,
    )


def _find_label_columns(
    table: Table, options: ReadOptions, classes: Sequence[str], taken: Collection[int]
) -> _LabelColumns:
    """The columns that the options name, that the file records, or that look like labels. `taken` hold texts."""
    layout = review_files.layout_of(table)
    given = options.label_column or table.label_column
    if layout.labels and (not given or key_of(given) == key_of(",".join(layout.labels))):
        indices = tuple(column_named(table, title, flag("--label-column")) for title in layout.labels)
        return _LabelColumns(indices, layout.are_flags)
    if given and (listed := _listed_columns(table, given, classes)):
        return _LabelColumns(listed, are_flags=not _hold_names(table, listed))
    if not given and (flags := _flag_columns(table, classes, taken)):
        return _LabelColumns(tuple(flags), are_flags=True)
    first = find_columns(table, options, labelled=True, as_lists=True).label
    assert first is not None
    title = table.header[first]
    if not options.label_column:
        _require_no_further_labels(table, first, classes)
    repeats = repeats_of(table, given or repeated_key(title))
    return _LabelColumns(tuple(repeats) if first in repeats else (first,), are_flags=False)


def _require_no_further_labels(table: Table, first: int, classes: Sequence[str]) -> None:
    """Refuse labels that go on in columns with a related title or, once a spreadsheet has split them, none."""
    title = table.header[first]
    stem = re.escape(key_of(title).removesuffix("s"))
    related = re.compile(rf"{stem}s?\d+|({'|'.join(_FURTHER)}){stem}s?")
    known = {label_key(name) for name in (*classes, *map(label_text, table.sample(first))) if name}

    def goes_on_in(index: int) -> bool:
        if index > first and _UNTITLED.fullmatch(table.header[index].strip()):
            return any(label_key(label_text(cell)) in known for cell in table.sample(index))
        return index != first and bool(related.fullmatch(key_of(table.header[index])))

    def named(index: int) -> str:
        return table.header[index] if table.header[index].strip() else str(index + 1)

    further = [named(index) for index in range(len(table.header)) if goes_on_in(index)]
    require(
        not further,
        f"{table.name} may hold further labels in {listing(map(repr, further))}. Name every column that does, as in "
        f"{flag('--label-column', ','.join([title, *further]))}, or join them in one column, as 'a;b'.",
    )


def _listed_columns(table: Table, given: str, classes: Sequence[str]) -> tuple[int, ...]:
    """The columns of a list such as 'a,b,c', or the column of one class. Any other name gives none."""
    keys = [key_of(title) for title in table.header]
    parts = [key_of(part) for part in given.split(",")]
    is_a_label = not given.isdecimal() and key_of(given) in map(key_of, classes)
    if (len(parts) < 2 or key_of(given) in keys) and not is_a_label:
        return ()
    places = {str(index + 1): index for index in range(len(keys))} | {key: keys.index(key) for key in keys}
    missing = [part.strip() for part in given.split(",") if key_of(part) not in places]
    require(not missing, f"{table.name} has no column {listing(map(repr, missing))} for {flag('--label-column')}.")
    return tuple(dict.fromkeys(places[part] for part in parts))


def _hold_names(table: Table, columns: Sequence[int]) -> bool:
    """Whether they are places for labels, such as `tag1` and `tag2`, with words in them."""
    sample = itertools.chain.from_iterable(map(table.sample, columns))
    cells = [cell for cell in map(label_text, sample) if cell and not may_be_a_gap(cell)]
    words = [cell for cell in cells if len(cell) > 1 and cell.lower() not in FLAGS and not NUMBER.fullmatch(cell)]
    return len(columns) > 1 and len(words) > len(cells) / 2


def _flag_columns(table: Table, classes: Sequence[str], taken: Collection[int]) -> list[int]:
    """The columns that each stand for one label. There are none if one column holds all the labels."""
    if review_files.is_sample(table):
        return []
    free = {index: key_of(title) for index, title in enumerate(table.header) if index not in taken}
    class_keys = set(map(key_of, classes))
    if classes and class_keys <= set(free.values()):
        return [index for index, key in free.items() if key in class_keys]
    flags = _holding_flags(table, list(free))
    usual = set(map(key_of, itertools.chain(*LABEL_LISTS, *LABELS)))
    has_label_column = any(repeated_key(table.header[index]) in usual for index in free if index not in flags)
    return [] if has_label_column or len(flags) < 2 else flags


def _holding_flags(table: Table, columns: Sequence[int]) -> list[int]:
    """The columns that hold mostly flags, so that a stray value is refused later and does not hide a label."""
    flags = dict.fromkeys(columns, 0)
    strays = dict.fromkeys(columns, 0)
    # A sample would not do, as the column of a rare label may be blank for a long way.
    for row in table.rows():
        for index in columns:
            text = _flag_text(row, index)
            if text in FLAGS:
                flags[index] += 1
            elif text and not may_be_a_gap(text):
                strays[index] += 1
    return [index for index in columns if flags[index] > strays[index]]


def _flag_text(row: Row, column: int) -> str:
    """A cell in lower case. A gap keeps its case, as `None` is one and `none` is not."""
    text = label_text(row.cells[column]) if column < len(row.cells) else ""
    return text if may_be_a_gap(text) else text.lower()


def _flagged_in(table: Table, columns: Sequence[int], rows: Sequence[Row]) -> list[Names]:
    """Each row's labels, from a column for each. A blank is a 0 in a file that only ticks, and otherwise a gap."""

    def flags_of(row: Row) -> list[str]:
        return [_flag_text(row, index) for index in columns]

    grid = [flags_of(row) for row in rows]
    has_zeros = any(FLAGS.get(cell) is False for cell in itertools.chain.from_iterable(grid))

    def names_of(row: Row, cells: Sequence[str]) -> Names:
        for index, cell in zip(columns, cells, strict=True):
            if cell and cell not in FLAGS and not may_be_a_gap(cell):
                raise InputError(
                    f"{table.place(row.line)}: the column {table.header[index]!r} holds {cell[:40]!r}, where 0 or 1 "
                    f"should stand. If it is no label, list those that are with {flag('--label-column', 'a,b,c')}."
                )
        if any(map(may_be_a_gap, cells)) or (has_zeros and "" in cells):
            return NoGold(NO_LABEL)
        return [table.header[index].strip() for index, cell in zip(columns, cells, strict=True) if FLAGS.get(cell)]

    return [names_of(row, cells) for row, cells in zip(rows, grid, strict=True)]


def _named_in(
    table: Table, columns: Sequence[int], rows: Sequence[Row], options: ReadOptions, classes: Sequence[str]
) -> list[Names]:
    """Each row's labels, from columns whose cells name them."""
    title = table.header[columns[0]]
    whole_rows = (fitted_to(table.header, row.cells) for row in rows)
    cells = [whole_row[index] for whole_row in whole_rows for index in columns]
    of_cells = names_in_cells(table, cells, options, classes)
    number_names = names_of_numbers(table.class_names.get(title, ()), classes, options.label_map)
    mapped = parse_label_map(options.label_map)
    known = {*classes, *mapped}
    skips_blanks = mapped.get(BLANK) == SKIP
    names: list[Names] = []
    blank_lines = []
    for number, row in enumerate(rows):
        span = slice(number * len(columns), (number + 1) * len(columns))
        row_names = _united(of_cells[span], known)
        if isinstance(row_names, NoGold):
            names.append(row_names)
        elif row_names or not is_blank(cells[span]):
            names.append([number_names.get(name, name) for name in row_names])
        elif reason := review_files.unlabelled(table, row):
            names.append(reason)
        elif skips_blanks:
            names.append(NoGold(NO_LABEL))
        else:
            names.append([])
            blank_lines.append(row.line)
    if blank_lines:
        warn(
            f"{table.name}: {title!r} is blank in {len(blank_lines):,} of {len(rows):,} rows, which is read as no "
            f"label applying ({lines_of(table, blank_lines)}). If nobody has labelled them, skip them with "
            f"{flag('--label-map', f'{BLANK}={SKIP}')}.",
            kind="blank_label_cells",
            column=title,
            lines=blank_lines,
            total=len(rows),
        )
    return names


def _united(of_cells: Sequence[Names], known: Collection[str]) -> Names:
    """A row's labels from those of its cells. Beside a label, a gap such as R's `NA` only fills an unused column."""
    if gap := next((names for names in of_cells if isinstance(names, NoGold)), None):
        return gap
    first, *others = of_cells
    further = (name for names in others for name in names)
    return [*first, *(name for name in further if name in known or not spells_missing(name))]


def _warn_of_a_row_for_each_label(examples: Examples) -> None:
    """Warn of a text that has a row for each label, as after a SQL join. Each row denies the other labels."""
    variants = {(texts, labels.tobytes()) for texts, labels in zip(examples.texts, examples.labels, strict=True)}
    extra = len(variants) - len(set(examples.texts))
    if extra and examples.labels.sum(-1).max() <= 1:
        warn(
            f"{examples.source}: no row has two labels, but {extra:,} repeat a text with another one. Each row counts "
            "by itself, so join a text's labels in one row.",
            kind="a_row_for_each_label",
            rows=extra,
        )


def _require_every_class(table: Table, titles: Sequence[str], classes: Sequence[str], options: ReadOptions) -> None:
    """Refuse a table in which a label has no column, as it would count as absent from every row."""
    # Without classes, the titles are the classes, and a map renames them only later.
    label_map = options.label_map if classes else None
    classes = classes or titles
    matches = match_labels(titles, classes, label_map, lambda _: table.name)
    lacking = [repr(name) for index, name in enumerate(classes) if index not in matches.values()]
    require(not lacking, f"{table.name} has a column for each label, but none for {listing(lacking)}.")
