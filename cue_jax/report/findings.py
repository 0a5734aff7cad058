"""The parts of a report that the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cue_jax.records import Json

# A longer table shows its first lines, and folds the others away.
SHOWN_LINES = 12


class Finding(NamedTuple):
    """One statement of a verdict. People read its words, and a program its kind and figures."""

    kind: str
    headline: str
    detail: str
    figures: Mapping[str, object] = {}
    alarms: bool = False

    def to_json(self) -> Json:
        return {"kind": self.kind, "headline": self.headline, "detail": self.detail}


class Line(NamedTuple):
    cells: Sequence[str]
    alarms: bool = False


class Grid(NamedTuple):
    """A table of text. The first cell of each line names it."""

    title: str
    header: Sequence[str]
    lines: Sequence[Line]


class Trend(NamedTuple):
    """A model's figures in each of some periods. Without labels there are no errors."""

    answered: Sequence[float]
    alarms: Sequence[bool]
    errors: Sequence[float | None] = ()
    intervals: Sequence[Sequence[float]] = ()
