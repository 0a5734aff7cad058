"""The labelled sets that `fit` is measured on. Each has rows to draw a labelled file from, and fresh rows."""

import json
import pathlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from results.calibrators import cases

_NLUPP_POOL = 1600
_FRESH_ROWS = 2000
# The draws of a training split, as (rows, seed), that `fit`'s defaults were chosen on.
_DRAWS_FOR_DEFAULTS = ((4000, 99), (2500, 1000))

# Each row's text, and its label or its list of labels.
Rows = Sequence[tuple[str, str | list[str]]]


class LabelledSet(NamedTuple):
    pool: Rows
    # From the same source as the pool, as the guarantee assumes.
    fresh: Rows
    # The authors' test split, where that has another mix of classes or other writers.
    official: Rows = ()

    @property
    def multi_label(self) -> bool:
        return isinstance(self.pool[0][1], list)

    def draw(self, count: int, seed: int) -> Rows:
        positions, _ = cases.draw(self.pool, count, seed)
        return [self.pool[position] for position in positions]


def _of_splits(read: Callable[[pathlib.Path, str], cases.Labelled], data: pathlib.Path) -> LabelledSet:
    """A pool and fresh rows from the training split. No fresh row helped to choose a default."""
    test = cases.distinct(read(data, "test"))
    train = cases.distinct(test + read(data, "train"))[len(test) :]
    used = np.concatenate([cases.draw(train, *each)[0] for each in _DRAWS_FOR_DEFAULTS])
    unused = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(train)), used))
    fresh = set(unused[:_FRESH_ROWS].tolist())
    pool = [row for position, row in enumerate(train) if position not in fresh]
    return LabelledSet(pool, [train[position] for position in sorted(fresh)], test)


def _emotion(data: pathlib.Path) -> LabelledSet:
    """Its splits were cut at random from one source."""
    test = cases.distinct(cases.emotion(data, "test"))
    return LabelledSet(cases.distinct(test + cases.emotion(data, "train"))[len(test) :], test)


def _cut(rows: Rows, pool_size: int) -> LabelledSet:
    shuffled = [rows[position] for position in np.random.default_rng(0).permutation(len(rows))]
    return LabelledSet(shuffled[:pool_size], shuffled[pool_size:])


def _nlupp(data: pathlib.Path) -> Rows:
    folds = sorted((data / "nlupp/banking").glob("fold*.json"))
    rows = [row for fold in folds for row in json.loads(fold.read_text("utf-8"))]
    return [(row["text"], row.get("intents", [])) for row in rows]


SETS: dict[str, Callable[[pathlib.Path], LabelledSet]] = {
    "banking77": lambda data: _of_splits(cases.banking77, data),
    "clinc150": lambda data: _of_splits(cases.clinc150, data),
    "cr": lambda data: _cut(cases.distinct(cases.customer_reviews(data)), 2500),
    "tweets": lambda data: _cut(cases.distinct(cases.tweets(data)), 5000),
    "emotion": _emotion,
    "nlupp": lambda data: _cut(_nlupp(data), _NLUPP_POOL),
}
