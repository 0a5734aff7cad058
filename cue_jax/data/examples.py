"""Labelled examples from a table, with an account of every row that was left out."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cue_jax.data import review_files
from cue_jax.data.columns import Columns, find_columns
from cue_jax.data.entries import BROKEN, Entry, checked_entries, report_skipped
from cue_jax.data.groups import copies, group_column, text_groups, tied_logits, with_column
from cue_jax.data.label_matching import match_labels
from cue_jax.data.labels import (
    BLANK,
    SEVERAL,
    SKIP,
    NoGold,
    are_nameless,
    gold_label,
    infer_classes,
    label_key,
    look_joined,
    may_be_a_gap,
    parse_label_map,
    require_no_scores,
    several_labels_hint,
    spells_missing,
)
from cue_jax.data.partitions import renumbered
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import Table, is_blank, require_within
from cue_jax.errors import InputError, listing, require
from cue_jax.models.inputs import Texts
from cue_jax.models.links import Link, link_of
from cue_jax.notices import warn
from cue_jax.spelling import flag

# A row's class, the classes of its several labels, or the reason that it was skipped.
Understood = int | Sequence[int] | str


class LabelledRow(NamedTuple):
    """A row's texts with its label as the file writes it, before that is matched to a class."""

    line: int
    texts: Texts
    # A `NoGold` if the row cannot be used.
    label: str


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where in a table its examples were found, so that they can be written back."""

    columns: Columns
    # Empty if the labels came apart from the table.
    label_columns: tuple[int, ...]
    # Whether each of those columns stands for one label, and holds 0 or 1.
    are_flags: bool = False
    label_map: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label_separator: str | None = None
    # The saved logits of every row, in the order of the classes.
    logits: np.ndarray | None = None
    # The column that names each row's group.
    group_column: int | None = None


@dataclasses.dataclass(frozen=True)
class Examples:
    """The usable rows of a source, with their gold labels. Indexing with an array gives a subset."""

    source: str
    texts: Sequence[Texts]
    # A class's number for each example or, with several labels, a row of booleans.
    labels: np.ndarray
    # Each example's number among the source's rows, from 0.
    rows: np.ndarray
    # A number for each example, which those that are not independent share. A reader finds only exact copies, and
    # `with_groups` finds the rest.
    groups: np.ndarray
    classes: tuple[str, ...]
    # The lines that were left out of the whole source, by reason.
    skipped: Mapping[str, Sequence[int]]
    # The class of each label as the file writes it. Empty where no other order of the classes is conceivable.
    spellings: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The whole source, with the user's own columns.
    table: Table | None = None
    origin: Origin | None = None
    # What each row of that table was read as.
    understood: Sequence[Understood] = ()
    # What a run keeps of the user's other columns: by title, the cell of each row by its number.
    categories: Mapping[str, Mapping[int, str]] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray) -> "Examples":
        texts = [self.texts[index] for index in indices]
        groups = renumbered(self.groups[indices])
        return dataclasses.replace(
            self, texts=texts, labels=self.labels[indices], rows=self.rows[indices], groups=groups
        )

    @property
    def link(self) -> Link:
        return link_of(self.labels)

    def label_of(self, row: int) -> str:
        return self.link.in_words(self.labels[row], self.classes)

    @property
    def has_texts(self) -> bool:
        """Saved logits may have none."""
        return any(map(any, self.texts))

    @property
    def multiple_choice(self) -> bool:
        return len(self.texts[0]) > 2

    @property
    def are_answers(self) -> bool:
        """Whether they all come from a sample of answered rows, and so lack the hard ones."""
        return self.table is not None and bool(np.isin(self.rows, review_files.sampled_answers(self.table)).all())

    def fingerprint(self) -> str:
        """The number of examples and a hash of their texts, labels and classes. Run folders store it."""
        content = json.dumps([self.texts, self.labels.tolist(), self.classes])
        return f"{len(self):,} rows, sha256 {hashlib.sha256(content.encode()).hexdigest()[:16]}"


def read_examples(
    table: Table,
    options: ReadOptions,
    classes: Sequence[str] | None,
    model_classes: Callable[[], Sequence[str]] = tuple,
) -> Examples:
    """Every usable row of a table that has one label a row.

    With no `classes`, they are those in the file. For multiple choice, they are the choices' numbers.
    """
    columns = find_columns(table, options, labelled=True)
    assert columns.label is not None
    title = table.header[columns.label]
    exact_names = set(classes or ())
    rows = [
        LabelledRow(entry.row.line, entry.texts, _label_of(entry, table, columns.label, exact_names))
        for entry in bounded_entries(table, columns, options)
    ]
    labelled = [row for row in rows if not isinstance(row.label, NoGold)]
    if columns.choices and labelled:
        classes = [str(choice) for choice in range(len(labelled[0].texts) - 1)]
    label_map, whole_map, classes = review_files.mapped_once(table, [title], options.label_map, classes or ())

    listed = table.class_names.get(title, ())
    if listed:
        # Hugging Face's data sets write -1 for a row with no label.
        names = {"-1": ""} | names_of_numbers(() if columns.choices else listed, classes, label_map)
        names = {number: name for number, name in names.items() if number not in whole_map}
        rows = [row._replace(label=names.get(row.label, row.label)) for row in rows]
    if not classes and not label_map:
        classes = listed
    if not classes:
        labels = [row.label for row in rows if not isinstance(row.label, NoGold)]
        classes = classes_in_file(table, title, labels, label_map, model_classes)

    examples = as_examples(table, rows, classes, label_map)
    examples = dataclasses.replace(examples, origin=Origin(columns, (columns.label,), label_map=whole_map))
    if columns.choices:
        return dataclasses.replace(examples, spellings={})
    warn_of_doubtful_matches(examples, label_map)
    return examples


def with_groups(examples: Examples, options: ReadOptions) -> Examples:
    """The examples of a reader, grouped by their near-copies and by any column that names their groups."""
    table, origin = examples.table, examples.origin
    assert table is not None
    assert origin is not None
    taken = (*origin.columns.of_texts, *origin.label_columns)
    column = group_column(table, options.group_column, examples.rows, taken)

    groups = text_groups(examples.texts)
    # Where rows have no texts, only their logits show which are copies.
    if origin.logits is not None and not examples.has_texts:
        ties = tied_logits(origin.logits[examples.rows], examples.labels)
        groups = groups if ties is None else ties
    if column is not None:
        groups = with_column(groups, table, column, examples.rows)
    return dataclasses.replace(examples, groups=groups, origin=dataclasses.replace(origin, group_column=column))


def bounded_entries(table: Table, columns: Columns, options: ReadOptions) -> Iterator[Entry]:
    """The table's `checked_entries`. It refuses more of them than the size limit allows."""
    size_limit = None if table.in_memory else options.size_limit
    size = 0
    for count, entry in enumerate(checked_entries(table, columns), 1):
        size += sum(map(len, entry.texts))
        require_within(size_limit, table.name, size=size, rows=count)
        yield entry


def names_of_numbers(listed: Sequence[str], classes: Sequence[str], label_map: str | None) -> dict[str, str]:
    """The names that a file lists for its numbers. A model with no names takes the numbers, and so does a map."""
    mapped = parse_label_map(label_map)
    mapped.pop(BLANK, None)
    if classes and are_nameless(classes) and not mapped:
        return {}
    return {str(number): name for number, name in enumerate(listed) if str(number) not in mapped}


def warn_of_doubtful_matches(examples: Examples, label_map: str | None) -> None:
    """Warn of a map's entry that may be mistyped, and of numbers that may count other classes than the model's."""
    classes = examples.classes
    mapped = {label_key(label): label for label, target in parse_label_map(label_map).items() if target != SKIP}
    class_of_key = {label_key(label): index for label, index in sorted(examples.spellings.items())}
    unmapped = [key for key in class_of_key if key not in mapped]

    applied = review_files.layout_of(examples.table).label_map if examples.table else {}
    unused = [label for key, label in mapped.items() if key not in class_of_key and label not in applied]
    if unmapped and unused:
        warn(
            f"{examples.source} has no label {listing(map(repr, unused))}, which {flag('--label-map')} names.",
            kind="unused_label_map",
            labels=unused,
        )

    class_keys = set(map(label_key, classes))
    positions = {key: classes[class_of_key[key]] for key in unmapped if key.isdecimal() and key not in class_keys}
    # With this many rows for each class, one is seldom absent by chance.
    lacks_a_class = len(set(class_of_key.values())) < len(classes) <= len(examples) / 5
    if positions and lacks_a_class and not are_nameless(classes):
        reading = listing(f"{number}={name}" for number, name in positions.items())
        warn(
            f"{examples.source}: its numbers are read as {reading}, which leaves some of the model's "
            f"{len(classes)} classes with no row. If they mean other classes, say so with {flag('--label-map')}.",
            kind="numbers_miss_a_class",
            positions=positions,
        )


def as_examples(table: Table, rows: Sequence[LabelledRow], classes: Sequence[str], label_map: str | None) -> Examples:
    """The examples among all the rows of a table: those whose label names a class. The rest are reported."""
    first_lines: dict[str, int] = {}
    for row in rows:
        if not isinstance(row.label, NoGold):
            first_lines.setdefault(row.label, row.line)
    matches = match_labels(
        first_lines, classes, label_map, lambda label: table.place(first_lines[label]), one_a_row=True
    )
    understood = [str(row.label) if isinstance(row.label, NoGold) else matches[row.label] for row in rows]
    numbers, skipped = usable_and_skipped(table, [row.line for row in rows], understood)
    spellings = {label: index for label, index in matches.items() if isinstance(index, int)}
    if gaps := [label for label in matches if label not in spellings and spells_missing(label)]:
        as_class = flag("--label-map", f"{gaps[0]}=CLASS")
        warn(
            f"{table.name}: {listing(map(repr, gaps))} stands for no label. {as_class} makes one a class.",
            kind="missing_value_labels",
            labels=gaps,
        )
    texts = tuple(rows[number].texts for number in numbers)
    labels = np.array([understood[number] for number in numbers])
    return Examples(
        source=table.name,
        texts=texts,
        labels=labels,
        rows=np.array(numbers),
        groups=copies(texts),
        classes=tuple(classes),
        skipped=skipped,
        spellings=spellings,
        table=table,
        understood=understood,
    )


def usable_and_skipped(
    table: Table, lines: Sequence[int], understood: Sequence[Understood]
) -> tuple[list[int], dict[str, list[int]]]:
    """The numbers of the usable rows, in the user's own order, and the lines of the others, which are reported."""
    numbers = []
    skipped = collections.defaultdict(list)
    for number, (line, label) in enumerate(zip(lines, understood, strict=True)):
        if isinstance(label, str):
            skipped[label].append(line)
        else:
            numbers.append(number)
    reasons = listing(f"{len(left_out):,} with {reason}" for reason, left_out in skipped.items())
    hint = f" {several_labels_hint()}" if SEVERAL in skipped else ""
    require(numbers or BROKEN in skipped, f"{table.name} has no usable row: {reasons}.{hint}")
    report_skipped(table, skipped, len(lines))
    require(numbers, f"{table.name} has no usable row: {reasons}.")
    # So that a review is cut into the same parts as the file that it came from.
    if places := review_files.original_places(table):
        numbers.sort(key=places.__getitem__)
    return numbers, dict(skipped)


def classes_in_file(
    table: Table,
    column: str,
    labels: Collection[str],
    label_map: str | None,
    model_classes: Callable[[], Sequence[str]],
) -> Sequence[str]:
    """The classes that a file's labels make, after checks that they look like classes."""
    # The model is asked only where it matters, as that may mean a download.
    known = model_classes() if any(map(may_be_a_gap, set(labels))) else ()
    try:
        classes = infer_classes(labels, label_map, known)
        require_no_scores(classes, label_map)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
    singles = {label_key(name.strip("[]'\"")) for name in classes}
    if joined := [name for name in classes if look_joined(name, singles)]:
        warn(
            f"{table.name}: labels such as {listing(map(repr, joined), 2)} each count as one class. "
            f"{several_labels_hint()}",
            kind="joined_labels",
            classes=joined,
        )
    require(
        len(classes) > 1,
        f"{table.name}: a classifier needs two classes, but {column!r} holds only {listing(classes) or 'blanks'}.",
    )
    require(
        len(classes) <= max(50, len(labels) / 2),
        f"{table.name}: {column!r} has {len(classes):,} different values in {len(labels):,} rows, so it does not look "
        f"like the label. Name the label's column with {flag('--label-column')}.",
    )
    return classes


def _label_of(entry: Entry, table: Table, column: int, classes: Collection[str]) -> str:
    """The entry's label as the file writes it, or else a `NoGold`."""
    if entry.problem:
        return NoGold(entry.problem)
    cells = entry.row.cells
    cell = cells[column] if column < len(cells) else None
    if is_blank([cell]) and (reason := review_files.unlabelled(table, entry.row)):
        return reason
    return gold_label(cell, table.header[column], classes)
