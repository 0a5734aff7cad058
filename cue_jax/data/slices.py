"""Slices: the rows that share a column's value, such as a channel, or a day, week or month of a column of dates."""

import array
import dataclasses
import datetime
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import dateutil.parser
import numpy as np

from cue_jax.data.columns import column_named
from cue_jax.data.examples import Examples
from cue_jax.data.labels import spells_missing
from cue_jax.data.table import SAMPLE_ROWS, Table, as_text
from cue_jax.data.usual_titles import OWN_PREFIX
from cue_jax.data.writing import fitted_to
from cue_jax.errors import InputError, require, suggestion
from cue_jax.spelling import flag

# A column's name or several. One of dates may end in ":day", ":week" or ":month".
By = str | Sequence[str] | None
Figures = TypeVar("Figures")

MISSING = "(missing)"
OTHER = "(other)"
# The rarer values of a column with more than this share one slice.
_MOST_VALUES = 50
_MOST_PERIODS = 400
# A column with more values than this is refused before all of it has been read.
_MOST_DISTINCT_CELLS = 200_000
_LEAST_ROWS_OF_COMMONEST = 10
# What a run keeps of the user's other columns.
_MOST_CATEGORIES = 20
_LONGEST_CATEGORY = 100

_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_USUAL_PERIOD_UP_TO = {14: "day", 366: "week"}
_TIME_OF_DAY = re.compile(r"[T ,]+\d{1,2}:\d\d.*")
# Stricter than the parser, to which "May", "3" and the version "1.2.10" are dates too.
_YEAR_LAST = re.compile(r"(\d\d?)(?:[-/]|\.(?=.*\d{4}))(\d\d?)[-/.]\d\d(?:\d\d)?")
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?")
_NAMED_MONTH = re.compile(r"(\w+,? )?(\d\d?[-/ ][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?),?[-/ ]\d\d(\d\d)?")


class Slices(NamedTuple):
    column: str
    # "day", "week" or "month", for a column of dates. The names then sort by time.
    period: str | None
    names: Sequence[str]
    # Each row's place among the names.
    of_rows: np.ndarray

    def positions(self) -> dict[str, np.ndarray]:
        """The rows of each slice that has any."""
        return {self.names[number]: np.flatnonzero(self.of_rows == number) for number in np.unique(self.of_rows)}


def slices_of_table(table: Table, by: By) -> list[Slices]:
    """The slices of all the table's rows, which are streamed."""
    found = []
    for name, period in _requests(by, table.header):
        require(table.header, f"{table.name} has no columns, so {flag('--by')} cannot name one.")
        column = column_named(table, name, flag("--by"))

        def cells(column: int = column) -> Iterable[str]:
            return (as_text(fitted_to(table.header, row.cells)[column]).strip() for row in table.rows())

        found.append(_sliced(cells, table.name, table.header[column], period))
    return found


def slices_of(examples: Examples, by: By) -> list[Slices]:
    """The slices of these examples, from their table or else from the columns that a run kept of it."""
    if examples.table is not None:
        return [each._replace(of_rows=each.of_rows[examples.rows]) for each in slices_of_table(examples.table, by)]

    found = []
    for name, period in _requests(by, list(examples.categories)):
        advice = suggestion(name, examples.categories) if examples.categories else ""
        require(
            name in examples.categories,
            f"The run kept no column {name!r}, as it keeps only those with a few values. Pass the rows with "
            f"{flag('--data')}. {advice}".strip(),
        )
        cells = [examples.categories[name][row] for row in examples.rows.tolist()]
        found.append(_sliced(cells.__iter__, examples.source, name, period))
    return found


def require_slices(examples: Examples, by: By) -> None:
    """Refuse a column that cannot serve, before any model has run."""
    slices_of(examples, by)


def in_time_order(by_name: Mapping[str, Figures], period: str | None) -> dict[datetime.date, Figures]:
    """The figures of each period by its first day, or nothing if the slices are no periods."""
    if period is None:
        return {}
    return {_start_of(name, period): by_name[name] for name in sorted(by_name) if name != MISSING}


def with_categories(examples: Examples) -> Examples:
    """The examples with those of the user's other columns that have a few short values, for a run to keep."""
    table, origin = examples.table, examples.origin
    if table is None or origin is None or examples.categories:
        return examples
    used = (*origin.columns.of_texts, *origin.label_columns)
    candidates = {title: index for index, title in enumerate(table.header) if _may_be_category(table, index, used)}
    columns = dict(itertools.islice(candidates.items(), _MOST_CATEGORIES))
    if not columns:
        return examples

    wanted = set(examples.rows.tolist())
    categories: dict[str, dict[int, str]] = {title: {} for title in columns}
    for number, row in enumerate(table.rows()):
        if number in wanted:
            cells = fitted_to(table.header, row.cells)
            for title, index in columns.items():
                categories[title][number] = as_text(cells[index]).strip()
    kept = {title: cells for title, cells in categories.items() if _are_categories(list(cells.values()))}
    return dataclasses.replace(examples, categories=kept)


def _may_be_category(table: Table, column: int, used: Sequence[int]) -> bool:
    is_free = column not in used and not table.header[column].startswith(OWN_PREFIX)
    return is_free and len(set(map(as_text, table.sample(column)))) <= _MOST_VALUES


def _are_categories(cells: Sequence[str]) -> bool:
    values = set(cells)
    return 1 < len(values) <= min(_MOST_VALUES, len(cells) / 2) and max(map(len, values)) <= _LONGEST_CATEGORY


def _requests(by: By, header: Sequence[str]) -> list[tuple[str, str | None]]:
    """Each column that is asked for, with its period if one is named."""
    names = [by] if isinstance(by, str) else by or []
    require(
        isinstance(names, Sequence) and all(isinstance(name, str) for name in names),
        f"{flag('--by')} should be a column's name or a list of names, not {by!r:.60}.",
    )
    requests: dict[str, str | None] = {}
    for name in names:
        column, _, period = name.rpartition(":")
        if name in header or period not in _PERIOD_FORMATS:
            column, period = name, ""
        require(
            name in header or not re.search(",|:(dai|week|month)ly$", name),
            f"{flag('--by')} takes one column at a time, and a column of dates may end in :day, :week or :month. "
            f"{name!r} is neither.",
        )
        require(column not in requests, f"{flag('--by')} names {column!r} twice.")
        requests[column] = period or None
    return list(requests.items())


def _sliced(cells: Callable[[], Iterable[str]], source: str, column: str, period: str | None) -> Slices:
    place = f"{source}: the column {column!r}"
    first = list(itertools.islice((cell for cell in cells() if not _is_gap(cell)), SAMPLE_ROWS))
    are_dates = sum(_looks_like_date(_TIME_OF_DAY.sub("", cell)) for cell in first) > len(first) / 2
    require(are_dates or period is None, f"{place} does not hold dates such as 2025-03-31, so it has no {period}s.")

    values, of_rows = _distinct((_TIME_OF_DAY.sub("", cell) for cell in cells()) if are_dates else cells(), place)
    if are_dates:
        period, name_of = _periods(_dates(values, place), period, place)
    else:
        name_of = _commonest(values, np.bincount(of_rows), place)
    names = sorted({name_of.get(value, MISSING) for value in values})
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of[name_of.get(value, MISSING)] for value in values], np.int16)
    return Slices(column, period, names, numbers[of_rows])


def _distinct(cells: Iterable[str], place: str) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's place among them."""
    numbers: dict[str, int] = {}
    of_rows = array.array("i")
    for cell in cells:
        of_rows.append(numbers.setdefault(cell, len(numbers)))
        if len(numbers) > _MOST_DISTINCT_CELLS:
            raise InputError(_too_many(place, f"over {_MOST_DISTINCT_CELLS:,}"))
    return list(numbers), np.array(of_rows, np.int32)


def _commonest(values: Sequence[str], counts: np.ndarray, place: str) -> dict[str, str]:
    """The slice of each value that is not blank."""
    ranked = [number for number in np.argsort(-counts, kind="stable").tolist() if values[number]]
    if len(ranked) <= _MOST_VALUES:
        return {values[number]: values[number] for number in ranked}
    require(counts[ranked[0]] >= _LEAST_ROWS_OF_COMMONEST, _too_many(place, f"{len(ranked):,}"))
    common = {number for number in ranked[:_MOST_VALUES] if counts[number] >= _LEAST_ROWS_OF_COMMONEST}
    return {values[number]: values[number] if number in common else OTHER for number in ranked}


def _too_many(place: str, count: str) -> str:
    return (
        f"{place} has {count} different values, too many to give each its figures. {flag('--by')} takes a column "
        "with a few values, or one of dates such as 2025-03-31."
    )


def _is_gap(cell: str) -> bool:
    return not cell or spells_missing(cell)


def _looks_like_date(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def _dates(values: Sequence[str], place: str) -> dict[str, datetime.date]:
    written = [value for value in values if not _is_gap(value)]
    is_day_first = _is_day_first(written, place)
    dates = {}
    for value in written:
        problem = f"{place} holds dates, but {value!r:.40} is none."
        require(_looks_like_date(value), problem)
        try:
            dates[value] = dateutil.parser.parse(value, dayfirst=is_day_first and not _YEAR_FIRST.match(value)).date()
        except ValueError as error:
            raise InputError(problem) from error
    return dates


def _is_day_first(values: Sequence[str], place: str) -> bool:
    """Whether 05/03/2025 is in March. Only another date, such as 31/03/2025, can tell."""
    matches = list(filter(None, map(_YEAR_LAST.fullmatch, values)))
    is_day_first = any(int(match[1]) > 12 or "." in match[0] for match in matches)
    is_month_first = any(int(match[2]) > 12 for match in matches)
    if matches and is_day_first == is_month_first:
        raise InputError(
            f"{place} does not show whether {matches[0][0]!r} has the day or the month first. Write its dates as "
            "2025-03-31."
        )
    return is_day_first


def _periods(dates: Mapping[str, datetime.date], period: str | None, place: str) -> tuple[str, dict[str, str]]:
    """The period that was asked for or that suits the dates' span, and the name of each date's."""
    days = (max(dates.values()) - min(dates.values())).days + 1
    period = period or next((usual for most, usual in _USUAL_PERIOD_UP_TO.items() if days <= most), "month")
    names = {value: date.strftime(_PERIOD_FORMATS[period]) for value, date in dates.items()}
    count = len(set(names.values()))
    require(
        count <= _MOST_PERIODS,
        f"{place} spans {count:,} {period}s, and the limit is {_MOST_PERIODS}. Take a longer period, or fewer rows.",
    )
    return period, names


def _start_of(name: str, period: str) -> datetime.date:
    if period == "week":
        return datetime.date.fromisoformat(f"{name}-1")
    return datetime.datetime.strptime(name, _PERIOD_FORMATS[period]).date()
