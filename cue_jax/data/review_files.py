"""The CSV files that go to a person for labels and come back as input: `label_review.csv` and `to_label.csv`.

They keep the user's columns under the user's names. So that no flag or guess is needed to read one, each row also
carries the file's `Layout`.
"""

import base64
import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pydantic

from cue_jax.data.label_matching import named_classes
from cue_jax.data.labels import NO_LABEL, PASSED_OVER, REASONS, NoGold, label_key, label_text, parse_label_map
from cue_jax.data.read_options import ReadOptions
from cue_jax.data.table import Row, Table, as_text
from cue_jax.data.usual_titles import LAYOUT_COLUMN, LOGITS_COLUMN, NOTE_COLUMN, PROBABILITY_COLUMN, ROW_COLUMN, key_of
from cue_jax.data.writing import fitted_to, looks_like_formula
from cue_jax.errors import InputError, listing, require
from cue_jax.records import Json
from cue_jax.spelling import flag

logger = logging.getLogger(__name__)

# Starts the note on a review's row that has no rank, and is followed by the reason.
NOT_RANKED = "not ranked: "
SAMPLED_ANSWER = "a place in a sample of answered rows"
_VEILED = "base64:"
# By key, as a title may come back in capitals or with spaces.
_ADDED_TITLES = {key_of(title): title for title in (ROW_COLUMN, LAYOUT_COLUMN, NOTE_COLUMN, LOGITS_COLUMN)}


class Layout(pydantic.BaseModel, frozen=True):
    """Which columns, by title, hold the texts and the labels."""

    texts: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    stem: str | None = None
    labels: tuple[str, ...] = ()
    # Whether each of those columns stands for one label, and holds 0 or 1.
    are_flags: bool = False
    # What the user's labels went through. Cells have been mapped, but the titles of flags have not.
    label_map: dict[str, str] = {}
    # What the user's file called its numbers, as a correction may be typed as one.
    number_names: tuple[str, ...] = ()
    # The classes of the saved logits, if the rows have any.
    classes: tuple[str, ...] = ()
    # The column that names each row's group, if one does.
    group: str | None = None

    def as_cell(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True), ensure_ascii=False)


class MapToApply(NamedTuple):
    """What a label map comes to for a file that may have been through one."""

    # The entries that are still to be applied.
    pending: str | None
    # Every entry that stands between the user's labels and the classes.
    whole: dict[str, str]
    classes: tuple[str, ...]


def unique_title(title: str, taken: Collection[str], prefix: str = "original_") -> str:
    """The title, with the prefix added until it differs from all that are `taken`."""
    while key_of(title) in map(key_of, taken):
        title = prefix + title
    return title


def distinct_titles(header: Sequence[str], used: Collection[int], reserved: Collection[str]) -> list[str]:
    """The header without the `reserved` titles, and with a title of its own for each `used` column."""
    reserved_keys = set(map(key_of, reserved))
    used_titles = {header[index] for index in used}
    titles: list[str] = []
    repeats = collections.Counter[str]()
    for title in header:
        if key_of(title) in reserved_keys:
            titles.append(unique_title(title, [*reserved, *header, *titles]))
        elif title in used_titles and title in titles:
            repeats[title] += 1
            titles.append(unique_title(f"{title}.{repeats[title]}", [*header, *titles]))
        else:
            titles.append(title)
    return titles


def escaped(cells: Iterable[Any]) -> list[str]:
    """The cells as text, with one more apostrophe on any that would look guarded already, such as `'=x`."""
    return [f"'{text}" if _looks_guarded(text) else text for text in map(as_text, cells)]


def is_review_or_sample(table: Table) -> bool:
    """Whether the table is a review or a sample that this package wrote."""
    return ROW_COLUMN in table.header or LAYOUT_COLUMN in table.header


def is_sample(table: Table) -> bool:
    """Whether it is the sample that `monitor` wrote for someone to label."""
    return ROW_COLUMN in table.header and NOTE_COLUMN not in table.header


def sample_fingerprint(table: Table | None) -> str | None:
    """A hash of a sample's rows without their labels, which stays as those are filled in. None for another table."""
    if table is None or not (is_sample(table) and LAYOUT_COLUMN in table.header):
        return None
    layout = layout_of(table)
    titles = (ROW_COLUMN, *layout.texts, LOGITS_COLUMN)
    rows = sorted([_cell(table, row, title) for title in titles] for row in table.rows())
    return f"a sample of {len(rows):,} rows, sha256 {hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]}"


def sampled_answers(table: Table) -> list[int]:
    """The numbers of the rows that an earlier release's `monitor` sampled, which took only rows that were answered.

    They may have been joined to other rows. They have a row's number, but no layout and nothing that a review adds,
    unless a review has noted what they are.
    """
    if ROW_COLUMN not in table.header:
        return []

    def is_sampled(row: Row) -> bool:
        if _cell(table, row, NOTE_COLUMN) == NOT_RANKED + SAMPLED_ANSWER:
            return True
        others = (_cell(table, row, title) for title in (LAYOUT_COLUMN, NOTE_COLUMN, PROBABILITY_COLUMN))
        return bool(_cell(table, row, ROW_COLUMN).strip()) and not "".join(others).strip()

    return [number for number, row in enumerate(table.rows()) if is_sampled(row)]


def as_written(table: Table, options: ReadOptions) -> Table | None:
    """One of our files with the cells that went into it, or None for any other table."""
    if options.header is False and (first := next(table.rows(), None)) and ROW_COLUMN in first.cells:
        # The flag is there for the file that this one was made from.
        every_row = table.rows
        table = dataclasses.replace(
            table, header=first.cells, rows=lambda: itertools.islice(every_row(), 1, None), form="CSV"
        )
    header = [_ADDED_TITLES.get(key_of(title), title) for title in table.header]
    if header != list(table.header):
        table = dataclasses.replace(table, header=header)
    _require_fitting_flags(table, options)
    if not is_review_or_sample(table):
        return None
    header = list(map(_unescaped, header))
    layout = layout_of(table)
    choices = list(map(key_of, layout.choices))
    class_names = {title: layout.number_names for title in layout.labels if layout.number_names}
    # A single column of choices holds them as a list.
    listed = [index for index, title in enumerate(header) if [key_of(title)] == choices]

    def rows() -> Iterator[Row]:
        for line, cells in table.rows():
            plain = map(_unescaped, cells)
            yield Row(line, [_decoded(cell) if index in listed else cell for index, cell in enumerate(plain)])

    return dataclasses.replace(table, header=header, rows=rows, class_names=class_names or table.class_names)


def with_gaps_marked(table: Table) -> Table:
    """A sample in which a blank label above the last filled one says so. Whoever labels may pass over hard rows."""
    titles = layout_of(table).labels
    if not (is_sample(table) and titles and titles[0] in table.header):
        return table
    column = table.header.index(titles[0])
    is_blank = [not _cell(table, row, titles[0]).strip() for row in table.rows()]
    last_filled = max((number for number, blank in enumerate(is_blank) if not blank), default=0)

    def rows() -> Iterator[Row]:
        for number, (line, cells) in enumerate(table.rows()):
            if number < last_filled and is_blank[number] and column < len(cells):
                cells = [*cells[:column], NoGold(PASSED_OVER), *cells[column + 1 :]]
            yield Row(line, cells)

    return dataclasses.replace(table, rows=rows)


def layout_of(table: Table) -> Layout:
    """The layout that a table carries. It is empty for other people's files, and for those of older releases."""
    if LAYOUT_COLUMN not in table.header:
        return Layout()
    cells = (as_text(cell).strip() for cell in table.sample(table.header.index(LAYOUT_COLUMN)))
    try:
        return Layout.model_validate_json(next(filter(None, cells), "{}"))
    except pydantic.ValidationError:
        raise InputError(
            f"{table.name}: the column {LAYOUT_COLUMN!r} has been changed, and no longer says how to read the file. "
            f"Delete it, and name the columns with {flag('--text-column')} and {flag('--label-column')}."
        ) from None


def mapped_once(table: Table, titles: Sequence[str], label_map: str | None, classes: Sequence[str]) -> MapToApply:
    """The map for the labels in the columns `titles`, without the entries that they have been through.

    Applied twice, a map that swaps two classes would undo itself.
    """
    layout = layout_of(table)
    given = parse_label_map(label_map)
    earlier = layout.label_map if set(map(key_of, titles)) == set(map(key_of, layout.labels)) else {}
    whole = earlier | given
    if not earlier:
        return MapToApply(pending=label_map, whole=whole, classes=tuple(classes))
    try:
        classes = named_classes(classes, _map_text(earlier)) if classes else ()
    except InputError:  # The earlier map is for another model.
        usable = given
    else:
        # A correction may be typed in the user's own words or numbers.
        usable = whole
    if layout.are_flags:
        return MapToApply(pending=_map_text(whole), whole=whole, classes=tuple(classes))
    class_keys = set(map(label_key, classes or earlier.values()))
    done = [label for label, target in earlier.items() if whole[label] == target and label_key(label) in class_keys]
    if repeated := [label for label in done if label in given]:
        logger.info("%s: %s has been applied to it already for %s.", table.name, flag("--label-map"), listing(repeated))
    pending = {label: target for label, target in usable.items() if label not in done}
    return MapToApply(pending=_map_text(pending), whole=whole, classes=tuple(classes))


def unlabelled(table: Table, row: Row) -> NoGold | None:
    """Why the row has no label if its label is blank. None where a blank may mean that no label applies."""
    if is_sample(table):  # Whoever labels it may stop part of the way down.
        return NoGold(NO_LABEL)
    note = _cell(table, row, NOTE_COLUMN) if is_review_or_sample(table) else ""
    if not note.startswith(NOT_RANKED):
        return None
    reason = note.removeprefix(NOT_RANKED)
    return NoGold(reason if reason in REASONS else NO_LABEL)


def original_places(table: Table) -> list[float] | None:
    """Where each row of a review stood before it was ranked. A row that has been added comes last."""
    if LAYOUT_COLUMN not in table.header or is_sample(table):
        return None
    cells = (label_text(_cell(table, row, ROW_COLUMN)) for row in table.rows())
    return [float(cell) if cell.isdecimal() else math.inf for cell in cells]


def lasting_numbers(table: Table) -> list[int] | None:
    """The numbers that a review's rows keep when it is reviewed again, so that they keep their order too."""
    places = original_places(table)
    if places is None:
        return None
    if len(set(places)) == len(places) and math.inf not in places:
        return list(map(int, places))
    return np.argsort(np.argsort(places, kind="stable")).tolist()


def veiled(logits: Sequence[float]) -> str:
    """A row's logits as a cell from which whoever labels the row cannot read the model's answer."""
    return _VEILED + base64.urlsafe_b64encode(np.array(logits, "<f4").tobytes()).decode()


def has_logits(start: bytes) -> bool:
    """Whether a file that starts so is a review or a sample of saved logits."""
    first_line = start.partition(b"\n")[0]
    return LOGITS_COLUMN.encode() in first_line and not first_line.lstrip().startswith((b"{", b"["))


def logit_records(table: Table) -> Iterator[tuple[int, Json]]:
    """The rows of a review or a sample as records of saved logits, each with its line."""
    layout = layout_of(table)
    texts = (*layout.texts, *layout.choices)
    require(
        layout.classes and layout.labels and {*layout.labels, *texts} <= set(table.header),
        f"{table.name} lacks some of the columns that it was written with. Put them back, under their names.",
    )
    for row in table.rows():
        label = _cell(table, row, layout.labels[0])
        if not label.strip():
            label = unlabelled(table, row) or label
        record = {
            "logits": _logits_in(_cell(table, row, LOGITS_COLUMN)),
            "classes": list(layout.classes),
            "label": label,
            "texts": [_cell(table, row, title) for title in texts],
        }
        yield row.line, record


def _unescaped(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and _looks_guarded(cell) else cell


def _looks_guarded(text: str) -> bool:
    return text.startswith("'") and looks_like_formula(text.lstrip("'"))


def _decoded(cell: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(cell)
    return cell


def _logits_in(cell: str) -> Any:
    if cell.startswith(_VEILED):
        with contextlib.suppress(ValueError):
            return np.frombuffer(base64.urlsafe_b64decode(cell.removeprefix(_VEILED)), "<f4")
    return _decoded(cell)


def _require_fitting_flags(table: Table, options: ReadOptions) -> None:
    """Refuse the flags for another file's dialect, which would misread a review or a sample."""
    if table.separator is None:
        return
    problem = f"{table.name} is an ordinary UTF-8 CSV file, whatever its rows came from. Leave out"
    start = [*table.header, *table.sample(0)[:1]]
    require(not any(f",{ROW_COLUMN}," in f"{cell}," for cell in start), f"{problem} {flag('--separator')}.")
    if is_review_or_sample(table):
        require(options.quoting is not False, f"{problem} {flag('--quoting')}.")
        require(not (options.encoding and _is_garbled(table, options.encoding)), f"{problem} {flag('--encoding')}.")


def _is_garbled(table: Table, encoding: str) -> bool:
    """Whether the bytes of the first cell that is not ASCII spell something else in UTF-8."""
    cell = next((cell for row in table.rows() for cell in row.cells if not cell.isascii()), "")
    with contextlib.suppress(UnicodeError):
        return cell.encode(encoding).decode("utf-8-sig") != cell
    return False


def _map_text(label_map: dict[str, str]) -> str | None:
    return ",".join(f"{label}={target}" for label, target in label_map.items()) or None


def _cell(table: Table, row: Row, title: str) -> str:
    if title not in table.header:
        return ""
    cells = fitted_to(table.header, row.cells)
    return as_text(cells[table.header.index(title)])
