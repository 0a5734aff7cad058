"""What is kept of a stream of predictions: counts, and a few samples of fixed size."""

import collections
import heapq
import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from cue_jax.calibration.state import Calibration
from cue_jax.data.entries import Entry
from cue_jax.monitoring.signals import Histograms
from cue_jax.monitoring.words import MOST_ROWS, words_of
from cue_jax.prediction.predictions import Prediction
from cue_jax.prediction.summary import ANSWERED, SKIPPED, outcome_of

Item = TypeVar("Item")
# A row's number in its file, from 0.
Numbered = tuple[int, Entry, Prediction]

_STRANGEST, _ROWS_AT_ONCE = 10, 1024


class Highest(Generic[Item]):
    """The items of the highest keys. With random keys, that is a random sample in random order."""

    def __init__(self, size: int) -> None:
        self._size, self._offered, self._heap = size, itertools.count(), list[tuple[float, int, Any]]()

    def offer(self, key: float, item: Item) -> None:
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (key, -next(self._offered), item))

    def items(self) -> list[Item]:
        return [item for *_, item in sorted(self._heap, reverse=True)]


class Tally:
    def __init__(self, calibration: Calibration, sample: int, seed: int) -> None:
        self._link, self._classes, self._random = calibration.link, len(calibration.leading_names), random.Random(seed)
        self.outcomes: collections.Counter[str] = collections.Counter()
        self.histograms = Histograms.of(np.zeros(0, int), np.zeros(0), None, self._classes)
        self.answers, self.strangest = Highest[Numbered](sample), Highest[Numbered](_STRANGEST)
        self.words = Highest[frozenset[str]](MOST_ROWS)

    def add(self, rows: Iterable[tuple[Entry, Prediction]]) -> None:
        numbered = enumerate(rows)
        while piece := list(itertools.islice(numbered, _ROWS_AT_ONCE)):
            for number, (entry, prediction) in piece:
                self._offer(number, entry, prediction)
            if read := [prediction for _, (_, prediction) in piece if not prediction.skipped]:
                self.histograms = self.histograms.plus(self._counted(read))

    def _offer(self, number: int, entry: Entry, prediction: Prediction) -> None:
        outcome = outcome_of(prediction)
        self.outcomes[outcome] += 1
        if outcome == ANSWERED:
            self.answers.offer(self._random.random(), (number, entry, prediction))
        if outcome != SKIPPED:
            self.words.offer(self._random.random(), words_of(entry.texts))
        # Novelty stops at 1, and the distance behind it goes on.
        if prediction._distance is not None:
            self.strangest.offer(prediction._distance, (number, entry, prediction))

    def _counted(self, predictions: Sequence[Prediction]) -> Histograms:
        # A later question may have more choices than the calibration's had.
        leading = self._link.leading(np.array([list(own.probabilities.values()) for own in predictions]))
        predicted = np.minimum(leading, self._classes - 1)
        novelty = None if predictions[0].novelty is None else np.array([own.novelty for own in predictions])
        return Histograms.of(predicted, np.array([own.confidence for own in predictions]), novelty, self._classes)
