"""Label sets that hold the true label at a chosen rate: split conformal prediction."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSets:
    """A row's set is its top label and every label of at least `min_probability`."""

    coverage: float
    rows: int
    min_probability: float

    @property
    def rows_needed(self) -> int:
        return math.ceil(round(self.coverage / (1 - self.coverage), 9))

    def members(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= np.minimum(self.min_probability, probabilities.max(-1, keepdims=True))


def fit_label_sets(probabilities: np.ndarray, labels: np.ndarray, coverage: float) -> LabelSets:
    """The ⌈(n + 1)·coverage⌉-th highest probability of a true label, or 0 if there are not that many rows."""
    of_truth = np.sort(probabilities[np.arange(len(labels)), labels])[::-1]
    rank = math.ceil(round((len(labels) + 1) * coverage, 9))
    least = float(of_truth[rank - 1]) if rank <= len(labels) else 0.0
    return LabelSets(coverage=coverage, rows=len(labels), min_probability=least)
