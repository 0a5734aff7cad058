"""The labelled sets that `fit` is measured on. Each has rows to draw a labelled file from, and test rows."""

import json
import pathlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from results.calibrators import cases

_NLUPP_POOL = 1600

# Each row's text, and its label or its list of labels.
Rows = Sequence[tuple[str, str | list[str]]]


class LabelledSet(NamedTuple):
    pool: Rows
    test: Rows

    @property
    def multi_label(self) -> bool:
        return isinstance(self.pool[0][1], list)

    def draw(self, count: int, seed: int) -> Rows:
        positions, _ = cases.draw(self.pool, count, seed)
        return [self.pool[position] for position in positions]


def _with_own_test(read: Callable[[pathlib.Path, str], cases.Labelled]) -> Callable[[pathlib.Path], LabelledSet]:
    def load(data: pathlib.Path) -> LabelledSet:
        test = cases.distinct(read(data, "test"))
        return LabelledSet(cases.distinct(test + read(data, "train"))[len(test) :], test)

    return load


def _cut(rows: Rows, pool_size: int) -> LabelledSet:
    shuffled = [rows[position] for position in np.random.default_rng(0).permutation(len(rows))]
    return LabelledSet(shuffled[:pool_size], shuffled[pool_size:])


def _nlupp(data: pathlib.Path) -> Rows:
    folds = sorted((data / "nlupp/banking").glob("fold*.json"))
    rows = [row for fold in folds for row in json.loads(fold.read_text("utf-8"))]
    return [(row["text"], row.get("intents", [])) for row in rows]


SETS: dict[str, Callable[[pathlib.Path], LabelledSet]] = {
    "banking77": _with_own_test(cases.banking77),
    "clinc150": _with_own_test(cases.clinc150),
    "cr": lambda data: _cut(cases.distinct(cases.customer_reviews(data)), 2500),
    "tweets": lambda data: _cut(cases.distinct(cases.tweets(data)), 5000),
    "emotion": _with_own_test(cases.emotion),
    "nlupp": lambda data: _cut(_nlupp(data), _NLUPP_POOL),
}
