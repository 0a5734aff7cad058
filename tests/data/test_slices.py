"""Which slice each row is in."""

import datetime

import numpy as np
import pandas
import pytest

from cue_jax import InputError
from cue_jax.data.formats import memory
from cue_jax.data.slices import slices_of_table


def sliced(cells, by="when"):
    (slices,) = slices_of_table(memory.read({"when": cells}, "rows"), by)
    return [slices.names[number] for number in slices.of_rows]


@pytest.mark.parametrize(
    "cells",
    [
        ["2025-03-04", "2025-03-15T23:59:00+09:00"],
        ["04/03/2025 09:15", "15/03/2025 10:00"],
        ["3/4/25 9:15 AM", "3/15/25"],
        ["4.3.2025", "15.03.2025"],
        ["04/Mar/25 9:15 AM", "March 15, 2025"],
        ["Tue, 04 Mar 2025 09:15:00 GMT", "2025/3/15"],
        [datetime.date(2025, 3, 4), datetime.datetime(2025, 3, 15, 8)],
        pandas.to_datetime(pandas.Series(["2025-03-04 01:00", "2025-03-15 02:00"]), utc=True),
    ],
)
def test_dates_as_people_write_them(cells):
    assert sliced(cells) == ["2025-03-04", "2025-03-15"]


def test_the_period_suits_the_span_unless_it_is_named():
    assert sliced(["2024-12-29", "2024-12-30", "2025-02-01", "N/A", None]) == [
        *("2024-W52", "2025-W01", "2025-W05"),
        *("(missing)", "(missing)"),
    ]
    assert sliced(["2023-12-29", "2025-02-01"]) == ["2023-12", "2025-02"]
    assert sliced(["2023-12-29", "2025-02-01"], "when:day") == ["2023-12-29", "2025-02-01"]


@pytest.mark.parametrize("cells", [["1.2.10", "1.3.11"], ["May", "June"], ["NA", "EU"], ["3", "20250304"], ["a 10:00"]])
def test_other_values_stay_as_they_are(cells):
    assert sliced([*cells, " "]) == [*cells, "(missing)"]


def test_the_rarer_of_very_many_values_share_a_slice():
    names = sliced([*["big"] * 20, *map(str, range(3000))])
    assert dict(zip(*np.unique(names, return_counts=True), strict=True)) == {"big": 20, "(other)": 3000}


@pytest.mark.parametrize(
    ("cells", "by", "message"),
    [
        (["03/04/2025", "04/04/2025"], "when", "day or the month first"),
        (["2025-03-04", "2025-03-05", "soon"], "when", "'soon' is none"),
        (["2025-03-04", "2025-13-45"], "when", "'2025-13-45' is none"),
        (["chat"], "when:week", "does not hold dates"),
        (list(range(3000)), "when", "3,000 different values"),
        (list(pandas.date_range("2020-01-01", periods=500)), "when:day", "spans 500 days"),
        (["chat"], "wen", "Did you mean 'when'"),
        (["chat"], ["when", "when"], "twice"),
        (["chat"], "when:weekly", "may end in :day"),
        (["chat"], 3, "a column's name"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(cells, by, message):
    with pytest.raises(InputError, match=message):
        sliced(cells, by)
