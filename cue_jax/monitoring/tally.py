"""What is kept of a stream of predictions, in bounded memory: counts, rows to label, and the words of some rows."""

import collections
import dataclasses
import heapq
import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import scipy  # Its statistics load on first use.

from cue_jax.calibration.fitted import Calibration
from cue_jax.data import fingerprints
from cue_jax.data.entries import Entry
from cue_jax.data.slices import Slices
from cue_jax.explanation.words import find_words
from cue_jax.models.inputs import Texts
from cue_jax.monitoring.drift import Histograms
from cue_jax.prediction.outcomes import outcome_of
from cue_jax.prediction.predictions import Prediction

# The words of this many rows, and of the start of each, are enough to find any common word.
ROWS_FOR_WORDS = 2000
_MAX_CHARACTERS = 1000
# A word is newly common in at least this share of the new rows, this many times its usual share, at this level.
_MIN_SHARE = 0.01
_MIN_RATIO = 3
_LEVEL = 1e-4
_NEW_WORDS = 15
_STRANGEST_ROWS = 10
_ROWS_AT_ONCE = 1024

Item = TypeVar("Item")


class NumberedRow(NamedTuple):
    # In its file, from 0.
    number: int
    entry: Entry
    prediction: Prediction


class NewWord(NamedTuple):
    """A word, with the shares of the new rows and of the reference rows that hold it."""

    text: str
    share: float
    reference_share: float


class TopK(Generic[Item]):
    """The items with the highest keys. With random keys it is a reservoir sample, in random order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._arrivals = itertools.count()
        self._heap: list[tuple[float, int, Item]] = []

    def offer(self, key: float, item: Item) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (key, -next(self._arrivals), item))

    def items(self) -> list[Item]:
        return [item for _, _, item in sorted(self._heap, reverse=True)]


@dataclasses.dataclass
class Counts:
    """What the tests need to know of some rows."""

    histograms: Histograms
    outcomes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


class Tally:
    """A summary of a stream of predictions, with a random sample of its rows, but for those that fitted the run."""

    def __init__(
        self,
        calibration: Calibration,
        fitted_on: np.ndarray,
        sample_size: int,
        seed: int,
        columns: Sequence[Slices] = (),
    ) -> None:
        self._fitted_on = fitted_on
        self._link = calibration.link
        self._classes = len(calibration.leading_names)
        self._random = random.Random(seed)
        self._columns = columns
        self.whole = self._no_counts()
        # By column, and then by the slice's name.
        self.slices: list[dict[str, Counts]] = [collections.defaultdict(self._no_counts) for _ in columns]
        self.fitted_rows = 0
        self.sample = TopK[NumberedRow](sample_size)
        self.strangest = TopK[NumberedRow](_STRANGEST_ROWS)
        self.words = TopK[frozenset[str]](ROWS_FOR_WORDS)

    def add(self, rows: Iterable[tuple[Entry, Prediction]]) -> None:
        numbered = (NumberedRow(number, *row) for number, row in enumerate(rows))
        while batch := list(itertools.islice(numbered, _ROWS_AT_ONCE)):
            fresh = list(itertools.filterfalse(self._has_fitted, batch))
            self.fitted_rows += len(batch) - len(fresh)
            for row in fresh:
                self._offer(row)
            self._count(self.whole, fresh)
            for column, counts in zip(self._columns, self.slices, strict=True):
                for name, in_slice in _by_slice(fresh, column).items():
                    self._count(counts[name], in_slice)

    def _no_counts(self) -> Counts:
        return Counts(Histograms.of(np.zeros(0, int), np.zeros(0), None, self._classes))

    def _count(self, counts: Counts, rows: Sequence[NumberedRow]) -> None:
        counts.outcomes.update(outcome_of(row.prediction) for row in rows)
        if predictions := [row.prediction for row in rows if not row.prediction.skipped]:
            counts.histograms = counts.histograms.plus(self._histograms_of(predictions))

    def _has_fitted(self, row: NumberedRow) -> bool:
        if row.prediction.skipped:
            return False
        return fingerprints.is_known(row.entry.texts, self._fitted_on, np.array(row.prediction.logits))

    def _offer(self, row: NumberedRow) -> None:
        if not row.prediction.skipped:
            self.sample.offer(self._random.random(), row)
            self.words.offer(self._random.random(), words_of(row.entry.texts))
        # Novelty stops at 1, and the distance behind it goes on.
        if row.prediction._distance is not None:
            self.strangest.offer(row.prediction._distance, row)

    def _histograms_of(self, predictions: Sequence[Prediction]) -> Histograms:
        probabilities = np.array([list(prediction.probabilities.values()) for prediction in predictions])
        # A later question may have more choices than the calibration's had.
        predicted = np.minimum(self._link.leading(probabilities), self._classes - 1)
        confidence = np.array([prediction.confidence for prediction in predictions])
        novelty = None
        if predictions[0].novelty is not None:
            novelty = np.array([prediction.novelty for prediction in predictions])
        return Histograms.of(predicted, confidence, novelty, self._classes).with_moments(probabilities)


def _by_slice(rows: Sequence[NumberedRow], column: Slices) -> dict[str, list[NumberedRow]]:
    by_name = collections.defaultdict(list)
    for row in rows:
        by_name[column.names[column.of_rows[row.number]]].append(row)
    return by_name


def words_of(texts: Texts) -> frozenset[str]:
    joined = " ".join(text[:_MAX_CHARACTERS] for text in texts).casefold()
    return frozenset(joined[start:end] for start, end in find_words(joined) if joined[start].isalnum())


def newly_common(reference: Sequence[frozenset[str]], new: Sequence[frozenset[str]]) -> list[NewWord]:
    """The words that have risen the most, of those that pass Fisher's exact test. Each side has each row's words."""
    if not reference or not new:
        return []
    reference_counts = collections.Counter(itertools.chain.from_iterable(reference))
    new_counts = collections.Counter(itertools.chain.from_iterable(new))
    risen = []
    for text, count in new_counts.items():
        word = NewWord(text, count / len(new), reference_counts[text] / len(reference))
        if word.share < max(_MIN_SHARE, _MIN_RATIO * word.reference_share):
            continue
        p_value = scipy.stats.hypergeom.sf(
            count - 1, len(reference) + len(new), count + reference_counts[text], len(new)
        )
        if p_value <= _LEVEL:
            risen.append(word)
    risen.sort(key=lambda word: (word.reference_share - word.share, word.text))
    return risen[:_NEW_WORDS]
